#include "report/from_state/moments.h"

#include <numeric>

#include "base/sizes.h"
#include "base/text.h"
#include "report/query/describe.h"
#include "report/suppress/builtin_suppressions.h"

namespace gpumemtrace::report {
namespace {

using ledger::PartId;
using ledger::PieceRow;

constexpr size_t most_tensor_groups = 100;
constexpr size_t most_mapped_blocks = 10'000;

std::vector<ModuleUsage> modules_at(const Moment& moment) {
  const ledger::StateImage& image = moment.from.image;
  std::map<PartId, Kinds> kinds;
  for (const PieceRow* tensor : moment.tensors) {
    PartId part = moment.part_of(*tensor);
    if (part != PartId::none) add_to(kinds[part][moment.use_of(*tensor)], tensor->size_bytes);
    while (part != PartId::none && kinds.try_emplace(image.parts[part].parent).second)
      part = image.parts[part].parent;
  }
  kinds.erase(PartId::none);
  // A module that was named twice, or made again, has several rows with one place in the tree.
  std::vector<ModuleUsage> modules;
  std::map<PartId, size_t> index_of;
  std::map<std::tuple<std::optional<size_t>, ledger::StringId, ledger::StringId>, size_t> places;
  for (const auto& [id, own] : kinds) {
    const ledger::PartRow& part = image.parts[id];
    const auto above = index_of.find(part.parent);
    const auto parent = above != index_of.end() ? std::optional(above->second) : std::nullopt;
    const auto [place, is_new] = places.try_emplace({parent, part.name, part.type}, modules.size());
    if (is_new) modules.push_back({image.text(part.name), image.text(part.type), 0, {}, parent});
    ModuleUsage& module = modules[index_of[id] = place->second];
    for (size_t use = 0; use < own.values.size(); ++use) {
      add_to(module.kinds.values.at(use), own.values.at(use));
      add_to(module.bytes, own.values.at(use));
    }
  }
  return modules;
}

// The mappings of an expandable segment lie side by side, and a tensor may span several.
std::vector<MapSegment> joined_segments(const Pieces& pieces) {
  std::vector<MapSegment> segments;
  for (const PieceRow* piece : pieces) {
    const bool is_mapping = piece->type == PieceRow::Type::mapping;
    if (is_mapping && !segments.empty() && segments.back().expandable &&
        segments.back().address + segments.back().bytes == piece->address) {
      add_to(segments.back().bytes, piece->size_bytes);
    } else {
      segments.push_back(
          {.address = piece->address, .bytes = piece->size_bytes, .expandable = is_mapping});
    }
  }
  return segments;
}

std::vector<MapSegment> map_at(const Moment& moment, const std::vector<size_t>& groups) {
  std::vector<MapSegment> segments = joined_segments(moment.segments);
  size_t next = 0;
  for (MapSegment& segment : segments) {
    uint64_t filled_bytes = 0;
    for (; next < groups.size() && moment.tensors[next]->address < segment.address + segment.bytes;
         ++next) {
      const PieceRow& tensor = *moment.tensors[next];
      if (tensor.address < segment.address + filled_bytes) continue;
      const MapBlock block{
          tensor.address - segment.address,
          std::min(tensor.size_bytes, segment.address + segment.bytes - tensor.address),
          groups[next] < most_tensor_groups ? std::optional(groups[next]) : std::nullopt};
      const uint64_t hole_bytes = block.offset_bytes - filled_bytes;
      if (hole_bytes == 0 && !segment.blocks.empty() &&
          segment.blocks.back().group == block.group) {
        segment.blocks.back().bytes += block.bytes;
      } else {
        segment.blocks.push_back(block);
      }
      segment.largest_hole_bytes = std::max(segment.largest_hole_bytes, hole_bytes);
      segment.allocated_bytes += block.bytes;
      filled_bytes = block.offset_bytes + block.bytes;
    }
    segment.largest_hole_bytes = std::max(segment.largest_hole_bytes, segment.bytes - filled_bytes);
  }
  // Where there are too many blocks, the segments with most room to spare keep theirs.
  sort_largest_first(segments, [](auto& it) { return it.bytes - it.allocated_bytes; });
  size_t blocks = 0;
  for (MapSegment& segment : segments) {
    if ((blocks += segment.blocks.size()) > most_mapped_blocks) segment.blocks = {};
  }
  sort_largest_first(segments, &MapSegment::bytes);
  return segments;
}

History history_of(const Builder& from, const ledger::TensorsRow& row) {
  History history;
  for (const ledger::LevelRow& level :
       std::span(from.image.levels).subspan(row.first_level, ledger::level_rows)) {
    if (level.tick == 0) continue;
    history.event.push_back(level.tick);
    history.time_s.push_back(seconds(level.time_ns));
    history.step.push_back(level.step);
    for (size_t use = 0; use < level.bytes.size(); ++use)
      history.kinds.values.at(use).push_back(level.bytes.at(use));
  }
  return history;
}

}  // namespace

Moment::Moment(const Builder& from, int device, const ledger::MomentRow& row)
    : from(from), row(row), knows_uses(from.image.summary.knows_uses != 0) {
  if (row.tick == 0 || from.image.summary.lost_pieces != 0) return;
  for (const PieceRow& piece : from.image.pieces.filled()) {
    if (piece.type == PieceRow::Type::none || piece.type == PieceRow::Type::paged ||
        from.image.sites[piece.site].device != device || !row.has(piece))
      continue;
    (piece.type == PieceRow::Type::tensor ? tensors : segments).push_back(&piece);
  }
  for (Pieces* pieces : {&tensors, &segments}) std::ranges::sort(*pieces, {}, &PieceRow::address);
  std::set<ledger::SiteId> seen;
  for (const PieceRow* tensor : tensors) {
    if (tensor->use == Use::activation && seen.insert(tensor->site).second &&
        !builtin_rule_for(from.origins.origin(tensor->site)).empty())
      workspace_sites.insert(tensor->site);
  }
}

PartId Moment::part_of(const PieceRow& tensor) const {
  PartId part = knows_uses ? tensor.part : PartId::none;
  while (from.image.parts[part].is_named == 0 && part != PartId::none &&
         from.image.parts[part].parent != PartId::none)
    part = from.image.parts[part].parent;
  return part;
}

std::vector<TensorGroup> Moment::groups_of(const Pieces& some, std::vector<size_t>* indices) const {
  std::vector<TensorGroup> groups;
  std::map<std::pair<size_t, Use>, size_t> by_site;
  std::map<std::pair<std::string, Use>, size_t> by_line;
  std::vector<size_t> unsorted;
  for (const PieceRow* tensor : some) {
    const Use use = knows_uses ? use_of(*tensor) : Use::other;
    const std::string_view module = from.image.text(from.image.parts[part_of(*tensor)].name);
    const auto [place, is_new_site] =
        by_site.try_emplace({from.origins.joined_index(tensor->site), use});
    if (is_new_site) {
      TensorGroup group{from.holding(tensor->site, 0, 0),
                        knows_uses ? std::optional(use) : std::nullopt, std::string(module)};
      const auto [line, is_new] = by_line.try_emplace({describe_place(group), use}, groups.size());
      if (is_new) groups.push_back(std::move(group));
      place->second = line->second;
    }
    TensorGroup& group = groups[unsorted.emplace_back(place->second)];
    add_to(group.bytes, tensor->size_bytes);
    ++group.count;
    if (group.module != module)
      group.module =
          without_numbers(group.module) == without_numbers(module) ? without_numbers(module) : "";
  }
  std::vector<size_t> order(groups.size());
  std::iota(order.begin(), order.end(), 0);
  sort_largest_first(order, [&](size_t at) { return groups[at].bytes; });
  std::vector<TensorGroup> sorted;
  std::vector<size_t> rank(order.size());
  for (const size_t at : order) rank[at] = sorted.size(), sorted.push_back(std::move(groups[at]));
  for (size_t at = 0; indices != nullptr && at < unsorted.size(); ++at)
    indices->push_back(rank[unsorted[at]]);
  return sorted;
}

Contents Moment::contents() const {
  if (tensors.empty() && segments.empty()) return {};
  Contents contents{.device_bytes = row.device_bytes};
  for (const PieceRow* tensor : tensors) add_to(contents.tensor_bytes, tensor->size_bytes);
  for (const PieceRow* segment : segments) add_to(contents.segment_bytes, segment->size_bytes);
  std::vector<size_t> groups;
  contents.tensors = groups_of(tensors, &groups);
  contents.tensors.resize(std::min(contents.tensors.size(), most_tensor_groups));
  contents.segments = map_at(*this, groups);
  if (!knows_uses) return contents;
  contents.step = from.image.summary.steps > 0 || row.phase != Phase::none ? row.step : 0;
  contents.phase = row.phase;
  Kinds& kinds = contents.kinds.emplace();
  for (const PieceRow* tensor : tensors) add_to(kinds[use_of(*tensor)], tensor->size_bytes);
  contents.modules = modules_at(*this);
  return contents;
}

Failure* failure_at(Report& report, int device, const ledger::MomentRow& row) {
  const auto found = std::ranges::find_if(report.failures, [&](const Failure& it) {
    return it.out_of_memory && it.device == device && it.kind != Kind::segment &&
           it.time_s == seconds(row.time_ns);
  });
  return row.tick != 0 && found != report.failures.end() ? &*found : nullptr;
}

Moments moments_of(const Builder& from) {
  Moments moments;
  for (const ledger::TensorsRow& row : from.image.tensors.filled())
    moments.push_back({row, {from, row.device, row.peak}, {from, row.device, row.failure}});
  return moments;
}

void add_tensors(const Builder& from, const Moments& moments, Report& report) {
  report.steps = from.image.summary.steps;
  for (const auto& [row, at_peak, at_failure] : moments) {
    const auto device = std::ranges::find(report.devices, row.device, &Device::ordinal);
    if (device == report.devices.end() || !device->framework) continue;
    for (Allocator& allocator : device->allocators) {
      if (allocator.name != device->framework->name) continue;
      allocator.peak.contents = at_peak.contents();
      if (allocator.peak.contents.kinds) allocator.history = history_of(from, row);
    }
    if (Failure* failure = failure_at(report, row.device, row.failure))
      failure->contents = at_failure.contents();
  }
}

std::map<size_t, std::vector<Label>> labels_by_site(const Builder& from, const Moments& moments) {
  std::map<std::tuple<size_t, Use, std::optional<std::string_view>>, Label> labels;
  for (const DeviceMoments& device : moments) {
    const Moment& moment = device.peak;
    for (const PieceRow* tensor : moment.knows_uses ? moment.tensors : Pieces()) {
      std::optional<std::string_view> module;
      if (const PartId part = moment.part_of(*tensor); part != PartId::none)
        module = from.image.text(from.image.parts[part].name);
      Label& label =
          labels[{from.origins.joined_index(tensor->site), moment.use_of(*tensor), module}];
      if (label.count++ == 0) label.kind = moment.use_of(*tensor), label.module = module;
      add_to(label.bytes, tensor->size_bytes);
    }
  }
  std::map<size_t, std::vector<Label>> by_site;
  for (auto& [key, label] : labels) by_site[std::get<0>(key)].push_back(std::move(label));
  return by_site;
}

}  // namespace gpumemtrace::report
