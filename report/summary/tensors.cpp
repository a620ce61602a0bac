// The summary's account of a framework's memory: what it is, whose it is, and what to change.
#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <utility>

#include "base/sizes.h"
#include "base/text.h"
#include "report/query/describe.h"
#include "report/query/modules.h"
#include "report/summary/terminal_text.h"

namespace gpumemtrace::report {
namespace {

using ledger::use_names;

// The kinds that have any bytes, largest first.
std::vector<Use> largest_kinds(const Kinds& kinds) {
  std::vector<Use> uses;
  for (size_t use = 0; use < use_names.size(); ++use) {
    if (kinds.values.at(use) > 0) uses.push_back(static_cast<Use>(use));
  }
  std::ranges::stable_sort(uses, std::greater(), [&](Use use) { return kinds[use]; });
  return uses;
}

// The rows that are large enough to show. A parent is at least as large as its child.
std::vector<bool> largest_modules(const std::vector<ModuleNode>& nodes, size_t count) {
  std::vector<size_t> order;
  for (size_t at = 1; at < nodes.size(); ++at) {
    if (nodes[at].bytes >= nodes[0].bytes / 200 && nodes[at].bytes > 0) order.push_back(at);
  }
  std::ranges::stable_sort(order, std::greater(), [&](size_t at) { return nodes[at].bytes; });
  std::vector<bool> chosen(nodes.size());
  for (size_t at = 0; at < std::min(count, order.size()); ++at) chosen[order[at]] = true;
  return chosen;
}

void add_modules(TerminalText& out, const Contents& contents) {
  const std::vector<ModuleNode> nodes = module_tree(contents.modules);
  if (nodes[0].bytes == 0) return;
  const std::vector<bool> chosen = largest_modules(nodes, out.most(12));
  std::vector<Use> uses = largest_kinds(nodes[0].kinds);
  std::erase_if(uses, [&](Use use) { return nodes[0].kinds[use] < nodes[0].bytes / 200; });
  uses.resize(std::min<size_t>(uses.size(), 4));
  std::vector<std::vector<std::string>> rows{{"Module, with its children", "All"}};
  for (const Use use : uses) rows[0].emplace_back(use_names.at(index(use)));
  std::vector<size_t> pending(nodes[0].children.rbegin(), nodes[0].children.rend());
  while (!pending.empty()) {
    const ModuleNode& node = nodes[pending.back()];
    const bool is_shown = chosen[pending.back()];
    pending.pop_back();
    if (!is_shown) continue;
    pending.insert(pending.end(), node.children.rbegin(), node.children.rend());
    const std::string type =
        node.copies > 1 ? fmt::format("{} x {}", node.copies, node.type) : node.type;
    rows.push_back({std::string(2 * std::min<size_t>(node.depth, 8), ' ') +
                        (node.name.empty() ? type : fmt::format("{} ({})", node.name, type)),
                    format_size(node.bytes)});
    for (const Use use : uses)
      rows.back().push_back(node.kinds[use] > 0 ? format_size(node.kinds[use]) : "");
  }
  out.table(rows);
}

}  // namespace

std::string describe_moment(const Contents& contents) {
  constexpr std::array phases{"", ", in a forward pass", ", in a backward pass",
                              ", in the optimizer's step"};
  return (contents.step > 0 ? fmt::format(", in step {}", contents.step) : "") +
         phases.at(index(contents.phase));
}

void add_kinds(TerminalText& out, const Contents& contents) {
  std::string line;
  const auto add = [&](std::string_view name, uint64_t bytes) {
    if (bytes <= contents.tensor_bytes / 10'000) return;
    const std::string part = fmt::format("  {} {}", name, format_size(bytes));
    if (line.size() + 1 + part.size() > terminal_columns) out.line(std::exchange(line, ""));
    line += line.empty() ? part : ' ' + part;
  };
  if (const auto& kinds = contents.kinds) {
    for (const Use use : largest_kinds(*kinds)) add(use_names.at(index(use)), (*kinds)[use]);
  } else {
    add("tensors", contents.tensor_bytes);
  }
  add("cache", minus_or_zero(contents.segment_bytes, contents.tensor_bytes));
  add("libraries", minus_or_zero(contents.device_bytes,
                                 std::max(contents.segment_bytes, contents.tensor_bytes)));
  out.line(line);
}

void add_diagnoses(TerminalText& out, const Report& report) {
  const size_t shown = std::min(report.diagnoses.size(), out.most(3));
  for (const Diagnosis& it : std::span(report.diagnoses).first(shown))
    out.paragraph(fmt::format("  {} {}", it.text, it.advice), TerminalText::Tone::caution);
  out.more(report.diagnoses.size() - shown, "finding");
}

const Device* fullest_with_tensors(const Report& report) {
  const auto fullest = std::ranges::max_element(report.devices, {}, &Device::peak_bytes);
  if (fullest == report.devices.end()) return nullptr;
  const Allocator* allocator = allocator_with_contents(*fullest);
  // A program whose memory is mostly its own gets the summary of any other program.
  const auto nccl = std::ranges::find(fullest->owners, name_of(Owner::nccl), &OwnerUsage::name);
  const uint64_t nccl_bytes = nccl != fullest->owners.end() ? nccl->at_peak_bytes : 0;
  return allocator != nullptr && allocator->peak.contents.tensor_bytes >=
                                     minus_or_zero(fullest->peak_in_use_bytes, nccl_bytes) / 2
             ? &*fullest
             : nullptr;
}

void add_tensor_peak(TerminalText& out, const Device& device) {
  const Contents& contents = allocator_with_contents(device)->peak.contents;
  const uint64_t capacity_bytes = capacity_of(device);
  const std::string of = capacity_bytes != 0 ? " of " + format_size(capacity_bytes) : "";
  const std::string held = format_size(contents.device_bytes);
  const std::string most = format_size(device.peak_bytes);
  out.paragraph(held == most
                    ? fmt::format("GPU {} peaked at {}{}{}.", device.ordinal, most, of,
                                  describe_moment(contents))
                    : fmt::format("GPU {} peaked at {}{}. It held {} when its tensors peaked{}.",
                                  device.ordinal, most, of, held, describe_moment(contents)),
                TerminalText::Tone::heading);
  add_kinds(out, contents);
}

void add_tensor_details(TerminalText& out, const Contents& contents, const std::string& title) {
  out.heading(fmt::format("{} ({})", title, format_size(contents.tensor_bytes)));
  const size_t shown = std::min(contents.tensors.size(), out.most(4));
  for (const TensorGroup& group : std::span(contents.tensors).first(shown)) {
    std::string what = count_of(group.count, "tensor");
    if (group.tensor_kind)
      what = fmt::format("{}, {}", use_names.at(index(*group.tensor_kind)), what);
    if (!group.module.empty()) what += " in module " + group.module;
    if (!group.region.empty()) what += ", in " + region_label(group.domain, group.region);
    out.site(format_size(group.bytes), what, group);
  }
  out.more(contents.tensors.size() - shown, "site");
  add_modules(out, contents);
}

}  // namespace gpumemtrace::report
