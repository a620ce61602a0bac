// Range nesting, and the rule for threads that have no range.
#include "ledger/ranges.h"

#include <algorithm>

namespace gpumemtrace::ledger {
namespace {

constexpr uint32_t first_combined_scope = 1U << 30;
constexpr size_t most_scope_words = size_t{2} << 20;

ThreadRanges::Domain& domain_of(ThreadRanges& thread, StringId name) {
  for (auto& domain : thread.domains) {
    if (domain.name == name) return domain;
  }
  // The default domain goes first, since it is the user's and names the site.
  return *thread.domains.insert(
      name == StringId::none ? thread.domains.begin() : thread.domains.end(), {name});
}

}  // namespace

void Ranges::enter(const OpenRange& range) {
  if (!range.counted) return;
  RegionRow& region = store_.regions[range.region];
  const bool first = region.calls++ == 0;
  ++store_.families[region.family].calls;
  region.elapsed_ns -= range.start_ns;
  if (first && read_rss_bytes_) region.rss_before_bytes = read_rss_bytes_();
  regions_.open(range.region, first);
  if (history_.enabled()) {
    history_.add({range.start_ns, 0, 0, index(range.region), scope(nullptr),
                  first ? PastEvent::Type::first_entry : PastEvent::Type::entry});
  }
}

void Ranges::leave(const OpenRange& range, uint64_t time_ns) {
  if (!range.counted) return;
  RegionRow& region = store_.regions[range.region];
  region.elapsed_ns += time_ns;
  if (read_rss_bytes_) region.rss_after_bytes = read_rss_bytes_();
  regions_.close(range.region, true);
  regions_.add_span({range.start_ns, time_ns, range.region});
  if (history_.enabled()) {
    history_.add({time_ns, 0, 0, index(range.region), scope(nullptr), PastEvent::Type::exit});
  }
}

void Ranges::open(ThreadRanges& thread, ThreadRanges::Domain& domain, std::string_view name,
                  uint64_t time_ns, uint64_t key) {
  const size_t depth = domain.open.size();
  const RegionId parent = depth == 0 ? RegionId::none : domain.open.back().region;
  // A range that closed from under the others leaves them deeper in the tree than in the stack.
  const size_t level = depth == 0 ? 0 : domain.open.back().level + 1;
  const RegionId region = level < limits::nesting    ? regions_.child(parent, domain.name, name)
                          : level == limits::nesting ? regions_.overflow_child(parent, domain.name)
                                                     : parent;
  domain.open.push_back({region, time_ns, region != parent, key, level});
  if (thread.open_count++ == 0) threads_with_ranges_.push_back(&thread);
  enter(domain.open.back());
}

int Ranges::close(ThreadRanges& thread, ThreadRanges::Domain& domain, uint64_t key,
                  uint64_t time_ns) {
  int depth = static_cast<int>(domain.open.size()) - 1;
  while (depth >= 0 && domain.open[static_cast<size_t>(depth)].key != key) --depth;
  if (depth < 0) return depth;
  const OpenRange range = domain.open[static_cast<size_t>(depth)];
  domain.open.erase(domain.open.begin() + depth);
  if (--thread.open_count == 0) std::erase(threads_with_ranges_, &thread);
  leave(range, time_ns);
  return depth;
}

int Ranges::push(ThreadRanges& thread, StringId name_of_domain, std::string_view name,
                 uint64_t time_ns) {
  auto& domain = domain_of(thread, name_of_domain);
  const size_t depth = domain.open.size();
  if (depth > limits::nesting) return static_cast<int>(depth + domain.excess++);
  open(thread, domain, name, time_ns, 0);
  return static_cast<int>(depth);
}

int Ranges::pop(ThreadRanges& thread, StringId name_of_domain, uint64_t time_ns) {
  auto& domain = domain_of(thread, name_of_domain);
  if (domain.excess > 0) return static_cast<int>(domain.open.size() + --domain.excess);
  const int depth = close(thread, domain, 0, time_ns);
  if (depth < 0)
    catalog_.warn("An NVTX range was popped on a thread that had none open. The pop was ignored.");
  return depth;
}

RegionId Ranges::open_own(ThreadRanges& thread, uint64_t key, std::string_view name,
                          uint64_t time_ns) {
  auto& domain = domain_of(thread, StringId::none);
  open(thread, domain, name, time_ns, key);
  return domain.open.back().region;
}

void Ranges::close_own(ThreadRanges& thread, uint64_t key, uint64_t time_ns) {
  close(thread, domain_of(thread, StringId::none), key, time_ns);
}

void Ranges::end_thread(ThreadRanges& thread, uint64_t time_ns) {
  for (auto& domain : thread.domains) {
    domain.excess = 0;
    while (!domain.open.empty()) close(thread, domain, domain.open.back().key, time_ns);
  }
}

uint64_t Ranges::start(StringId domain, std::string_view name, uint64_t time_ns) {
  const uint64_t id = ++last_range_id_;
  if (started_.size() >= limits::open_process_ranges) {
    catalog_.warn("Too many start/end ranges were open at once: the excess was ignored.");
    return id;
  }
  const OpenRange range{regions_.child(RegionId::none, domain, name), time_ns};
  started_.emplace(id, range);
  auto found = std::find_if(started_regions_.begin(), started_regions_.end(),
                            [&](auto& entry) { return entry.first == range.region; });
  if (found == started_regions_.end()) found = started_regions_.insert(found, {range.region, 0});
  ++found->second;
  enter(range);
  return id;
}

void Ranges::end(uint64_t id, uint64_t time_ns) {
  const OpenRange range = value_or_blank(started_, id);
  if (started_.erase(id) == 0) return;
  const auto found = std::find_if(started_regions_.begin(), started_regions_.end(),
                                  [&](auto& entry) { return entry.first == range.region; });
  if (--found->second == 0) started_regions_.erase(found);
  leave(range, time_ns);
}

ScopeId Ranges::scope(const ThreadRanges* thread) {
  if (thread == nullptr || thread->open_count == 0) {
    thread = threads_with_ranges_.size() == 1 ? threads_with_ranges_.front() : nullptr;
  }
  if (started_regions_.empty()) {
    if (thread == nullptr) return ScopeId::none;
    const auto& open = thread->domains.front().open;
    if (open.size() == thread->open_count) return ScopeId{index(open.back().region)};
  }
  return combined_scope(thread);
}

ScopeId Ranges::combined_scope(const ThreadRanges* thread) {
  const auto pushed = thread ? std::span(thread->domains) : std::span<const ThreadRanges::Domain>();
  scratch_.clear();
  for (const auto& domain : pushed) {
    if (!domain.open.empty()) scratch_.push_back(domain.open.back().region);
  }
  const size_t charged = std::min(started_regions_.size(), limits::charged_process_ranges);
  for (size_t back = 1; back <= charged; ++back) {
    const RegionId region = started_regions_[started_regions_.size() - back].first;
    const bool also_pushed = std::any_of(pushed.begin(), pushed.end(), [&](auto& domain) {
      return !domain.open.empty() && domain.open.front().region == region;
    });
    if (!also_pushed) scratch_.push_back(region);
  }
  // A range of the user's names the site before any library's.
  const auto users = std::find_if(scratch_.begin(), scratch_.end(), [&](RegionId region) {
    return store_.regions[region].domain == StringId::none;
  });
  if (users != scratch_.end()) std::rotate(scratch_.begin(), users, users + 1);

  if (scratch_.size() == 1) return ScopeId{index(scratch_.front())};
  if (const auto found = scope_ids_.find(scratch_); found != scope_ids_.end()) return found->second;
  if (scope_words_ > most_scope_words) {
    catalog_.warn("Ranges overlapped in too many ways: later blocks are charged to one only.");
    return ScopeId{index(scratch_.front())};
  }
  scope_words_ += scratch_.size() + 24;
  const ScopeId id{first_combined_scope + static_cast<uint32_t>(scopes_.size())};
  scopes_.push_back(&scope_ids_.emplace(scratch_, id).first->first);
  return id;
}

std::vector<RegionId> Ranges::leaves(ScopeId scope) const {
  if (index(scope) >= first_combined_scope) return *scopes_[index(scope) - first_combined_scope];
  if (scope == ScopeId::none) return {};
  return {RegionId{index(scope)}};
}

}  // namespace gpumemtrace::ledger
