#include "preload/torch/tensor_links.h"

#include "preload/host/loader.h"
#include "preload/torch/model.h"
#include "preload/torch/types.h"

namespace gpumemtrace::preload {

bool TensorLinks::is_backward_running() {
  const python::Api& api = python::api();
  for (void* thread = api.PyInterpreterState_ThreadHead(api.PyInterpreterState_Get());
       thread != nullptr; thread = api.PyThreadState_Next(thread)) {
    const std::vector<FrameContents> frames = api.interpreter->frames_of_thread(thread);
    const bool is_own = thread == api.PyThreadState_Get();
    // This thread's own pass has ended, if its innermost frame is the one that asked for it.
    for (size_t at = is_own ? 1 : 0; at < frames.size(); ++at) {
      const Object code = Object::share_at(frames[at].code);
      if (code.attribute("co_name").text() == backward_call_name) return true;
    }
  }
  return this_thread.autograd_node != nullptr;
}

retainers::Role TensorLinks::role_of(const Object& type) {
  using retainers::Role;
  if (type.derives_from(torch_.tensor)) return Role::tensor;
  if (type.derives_from(storage_)) return Role::storage;
  const bool is_node = type.definition("next_functions").is_a(python::api().PyGetSetDescr_Type);
  return is_node ? Role::autograd : Role::plain;
}

TensorLinks::Use TensorLinks::use_of(const Object& it, retainers::Role role) {
  if (role == retainers::Role::storage)
    return {.address = torch_.block_of_storage(it), .viewed_bytes = UINT32_MAX};
  Use use{.address = torch_.block_of(it),
          .owners = static_cast<int64_t>(it.through(users_)().number()) - 1};
  if (use.address == 0) return use;
  use.viewed_bytes = it.through(size_).number();
  use.sharers = static_cast<int64_t>(storage_users_(storage_address_(it)).number());
  return use;
}

// The attributes that start with `_saved_` would unpack their tensors, and so repeat a forward pass
// that was checkpointed.
const std::vector<python::Object>& TensorLinks::getters_of(const Object& type) {
  std::vector<Object>& known = getters_[type.id()];
  if (!known.empty()) return known;
  type.attribute("__mro__").for_each_element([&](const Object& base) {
    return base.namespace_of_class().for_each_item([&](const Object& key, const Object& getter) {
      const std::string name = key.text();
      if (name.starts_with("_raw_saved_") || name == "next_functions" || name == "variable" ||
          name == "_wrapped_node")
        known.push_back(getter);
      return true;
    });
  });
  return known;
}

// A node that has a Python object is destroyed by recursion, so a long chain of them would overflow
// the stack.
bool TensorLinks::is_too_deep(const Object& it) const {
  constexpr uint64_t deepest = 10'000;
  if (it.is_a(python_node_)) return false;  // It has always had its object.
  const void* node = reinterpret_cast<const void* const*>(it.get())[2];
  return node == nullptr || NodeNumbers::of(node).longest_path > deepest;
}

// Older releases have no getter for this. Their Python object points at a SavedVariable, whose
// first member is the tensor.
python::Object TensorLinks::data_of_saved(const Object& saved) const {
  if (saved_data_) return saved_data_(saved);
  static auto* const wrap = [] {
    const DlerrorKeeper keeper;
    void* library = open_if_loaded("libtorch_python.so");
    return reinterpret_cast<python::PyObject* (*)(const void*)>(
        library ? real_dlsym(library, "_Z16THPVariable_WrapRKN2at10TensorBaseE") : nullptr);
  }();
  const void* variable = reinterpret_cast<const void* const*>(saved.get())[2];
  return wrap != nullptr && variable != nullptr ? Object::own(wrap(variable)) : Object();
}

// A getter gives a node, a tensor, a saved tensor, or tuples of them.
void TensorLinks::visit_saved(const Object& saved, const Visitor& visit) const {
  using retainers::Link;
  if (saved.is_a(saved_)) {
    Object hook = saved_hook_(saved);
    visit(Link::saved, data_of_saved(saved), static_cast<bool>(hook));
    visit(Link::saved, std::move(hook), true);
  } else if (saved.is_a(python::api().PyTuple_Type)) {
    saved.for_each_element([&](const Object& it) { return visit_saved(it, visit), true; });
  } else {
    visit(Link::saved, saved, false);
  }
}

void TensorLinks::for_each_link(const Object& it, retainers::Role role, const Visitor& visit) {
  using retainers::Link;
  if (role == retainers::Role::storage) return;
  if (role == retainers::Role::autograd) {
    if (!follows_autograd_ || is_too_deep(it)) {
      has_left_some_out = true;
      return;
    }
    for (const Object& getter : getters_of(it.type())) visit_saved(it.through(getter), visit);
    return;
  }
  Object base = it.through(base_);
  // PyTorch may repeat the operations that made a view when it is asked for the view's node.
  const bool may_run_python =
      base && (has_dispatch_mode_ || torch_.is_wrapper(it) || torch_.is_wrapper(base));
  visit(Link::base, std::move(base), false);
  if (!follows_autograd_) {
    has_left_some_out = true;
    return;
  }
  if (may_run_python) return;
  Object node = it.through(grad_fn_);
  // PyTorch warns when any other tensor is asked for its gradient.
  if (torch_.get(it, "is_leaf").number() != 0 || it.through(retains_grad_).number() != 0)
    visit(Link::grad, it.through(grad_), false);
  visit(Link::grad_fn, std::move(node), false);
}

retainers::Looks looks_at_tensors(const Torch& torch) {
  return {"pytorch", [&torch] { return std::make_unique<TensorLinks>(torch); }};
}

retainers::LiveBlocks tensors_in_snapshot(const Torch& torch) {
  retainers::LiveBlocks blocks;
  torch.segments().for_each_element([&](const python::Object& segment) {
    uint64_t address = segment.item("address").number();
    return segment.item("blocks").for_each_element([&](const python::Object& block) {
      const uint64_t size_bytes = block.item("size").number();
      if (block.item("state").text() == "active_allocated")
        blocks[address] = {size_bytes, static_cast<int>(segment.item("device").number())};
      address += size_bytes;
      return true;
    });
  });
  return blocks;
}

}  // namespace gpumemtrace::preload
