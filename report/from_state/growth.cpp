// Finds the sites whose live bytes keep rising, and joins those of one source line.
#include <cmath>
#include <set>
#include <unordered_map>

#include "base/range_names.h"
#include "base/sizes.h"
#include "report/from_state/builder.h"
#include "report/from_state/library_handles.h"
#include "report/from_state/loops.h"
#include "report/query/nccl_threads.h"
#include "report/query/site_keys.h"

namespace gpumemtrace::report {
namespace {

using ledger::TrendRow;

constexpr size_t most_listed_set_up = 3;

Origin origin_of(const Builder& from, ledger::SiteId site) {
  const ledger::StateImage& image = from.image;
  Origin origin = from.origins.origin(site);
  auto name = origin.region.rbegin();
  for (auto at = image.sites[site].region; at != ledger::RegionId::none;
       at = image.regions[at].parent, ++name) {
    const ledger::RegionRow& region = image.regions[at];
    if (image.families[region.family].calls > region.calls) *name = without_ids(*name);
  }
  return origin;
}

// The trends that have blocks of several labels, which differ only in their numbers.
std::set<ledger::TrendId> numbered_trends(const ledger::StateImage& image) {
  std::set<ledger::TrendId> trends;
  for (const ledger::SiteRow& site : image.sites) {
    if (!is_block(site.kind) || index(site.trend) >= image.trends.size()) continue;
    if (site.name != image.sites[image.trends[site.trend].site].name) trends.insert(site.trend);
  }
  return trends;
}

// The stacks that are known to make a model's weights, or to work through them in an optimizer's
// step.
std::set<ledger::StackId> model_builders(const ledger::StateImage& image) {
  std::set<ledger::StackId> stacks;
  for (const ledger::PieceRow& piece : image.pieces.filled()) {
    if (piece.use == Use::parameter || piece.use == Use::buffer || piece.use == Use::optimizer ||
        piece.phase == Phase::optimizer)
      stacks.insert(image.sites[piece.site].stack);
  }
  stacks.erase(ledger::StackId::none);
  return stacks;
}

struct Line {
  Growth growth;
  bool of_handles = false;
  bool by_nccls_blocks = false;  // Each block that a thread of NCCL's took was counted as a call.
  double rise = 0;               // Over all of growth.calls.
  double mapped_rise = 0;        // The same for the bytes behind a line's mappings.
};

struct Lines {
  std::vector<Line> lines;
  std::unordered_map<std::string, size_t> places;
};

// The mean size of each trend's mappings, when its sites held the most.
std::map<const TrendRow*, double> mapping_sizes(const ledger::StateImage& image) {
  std::map<const TrendRow*, std::pair<double, double>> sums;
  for (const ledger::MappedRow& row : image.mapped.filled()) {
    const ledger::SiteRow& site = image.sites[row.site];
    if (site.peak_bytes == 0 || index(site.trend) >= image.trends.size()) continue;
    auto& [bytes, count] = sums[&image.trends[site.trend]];
    bytes += static_cast<double>(row.peak_bytes);
    count += static_cast<double>(site.peak_bytes);
  }
  std::map<const TrendRow*, double> sizes;
  for (const auto& [trend, sum] : sums) sizes[trend] = sum.first / sum.second;
  return sizes;
}

uint64_t whole_bytes(double bytes) {
  return static_cast<uint64_t>(std::clamp(std::round(bytes), 1.0, 1e19));
}

void sort_fastest_first(std::vector<Growth>& rows) {
  sort_largest_first(rows,
                     [](auto& it) { return std::pair(it.bytes_per_call, it.handles_per_call); });
}

// The places inside one call to a library rise side by side. Their sum has the fastest one's stack.
std::vector<Growth> join_library_calls(std::vector<Growth> rows) {
  sort_fastest_first(rows);
  std::vector<Growth> joined;
  std::unordered_map<std::string, size_t> places;
  for (Growth& row : rows) {
    const std::string key = library_call_key(row);
    const auto [place, is_new] = places.try_emplace(key, joined.size());
    if (is_new || key.empty()) {
      joined.push_back(std::move(row));
      continue;
    }
    Growth& sum = joined[place->second];
    add_to(sum.bytes_per_call, row.bytes_per_call);
    sum.handles_per_call += row.handles_per_call;
    add_to(sum.peak, row.peak);
  }
  sort_fastest_first(joined);
  return joined;
}

std::vector<Growth> rates_of(std::vector<Line> lines) {
  // NCCL's threads take many blocks in a row for one communicator. They show a loop only if the
  // blocks that each communicator takes on its caller's thread are rising too.
  if (std::ranges::none_of(lines, [](const Line& it) {
        return is_nccls(it.growth) && !is_on_nccls_thread(it.growth);
      }))
    std::erase_if(lines, [](const Line& it) { return it.by_nccls_blocks; });
  // A pool whose blocks keep rising has to take more buffers, and the blocks are to blame for both.
  std::set<std::pair<std::string, std::optional<int>>> growing_pools;
  for (const Line& line : lines) growing_pools.emplace(line.growth.allocator, line.growth.device);
  std::vector<Growth> found;
  for (Line& line : lines) {
    if (line.growth.carved && growing_pools.contains({line.growth.segment_of, line.growth.device}))
      continue;
    const double rise = line.rise / static_cast<double>(line.growth.calls);
    if (line.of_handles) {
      line.growth.handles_per_call = rise;
      if (line.mapped_rise > 0)
        line.growth.bytes_per_call =
            whole_bytes(line.mapped_rise / static_cast<double>(line.growth.calls));
    } else {
      line.growth.bytes_per_call = whole_bytes(rise);
    }
    found.push_back(std::move(line.growth));
  }
  return join_library_calls(std::move(found));
}

}  // namespace

void add_growth(const Builder& from, Report& report) {
  const ledger::StateImage& image = from.image;
  const std::set<ledger::StackId> builders = model_builders(image);
  const LibraryHandles library_handles(from);
  std::map<const TrendRow*, double> mapping_bytes = mapping_sizes(image);
  const std::set<ledger::TrendId> numbered = numbered_trends(image);
  Lines growing;
  Lines set_up;
  for (const TrendRow& trend : image.trends.filled()) {
    // Only a state file of version 1 has trends for a framework's segments.
    const ledger::SiteRow& site = image.sites[trend.site];
    if (site.standing == ledger::Standing::carved && site.cached) continue;
    // A line that makes a model's state counts as growing only from one step or range to the next.
    if (trend.pace == TrendRow::Pace::allocations && builders.contains(site.stack)) continue;
    const LibraryHandles::Share share = library_handles.share_of(trend.site);
    const auto rise = rise_in_loop(image, trend, share.blocks_per_handle);
    if (!rise) continue;
    auto& [lines, places] = rise->is_set_up ? set_up : growing;

    // The compiler's copies of a line in an unrolled loop take turns, so their rises are added up.
    Origin origin = origin_of(from, trend.site);
    if (numbered.contains(site.trend)) origin.name = without_ids(origin.name);
    // The trend has the samples of ranges with many names.
    if (trend.pace == TrendRow::Pace::any_range) origin.region.back() = "*";
    const auto [place, is_new] =
        places.try_emplace(line_key(origin) + std::to_string(origin.device.value_or(-1)) + ' ' +
                               std::to_string(share.first_bytes),
                           lines.size());
    if (is_new) lines.push_back({{std::move(origin)}, is_handle(site.kind)});
    Line& line = lines[place->second];
    line.by_nccls_blocks =
        trend.pace == TrendRow::Pace::allocations && is_on_nccls_thread(line.growth);
    line.rise += rise->bytes;
    if (site.kind == Kind::ipc_mapping) line.mapped_rise += rise->bytes * mapping_bytes[&trend];
    line.growth.calls = rise->by_range ? rise->calls : line.growth.calls + rise->calls;
    line.growth.peak += trend.peak_bytes;
  }
  report.growth = rates_of(std::move(growing.lines));
  report.set_up = rates_of(std::move(set_up.lines));
  report.set_up.resize(std::min(report.set_up.size(), most_listed_set_up));
}

}  // namespace gpumemtrace::report
