// Puts late events in their place in time, so that they join the right peaks and regions.
#include <algorithm>

#include "ledger/ledger.h"

namespace gpumemtrace::ledger {

class Ledger::LateMerge {
 public:
  LateMerge(Ledger& ledger, uint64_t now_ns)
      : ledger_(ledger), now_ns_(now_ns), past_(ledger.history_.take()) {
    for (const PastEvent& event : past_) {
      if (event.type == PastEvent::Type::rise) last_rise_ns_[event.address] = event.time_ns;
    }
  }

  void run(const std::vector<LateEvent>& events) {
    const uint64_t start_ns = events.front().time_ns;
    const auto first = std::find_if(past_.begin(), past_.end(),
                                    [&](auto& event) { return event.time_ns > start_ns; });
    std::for_each(past_.rbegin(), std::make_reverse_iterator(first),
                  [&](auto& event) { undo(event); });
    for (AccountRow& account : ledger_.store_.accounts.rows()) {
      account.current_bucket = static_cast<uint32_t>(
          std::min<uint64_t>(account.current_bucket, start_ns >> account.bucket_shift));
    }
    scope_ = ledger_.history_.first_scope();
    std::for_each(past_.begin(), first, [&](auto& event) { remember(event); });

    for (const LateEvent& event : events) {
      if (event.type == LateEvent::Type::release) last_release_ns_[event.address] = event.time_ns;
    }
    auto next = first;
    for (const LateEvent& event : events) {
      for (; next != past_.end() && next->time_ns <= event.time_ns; ++next) redo(*next);
      apply(event);
    }
    for (; next != past_.end(); ++next) redo(*next);
    for (const AccountId id : touched_) ledger_.store_.accounts[id].has_late_events = 1;
  }

 private:
  using Type = PastEvent::Type;

  void undo(const PastEvent& event) {
    switch (event.type) {
      case Type::rise: return ledger_.sites_.fall(SiteId{event.row}, event.size_bytes, 0);
      case Type::fall: return ledger_.sites_.rise(SiteId{event.row}, event.size_bytes, 0, false);
      case Type::exit: return ledger_.regions_.open(RegionId{event.row}, false);
      default: return ledger_.regions_.close(RegionId{event.row}, false);
    }
  }

  void remember(const PastEvent& event) {
    if (event.is_range()) scope_ = event.scope;
    ledger_.history_.add(event);
  }

  void redo(const PastEvent& event) {
    remember(event);
    const SiteId site{event.row};
    switch (event.type) {
      case Type::rise: return ledger_.sites_.rise(site, event.size_bytes, event.time_ns);
      case Type::fall: return ledger_.sites_.fall(site, event.size_bytes, event.time_ns);
      case Type::exit: return ledger_.regions_.close(RegionId{event.row}, true);
      default: return ledger_.regions_.open(RegionId{event.row}, event.type == Type::first_entry);
    }
  }

  // A peak is exact only if all of the account's late events were placed in one pass, over a
  // history that reaches back to them.
  void touch(SiteId site, uint64_t time_ns, bool exact = true) {
    const AccountId id = ledger_.store_.sites[site].account;
    AccountRow& account = ledger_.store_.accounts[id];
    if (!exact || account.has_late_events || time_ns == 0 || time_ns >= now_ns_ ||
        !ledger_.history_.reaches_back_to(time_ns)) {
      account.peak_inexact = 1;
    }
    if (std::find(touched_.begin(), touched_.end(), id) == touched_.end()) touched_.push_back(id);
  }

  // Whether a block that the hooks saw, and that is still live, had the address at that time.
  bool hooks_held(const LateEvent& event) const {
    return ledger_.find(Space::address, event.address) &&
           value_or_blank(last_rise_ns_, event.address) <= event.time_ns;
  }

  void apply(const LateEvent& event) {
    if (event.type == LateEvent::Type::allocation) return allocate(event);
    if (event.type == LateEvent::Type::reset) return reset(event);
    if (const Block* late = ledger_.find(Space::late_address, event.address)) {
      touch(late->site, event.time_ns);
      ledger_.handle(event::Free{Space::late_address, event.address}, event.time_ns);
    } else if (hooks_held(event) &&
               (event.size_bytes == 0 ||
                may_round_to(ledger_.find(Space::address, event.address)->size_bytes,
                             event.size_bytes))) {
      // Peaks since then were taken with the block still counted.
      touch(ledger_.find(Space::address, event.address)->site, event.time_ns, false);
      ledger_.handle(event::Free{Space::address, event.address}, event.time_ns);
    }
  }

  void allocate(const LateEvent& event) {
    // Two live blocks cannot share an address, so this would be a second record of one.
    const bool released_later = value_or_blank(last_release_ns_, event.address) > event.time_ns;
    if (hooks_held(event) || (ledger_.find(Space::address, event.address) && !released_later)) {
      return;
    }
    const Block* late = ledger_.find(Space::late_address, event.address);
    if (late && late->size_bytes == event.size_bytes) return;
    Origin origin = event.origin;
    if (origin.kind != Kind::static_variable) {
      origin.scope = scope_;
      ++ledger_.store_.summary().cupti_added;
    }
    const SiteId site = ledger_.sites_.site(origin);
    touch(site, event.time_ns);
    ledger_.handle(event::Allocation{Space::late_address, event.address, event.size_bytes, site},
                   event.time_ns);
  }

  void reset(const LateEvent& event) {
    const BlockTable& table = ledger_.blocks_[index(Space::late_address)];
    for (const uint64_t address : table.between()) {
      const SiteRow& site = ledger_.store_.sites[table.find(address)->site];
      if (site.device == event.origin.device && site.kind != Kind::pool)
        ledger_.handle(event::BlockLost{Space::late_address, address}, event.time_ns);
    }
  }

  Ledger& ledger_;
  uint64_t now_ns_;
  std::vector<PastEvent> past_;
  Map<uint64_t, uint64_t> last_rise_ns_;
  Map<uint64_t, uint64_t> last_release_ns_;
  std::vector<AccountId> touched_;
  ScopeId scope_ = ScopeId::none;
};

void Ledger::handle(const event::LateEventsExpected& it, uint64_t) {
  if (it.is_so) return history_.enable();
  history_ = {};
}

void Ledger::handle(const event::LateEvents& it, uint64_t now_ns) {
  std::vector<LateEvent> events = it.events;
  if (events.empty()) return;
  std::stable_sort(events.begin(), events.end(),
                   [](const LateEvent& a, const LateEvent& b) { return a.time_ns < b.time_ns; });
  for (LateEvent& event : events) event.time_ns = std::min(event.time_ns, now_ns);
  LateMerge(*this, now_ns).run(events);
  in_use_.sort();
}

}  // namespace gpumemtrace::ledger
