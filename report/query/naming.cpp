// The user's frames of all sites make a tree, with the innermost frames at its root. Two stacks
// diverge where the tree branches.
#include "report/query/naming.h"

#include <algorithm>

#include "base/hash.h"
#include "report/query/origins_of.h"
#include "report/query/patterns.h"
#include "report/query/site_keys.h"
#include "report/query/user_code.h"

namespace gpumemtrace::report {
namespace {

class CallerTree {
 public:
  explicit CallerTree(CallerBy by) : by_(by) {}

  // Returns the node at which the user's frames end.
  uint32_t add_callers(const Stack& stack) {
    uint32_t node = 0;
    for (const Frame* frame : user_frames(stack)) {
      if (by_ == CallerBy::line || !frame->function.empty()) node = step(node, *frame, false);
    }
    return end_at(node);
  }

  // One call of a wrapper may allocate in several ways. So the sites that share their callers and
  // their call get a tree of their own, of the wrappers from the outermost inwards.
  uint32_t add_wrappers(uint32_t callers_end, const Origin& origin) {
    const size_t depth = by_ == CallerBy::line ? wrapped_depth(origin.stack) : 0;
    if (depth == 0) return 0;
    const auto [root, is_new] = roots_.try_emplace(
        std::to_string(callers_end) + kind_key(origin) + origin.name, nodes_.size());
    if (is_new) nodes_.emplace_back();
    uint32_t node = root->second;
    for (size_t at = depth; at-- > 0;) {
      if (origin.stack[at]->wrapper) node = step(node, *origin.stack[at], true);
    }
    return end_at(node);
  }

  // The callers at which the tree branches on the way to this node, innermost first.
  Stack branchings(uint32_t end) const {
    Stack found;
    for (const Node* node = &nodes_[end]; node->parent != 0; node = &nodes_[node->parent]) {
      if (nodes_[node->parent].ways > 1) found.push_back(callers_[node->caller]);
    }
    std::reverse(found.begin(), found.end());
    return found;
  }

 private:
  struct Node {
    uint32_t parent = 0;
    uint32_t caller = 0;
    uint32_t ways = 0;  // Its children, and one more if a stack ends here.
    bool is_an_end = false;
  };

  uint32_t step(uint32_t node, const Frame& frame, bool is_inside) {
    const uint32_t caller = caller_of(frame, is_inside);
    const auto [child, is_new] =
        children_.try_emplace(pack(node, caller), static_cast<uint32_t>(nodes_.size()));
    if (is_new) ++nodes_[node].ways, nodes_.push_back({node, caller});
    return child->second;
  }

  uint32_t end_at(uint32_t node) {
    if (!std::exchange(nodes_[node].is_an_end, true)) ++nodes_[node].ways;
    return node;
  }

  // Frames that read the same are one caller.
  uint32_t caller_of(const Frame& frame, bool is_inside) {
    const auto [known, is_new] = by_address_.at(is_inside ? 1 : 0).try_emplace(&frame);
    if (!is_new) return known->second;
    Frame shown = by_ == CallerBy::line ? frame : Frame{.function = frame.function};
    shown.wrapper = is_inside;
    // A library seldom has lines, and then only the address tells its function's calls apart.
    if (is_inside && !frame.function.empty() && frame.file.empty()) shown.module = place_of(frame);
    const auto [caller, is_new_text] =
        by_text_.try_emplace(describe_caller(shown), callers_.size());
    if (is_new_text) callers_.push_back(std::make_shared<const Frame>(std::move(shown)));
    return known->second = caller->second;
  }

  CallerBy by_;
  std::vector<Node> nodes_{1};
  Map<uint64_t, uint32_t> children_;
  Stack callers_;
  std::unordered_map<std::string, uint32_t> by_text_;
  std::unordered_map<std::string, uint32_t> roots_;
  std::array<std::unordered_map<const Frame*, uint32_t>, 2> by_address_;
};

}  // namespace

const WrapperMarker::Shared& WrapperMarker::marked(const Frame& frame) {
  // The key has all that frame_key() leaves out, so that no field of the JSON changes.
  Shared& shared = by_content_[frame_key(frame) + frame.function + '\0' + frame.build_id + '\0' +
                               std::to_string(frame.offset) + (frame.inlined ? 'i' : ' ') +
                               (frame.python ? 'p' : ' ')];
  if (shared) return shared;
  Frame copy = frame;
  copy.wrapper = frame.wrapper || is_wrapper(frame, patterns_);
  copy.of_library = is_library_frame(frame);
  return shared = std::make_shared<const Frame>(std::move(copy));
}

void WrapperMarker::mark(Stack& stack) {
  for (Shared& frame : stack) {
    if (frame.use_count() == 1) {
      frame = marked(*frame);
      continue;
    }
    Shared& known = by_address_[frame];
    if (!known) known = marked(*frame);
    frame = known;
  }
}

void tell_apart(std::span<Origin* const> origins, CallerBy by) {
  CallerTree tree(by);
  std::vector<std::array<uint32_t, 2>> ends;
  ends.reserve(origins.size());
  for (const Origin* origin : origins) {
    const uint32_t end = tree.add_callers(origin->stack);
    ends.push_back({end, tree.add_wrappers(end, *origin)});
  }
  for (size_t at = 0; at < origins.size(); ++at) {
    origins[at]->callers = tree.branchings(ends[at][0]);
    std::ranges::copy(tree.branchings(ends[at][1]), std::back_inserter(origins[at]->callers));
  }
}

// A group keeps the wrappers that it was made with. The caller in its one stack need not be that of
// its other sites.
void name_sites(Report& report, const Wrappers& more) {
  add_wrappers(report.wrappers, more);
  WrapperMarker marker(report.wrappers);
  for_each_site(report, [&](Origin& origin) { marker.mark(origin.stack); });
  for_each_bare_stack(report, [&](Stack& stack) { marker.mark(stack); });
  std::vector<Origin*> origins;
  for_each_site(report, [&](Origin& origin) { origins.push_back(&origin); });
  tell_apart(origins);
}

std::vector<std::string> callers_among(const Origin& origin, Listed listed) {
  constexpr size_t always_shown = 2;
  const Stack& all = origin.callers;
  std::vector<bool> is_needed(all.size() + 1);
  for (const Origin* other : listed) {
    const auto branching = std::ranges::mismatch(all, other->callers).in1;
    is_needed[static_cast<size_t>(branching - all.begin())] = true;
  }
  std::vector<std::string> shown;
  for (size_t at = 0; at < all.size(); ++at) {
    if (at < always_shown || is_needed[at]) shown.push_back(describe_caller(*all[at]));
  }
  return shown;
}

}  // namespace gpumemtrace::report
