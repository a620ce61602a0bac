// A pass begins each time that the program comes back to the first module of its model.
#include "preload/torch/passes.h"

#include "ledger/state/samples.h"

namespace gpumemtrace::preload {
namespace {

using ledger::PartId;

// The forward passes since the latest backward pass.
struct RecentPasses {
  PartId first_part = PartId::none;  // The innermost of the modules with which a pass begins.
  bool is_first_part_known = false;
  bool has_left_first_part = false;
  uint64_t first_node = 0;  // Of the pass that is under way.
  uint64_t unused_graphs = 0;
  // Nodes below this number are those of passes that came long before the latest backward pass.
  uint64_t early_nodes_end = 0;
  std::array<uint64_t, ledger::rises_of_a_long_climb / 2> first_nodes{};  // A ring.
};

bool is_inside_part(const ledger::StateStore& state, PartId part, PartId outer) {
  while (part > outer) part = state.parts[part].parent;
  return part == outer;
}

}  // namespace

void note_moved_part(const Access& access, PartId from, PartId to) {
  PartId& first_part = access.session.part<RecentPasses>().first_part;
  if (first_part == from) first_part = to;
}

void follow_passes(const Access& access, const event::Purpose& purpose, uint64_t next_node) {
  RecentPasses& passes = access.session.part<RecentPasses>();
  if (purpose.phase == ledger::Phase::backward) {
    passes.first_part = PartId::none;
    const AutogradNode* node = this_thread.autograd_node;
    if (node == nullptr || node->is_nested || node->sequence >= passes.early_nodes_end) return;
    passes.early_nodes_end = 0;
    return access.apply(event::Pass{.is_backward = true});
  }
  const PartId part = purpose.part;
  if (passes.first_part == PartId::none) {
    if (part == PartId::none) return;
    passes = {.first_part = part, .first_node = next_node};
    return access.apply(event::Pass{});
  }
  if (part != passes.first_part) {
    if (!passes.is_first_part_known && is_inside_part(access->state(), part, passes.first_part)) {
      passes.first_part = part;
    } else {
      passes.is_first_part_known = passes.has_left_first_part = true;
    }
    return;
  }
  if (!std::exchange(passes.has_left_first_part, false)) return;
  const bool has_graph = std::exchange(passes.first_node, next_node) != next_node;
  if (has_graph) {
    uint64_t& oldest = passes.first_nodes[passes.unused_graphs++ % passes.first_nodes.size()];
    passes.early_nodes_end = std::exchange(oldest, next_node);
  }
  access.apply(event::Pass{.follows_unused_graph = has_graph});
}

}  // namespace gpumemtrace::preload
