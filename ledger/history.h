// The most recent events, kept so that one that is reported late can be put in its place.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "ledger/state/kinds.h"

namespace gpumemtrace::ledger {

struct PastEvent {
  enum class Type : uint8_t { rise, fall, first_entry, entry, exit };
  uint64_t time_ns;
  uint64_t address;
  uint64_t size_bytes;
  uint32_t row;  // A SiteId for a rise or a fall, else a RegionId.
  // For a range's entry or exit: the scope, from then on, of a thread that has no range of its own.
  ScopeId scope;
  Type type;

  bool is_range() const { return type > Type::fall; }
};

class History {
 public:
  static constexpr size_t capacity = 1 << 16;

  void enable() {
    enabled_ = true;
    events_.reserve(capacity);
  }
  bool enabled() const { return enabled_; }

  void add(const PastEvent& event) {
    if (events_.size() < capacity) return events_.push_back(event);
    PastEvent& oldest = events_[oldest_];
    forgotten_ns_ = oldest.time_ns;
    if (oldest.is_range()) first_scope_ = oldest.scope;
    oldest = event;
    oldest_ = (oldest_ + 1) % capacity;
  }

  // Empties the history, and returns its events, oldest first.
  std::vector<PastEvent> take() {
    std::rotate(events_.begin(), events_.begin() + static_cast<ptrdiff_t>(oldest_), events_.end());
    oldest_ = 0;
    return std::exchange(events_, {});
  }

  bool reaches_back_to(uint64_t time_ns) const { return time_ns >= forgotten_ns_; }
  ScopeId first_scope() const { return first_scope_; }

 private:
  std::vector<PastEvent> events_;
  size_t oldest_ = 0;
  uint64_t forgotten_ns_ = 0;
  ScopeId first_scope_ = ScopeId::none;
  bool enabled_ = false;
};

}  // namespace gpumemtrace::ledger
