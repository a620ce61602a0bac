// Tensors have accounts of their own, so they are never added to the segments that hold them.
#include "preload/allocators/allocator.h"

#include "preload/cuda/recorder.h"

namespace gpumemtrace::preload {
namespace {

void record_tensor(const FrameworkCall& from, auto&& work) {
  if (this_thread.busy || !is_ordinal(from.device)) return;
  CallInfo call{Api::cudaMalloc, from.caller};
  call.is_tensor = true;
  record(call, work);
}

}  // namespace

Caches caches_of(std::string_view module_path) {
  const std::string_view name = ledger::file_name(module_path);
  if (name.starts_with("libc10_cuda")) return Caches::all_memory;
  return name.starts_with("libtorch_cuda") ? Caches::pinned_memory : Caches::nothing;
}

void tensor_allocated(const FrameworkCall& call, uint64_t address, uint64_t size_bytes) {
  record_tensor(call, [&](Recorder& recorder) {
    recorder.describe_device(call.device);
    recorder.capture_stack();
    const Access access(recorder.session);
    ledger::StringId& framework = access->store.summary().framework;
    if (framework == ledger::StringId::none) framework = access->catalog.text(call.framework);
    access->allocate(ledger::Space::tensor, address, size_bytes,
                     recorder.site(access, Kind::tensor, call.device), {}, access.now_ns);
  });
}

void tensor_freed(uint64_t address) {
  if (this_thread.busy) return;
  with_session([&](Session& session) {
    const Access access(session);
    access->free(ledger::Space::tensor, address, access.now_ns);
  });
}

void tensor_failed(const FrameworkCall& call, uint64_t size_bytes) {
  record_tensor(call, [&](Recorder& recorder) {
    recorder.failed(CUDA_ERROR_OUT_OF_MEMORY, Kind::tensor, call.device, size_bytes);
  });
}

}  // namespace gpumemtrace::preload
