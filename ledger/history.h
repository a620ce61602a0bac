// The most recent events, kept so that one that is reported late can be put in its place.
#pragma once

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "base/hash.h"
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
  // `is_whole` says that no memory has been allocated so far.
  void enable(size_t capacity, ScopeId scope, bool is_whole) {
    capacity_ = capacity;
    first_scope_ = scope;
    older_scopes_ = {{0, scope}};
    is_whole_ = is_whole;
    events_.reserve(capacity);
  }
  bool enabled() const { return capacity_ > 0; }

  void add(const PastEvent& event) {
    if (events_.size() < capacity_) return events_.push_back(event);
    forget(std::exchange(events_[oldest_], event));
    if (++oldest_ == capacity_) oldest_ = 0;
  }

  // Empties the history, and returns its events, oldest first.
  std::vector<PastEvent> take() {
    std::rotate(events_.begin(), events_.begin() + static_cast<ptrdiff_t>(oldest_), events_.end());
    oldest_ = 0;
    return std::exchange(events_, {});
  }

  bool is_whole() const { return is_whole_; }
  // The history has every event that came after this time.
  uint64_t horizon_ns() const { return horizon_ns_; }
  ScopeId first_scope() const { return first_scope_; }

  // The scope at a time before the horizon. Scopes are kept for longer than other events.
  std::optional<ScopeId> older_scope(uint64_t time_ns) const {
    const auto after = std::ranges::upper_bound(older_scopes_, time_ns, {}, &Change::first);
    if (after == older_scopes_.begin()) return {};
    return std::prev(after)->second;
  }

  // A late release found no block at its address. Its allocation may be reported later still.
  void add_early_release(uint64_t address, uint64_t time_ns) {
    if (early_releases_.size() >= capacity_) early_releases_.clear();
    early_releases_[address] = time_ns;
  }
  uint64_t early_release_ns(uint64_t address) const {
    return value_or_blank(early_releases_, address);
  }

  Map<uint64_t, uint64_t> late_births;  // When each live block that came late was made, by address.

 private:
  using Change = std::pair<uint64_t, ScopeId>;

  void forget(const PastEvent& event) {
    is_whole_ = false;
    horizon_ns_ = std::max(horizon_ns_, event.time_ns);
    if (!event.is_range()) return;
    first_scope_ = event.scope;
    older_scopes_.emplace_back(event.time_ns, event.scope);
    if (older_scopes_.size() > capacity_) older_scopes_.pop_front();
  }

  std::vector<PastEvent> events_;
  size_t capacity_ = 0;
  size_t oldest_ = 0;
  uint64_t horizon_ns_ = 0;
  ScopeId first_scope_ = ScopeId::none;
  bool is_whole_ = false;
  std::deque<Change> older_scopes_;
  Map<uint64_t, uint64_t> early_releases_;
};

}  // namespace gpumemtrace::ledger
