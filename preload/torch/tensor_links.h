// What PyTorch's tensors and autograd's nodes hold, out of the garbage collector's sight.
#pragma once

#include "preload/retainers/looks.h"
#include "preload/torch/library.h"

namespace gpumemtrace::preload {

class TensorLinks final : public retainers::NativeObjects {
 public:
  using Object = python::Object;
  explicit TensorLinks(const Torch& torch) : torch_(torch) {}

  retainers::Role role_of(const Object& type) override;
  Use use_of(const Object& it, retainers::Role role) override;
  void for_each_link(const Object& it, retainers::Role role, const Visitor& visit) override;

 private:
  const std::vector<Object>& getters_of(const Object& type);
  Object data_of_saved(const Object& saved) const;
  void visit_saved(const Object& saved, const Visitor& visit) const;
  bool is_too_deep(const Object& it) const;
  static bool is_backward_running();

  const Torch& torch_;
  const Object storage_ = torch_.native.attribute("StorageBase");
  const Object python_node_ = torch_.native.attribute("_FunctionBase");
  const bool has_dispatch_mode_ =
      torch_.native.attribute("_len_torch_dispatch_stack")().number() != 0;
  const Object storage_address_ = torch_.native.attribute("_storage_address");
  const Object storage_users_ = torch_.native.attribute("_storage_Use_Count");
  const Object users_ = torch_.tensor.definition("_use_count");
  const Object size_ = torch_.tensor.definition("nbytes");
  const Object base_ = torch_.tensor.definition("_base");
  const Object grad_ = torch_.tensor.definition("grad");
  const Object grad_fn_ = torch_.tensor.definition("grad_fn");
  const Object retains_grad_ = torch_.tensor.definition("retains_grad");
  const Object saved_ = torch_.native.attribute("_autograd").attribute("SavedTensor");
  const Object saved_data_ = saved_.definition("data").attribute("fget");
  const Object saved_hook_ = saved_.definition("unpack_hook").attribute("fget");
  // Another thread's backward pass changes the nodes without the GIL.
  const bool follows_autograd_ = !is_backward_running();
  Map<uintptr_t, std::vector<Object>> getters_;  // By the type of node.
};

retainers::Looks looks_at_tensors(const Torch& torch);
// The live blocks, as PyTorch itself lists them.
retainers::LiveBlocks tensors_in_snapshot(const Torch& torch);

}  // namespace gpumemtrace::preload
