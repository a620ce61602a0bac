// The wording for calls, places and regions.
#include "report/query/describe.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "base/sizes.h"
#include "base/text.h"
#include "ledger/catalog.h"
#include "report/query/site_keys.h"
#include "report/query/user_code.h"
#include "report/symbols/names.h"

namespace gpumemtrace::report {

std::string region_label(const std::string& domain, const RegionPath& path) {
  return (domain.empty() ? "" : "[" + domain + "] ") + join(path, "/");
}

std::string describe_call(const Origin& origin) {
  std::string text = origin.api.empty()
                         ? (origin.kind == "tensor" ? origin.kind : origin.kind + " memory")
                         : origin.api;
  if (origin.kind == "pinned" || origin.kind == "managed") text += " (" + origin.kind + ")";
  if (origin.device) text += fmt::format(" on GPU {}", *origin.device);
  if (!origin.region.empty()) text += " in " + region_label(origin.domain, origin.region);
  if (!origin.owner.empty() && origin.owner != "program" && origin.kind != "tensor") {
    text += ", by " + origin.owner;
  }
  return origin.estimated ? text + " (size estimated)" : text;
}

std::string describe_place(const Origin& origin) {
  if (const Frame* frame = first_user_frame(origin.stack)) return describe(*frame);
  return origin.source == "cupti" ? "seen by CUPTI alone, which gives no stack" : "no stack";
}

std::string describe_place_and_caller(const Origin& origin) {
  const Frame* first = first_user_frame(origin.stack);
  auto caller = std::ranges::find_if(origin.stack, [&](auto& it) { return it.get() == first; });
  const bool has_caller = first != nullptr && first->function != "main" &&
                          ++caller != origin.stack.end() && !(*caller)->function.empty();
  return describe_place(origin) +
         (has_caller ? " via " + without_template_arguments((*caller)->function) : "");
}

std::string describe(const Process& process) {
  const std::string where = fmt::format("pid {} on {}", process.pid, process.host);
  return process.rank ? fmt::format("rank {} ({})", *process.rank, where) : where;
}

std::string describe_rate(const Growth& growth) {
  return growth.handles_per_call == 0
             ? format_size(growth.bytes_per_call)
             : fmt::format("{:.3g} {}", growth.handles_per_call, growth.kind);
}

void fold_differing_numbers(RegionPath& path, const RegionPath& other) {
  for (size_t at = 0; at < std::min(path.size(), other.size()); ++at) {
    if (path[at] != other[at]) path[at] = ledger::without_numbers(path[at]);
  }
}

std::vector<Holding> join_numbered(const std::vector<Holding>& holdings) {
  std::vector<Holding> joined;
  std::unordered_map<std::string, size_t> places;
  for (const Holding& holding : holdings) {
    std::string key = line_key(holding) + std::to_string(holding.device.value_or(-1));
    const auto [place, is_new] = places.try_emplace(std::move(key), joined.size());
    if (is_new) {
      joined.push_back(holding);
      continue;
    }
    Holding& sum = joined[place->second];
    sum.bytes += holding.bytes;
    sum.count += holding.count;
    fold_differing_numbers(sum.region, holding.region);
  }
  std::stable_sort(joined.begin(), joined.end(),
                   [](auto& a, auto& b) { return a.bytes > b.bytes; });
  return joined;
}

bool counts_in_peak(const Origin& origin, bool of_tensors) {
  if (of_tensors) return origin.kind == "tensor";
  const auto names = std::span(ledger::kind_names).first(static_cast<size_t>(ledger::Kind::pinned));
  return origin.kind == "segment" ||
         std::find(names.begin(), names.end(), origin.kind) != names.end();
}

uint64_t highest_peak_bytes(const Report& report) {
  uint64_t bytes = 0;
  for (const Device& device : report.devices) bytes = std::max(bytes, device.peak_bytes);
  return bytes;
}

bool traced_something(const Report& report) {
  if (const uint64_t unexplained = report.sources.cupti.unexplained) {
    // The driver's own blocks do not show that the program was traced.
    uint64_t allocations = report.pinned.allocations + report.managed.allocations;
    for (const Device& device : report.devices) allocations += device.allocations;
    return allocations > unexplained;
  }
  const auto was_used = [](const Usage& usage) { return usage.allocations + usage.peak_bytes > 0; };
  return was_used(report.pinned) || was_used(report.managed) || !report.leaks.empty() ||
         std::any_of(report.devices.begin(), report.devices.end(), was_used);
}

}  // namespace gpumemtrace::report
