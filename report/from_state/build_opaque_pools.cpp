// Lists the opaque pools among a device's allocators, and says what they hide.
#include <fmt/format.h>

#include "base/sizes.h"
#include "report/from_state/builder.h"
#include "report/query/describe.h"
#include "report/query/evidence.h"
#include "report/query/opaque_pools.h"

namespace gpumemtrace::report {
namespace {

// One pool's segments on one device.
struct OpaqueUse {
  Allocator row{.sees_blocks = false};
  uint64_t at_peak_bytes = 0;
  Origin largest;
  uint64_t largest_bytes = 0;
};

// The pool's bytes among the largest holders at a failure.
Holding held_at(const Failure& failure, const std::string& pool) {
  Holding sum;
  for (const Holding& holder : failure.holders) {
    if (!holder.opaque || holder.segment_of != pool) continue;
    if (sum.count == 0) sum = {static_cast<const Origin&>(holder)};
    add_holding(sum, holder);
  }
  return sum;
}

Diagnosis about_opaque_pool(const Report& report, const OpaquePool& pool, const OpaqueUse& use) {
  const std::string advice(pool.advice);
  for (const Failure& failure : report.failures) {
    if (!failure.out_of_memory || failure.device != use.largest.device) continue;
    if (failure.recovered && fatal_shortage(report) == nullptr) continue;
    const Holding held = held_at(failure, use.row.name);
    if (failure.opaque && failure.segment_of == pool.name) {
      return {failure, "pool-exhausted", held.bytes,
              fmt::format("{} held {} and could not get {} more. What fills it cannot be seen.",
                          pool.title, format_size(held.bytes), format_size(failure.bytes)),
              advice};
    }
    if (held.bytes == 0) continue;
    return {held, "opaque-pool", held.bytes,
            fmt::format("At the failure, {} sat in {}, where it may have been idle: what is inside "
                        "cannot be seen. It was first asked for by {}.",
                        format_size(held.bytes), pool.title, describe_place({.stack = held.stack})),
            advice};
  }
  return {
      use.largest, "opaque-pool", use.row.peak_reserved_bytes,
      fmt::format(
          "{} held up to {}{}, and its blocks cannot be seen. Leaks, growth and "
          "failures inside it may not show, and its stacks show only the code that made it grow.",
          pool.title, format_size(use.row.peak_reserved_bytes),
          use.largest.device ? fmt::format(" on GPU {}", *use.largest.device) : ""),
      advice};
}

}  // namespace

void add_opaque_pools(const Builder& from, Report& report) {
  std::map<std::pair<int, const OpaquePool*>, OpaqueUse> uses;
  for (const Origins::Joined& site : from.origins.sites()) {
    const ledger::SiteRow& sum = site.sum;
    const OpaquePool* pool = from.origins.opaque_pool(site.first);
    if (pool == nullptr || sum.allocations == 0 || sum.device == ledger::no_device) continue;
    const Origin origin = from.origins.origin(site.first);
    if (!origin.opaque) continue;
    OpaqueUse& use = uses[{sum.device, pool}];
    use.row.name = pool->name;
    add_to(use.row.reserved_bytes, sum.live_bytes);
    add_to(use.at_peak_bytes, sum.at_peak_bytes);
    // A pool's peak is not kept, so this is the most that it is known to have held at once.
    use.row.peak_reserved_bytes = std::max(
        {use.row.peak_reserved_bytes, use.row.reserved_bytes, use.at_peak_bytes, sum.peak_bytes});
    if (sum.peak_bytes < use.largest_bytes) continue;
    use.largest = origin;
    use.largest_bytes = sum.peak_bytes;
  }
  for (const auto& [key, use] : uses) {
    const auto device = std::ranges::find(report.devices, key.first, &Device::ordinal);
    if (device == report.devices.end()) continue;
    device->allocators.push_back(use.row);
    report.diagnoses.push_back(about_opaque_pool(report, *key.second, use));
  }
}

}  // namespace gpumemtrace::report
