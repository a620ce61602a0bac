// The summary's tree of regions.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/sizes.h"
#include "base/text.h"
#include "report/query/figures.h"
#include "report/summary/terminal_text.h"

namespace gpumemtrace::report {
namespace {

// One line: a region, or a run of numbered siblings. Peaks are the highest on any one device.
struct Node {
  std::string name;
  size_t depth = 0;
  size_t parent = 0;
  uint64_t calls = 0;
  RegionUsage usage;
  std::vector<size_t> children;
};

std::string name_of(const Region& region) {
  const bool shows_domain = region.path.size() == 1 && !region.domain.empty();
  return (shows_domain ? "[" + region.domain + "] " : "") + region.path.back();
}

void add(Node& node, const Region& region) {
  node.calls += region.calls;
  for (const RegionDevice& device : region.devices) {
    node.usage.allocated_bytes += device.allocated_in_use_bytes;
    node.usage.live_bytes += device.in_use_bytes;
    node.usage.peak_bytes = std::max(node.usage.peak_bytes, device.peak_in_use_bytes);
    node.usage.device_peak_bytes = std::max(node.usage.device_peak_bytes, device.device_peak_bytes);
  }
}

// Node 0 is the root. Regions come parents first.
std::vector<Node> tree_of(const Report& report, bool joins_numbered) {
  std::vector<Node> nodes(1);
  std::map<std::pair<size_t, std::string>, size_t> known;
  std::vector<size_t> ancestors{0};
  for (const Region& region : report.regions) {
    if (region.path.empty()) continue;
    ancestors.resize(std::min(ancestors.size(), region.path.size()));
    const size_t parent = ancestors.back();
    const std::string name = name_of(region);
    const auto [place, is_new] =
        known.try_emplace({parent, joins_numbered ? without_numbers(name) : name}, nodes.size());
    if (is_new) {
      nodes[parent].children.push_back(nodes.size());
      nodes.push_back({name, ancestors.size() - 1, parent});
    }
    Node& node = nodes[place->second];
    if (node.name != name) node.name = place->first.second;
    add(node, region);
    ancestors.push_back(place->second);
  }
  return nodes;
}

size_t size_of_tree(const std::vector<Node>& nodes, size_t root) {
  std::vector<size_t> found{root};
  for (size_t at = 0; at < found.size(); ++at) {
    const std::vector<size_t>& children = nodes[found[at]].children;
    found.insert(found.end(), children.begin(), children.end());
  }
  return found.size();
}

// The nodes that allocated most. A parent has at least its child's bytes, and comes first.
std::vector<bool> largest(const std::vector<Node>& nodes, size_t count) {
  std::vector<size_t> order;
  for (size_t at = 1; at < nodes.size(); ++at) order.push_back(at);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    return nodes[a].usage.allocated_bytes > nodes[b].usage.allocated_bytes;
  });
  std::vector<bool> chosen(nodes.size());
  for (size_t at = 0; at < std::min(count, order.size()); ++at) chosen[order[at]] = true;
  return chosen;
}

}  // namespace

void add_regions(TerminalText& out, const Report& report, bool full) {
  if (report.regions.empty()) return;
  const size_t most_rows = out.most(16);
  const std::vector<Node> nodes = tree_of(report, report.regions.size() > most_rows);
  const std::vector<bool> chosen = largest(nodes, most_rows);
  const bool has_allocators = std::any_of(report.devices.begin(), report.devices.end(),
                                          [](auto& device) { return device.in_use.has_value(); });
  std::vector<std::vector<std::string>> rows{{has_allocators ? "Region (bytes in use)" : "Region",
                                              "Calls", "Allocated", "Peak", "Live", "Device peak"}};
  size_t hidden = 0;
  std::vector<size_t> pending(nodes[0].children.rbegin(), nodes[0].children.rend());
  while (!pending.empty()) {
    const size_t at = pending.back();
    pending.pop_back();
    const Node& node = nodes[at];
    // Libraries mark much of their own work, and most of it allocates nothing.
    const bool is_noise =
        !full && node.depth == 0 && node.name.starts_with('[') && node.usage.allocated_bytes == 0;
    if (is_noise) hidden += size_of_tree(nodes, at);
    if (!chosen[at] || is_noise) continue;
    pending.insert(pending.end(), node.children.rbegin(), node.children.rend());
    rows.push_back({std::string(2 * std::min<size_t>(node.depth, 12), ' ') + node.name,
                    std::to_string(node.calls), format_size(node.usage.allocated_bytes),
                    format_size(node.usage.peak_bytes), format_size(node.usage.live_bytes),
                    format_size(node.usage.device_peak_bytes)});
  }
  if (rows.size() == 1) return;
  out.table(rows);
  out.more(nodes.size() - hidden - rows.size() + report.brief_regions.size(), "region");
}

}  // namespace gpumemtrace::report
