// Picks the sites that a profile shows.
#include "formats/samples.h"

#include <algorithm>
#include <cmath>

#include "report/query/describe.h"
#include "report/query/user_code.h"

namespace gpumemtrace::formats {
namespace {

Sample sample_of(const report::Site& site) {
  return {&site,
          {{{site.at_peak_bytes, site.at_peak_count},
            {site.live_bytes, site.live_count},
            {},
            {site.allocated_bytes, site.allocations}}}};
}

Sample sample_of(const report::JobSite& site) {
  return {&site,
          {{{site.highest_at_peak_bytes},
            {site.live_bytes},
            {},
            {site.allocated_bytes, site.allocations}}}};
}

}  // namespace

std::string memory_of(const report::Origin& origin) {
  return counts_in_peak(origin, false) ? "device" : origin.kind;
}

std::string call_of(const report::Origin& origin) {
  return origin.api.empty() ? origin.kind : origin.api;
}

std::string name_of(const report::Frame& frame) {
  return frame.function.empty() ? describe(frame) : frame.function;
}

int64_t nanoseconds(double time_s) { return std::llround(std::clamp(time_s, 0.0, 9e9) * 1e9); }

std::vector<Sample> samples_of(const report::Document& document, bool of_tensors) {
  std::vector<Sample> samples;
  std::visit(
      [&](const auto& it) {
        for (const auto& site : it.sites) samples.push_back(sample_of(site));
        // Not the sites' own figure, since `leaks` has counts and leaves out what is suppressed.
        for (const report::Holding& leak : it.leaks) {
          samples.push_back({&leak, {{{}, {}, {leak.bytes, leak.count}, {}}}});
        }
      },
      document);
  std::erase_if(samples, [&](const Sample& sample) {
    const std::string memory = memory_of(*sample.origin);
    if (of_tensors) return memory != "tensor";
    return memory != "device" && memory != "pinned" && memory != "managed";
  });
  if (of_tensors && samples.empty()) throw report::Error("--tensors: this report has no tensors");
  return samples;
}

}  // namespace gpumemtrace::formats
