// A context's limits. Raising one that sizes a buffer on the device makes the context cost more.
#include "driver/context.h"
#include "driver/heap.h"
#include "driver/remarks.h"

namespace sim {
namespace {

size_t default_of(CUlimit limit, const Model& model) {
  switch (limit) {
    case CU_LIMIT_STACK_SIZE: return kKiB;
    case CU_LIMIT_PRINTF_FIFO_SIZE: return kMiB;
    case CU_LIMIT_MALLOC_HEAP_SIZE: return 8 * kMiB;
    case CU_LIMIT_DEV_RUNTIME_SYNC_DEPTH:
      require(model.major < 9, CUDA_ERROR_UNSUPPORTED_LIMIT);
      return 2;
    case CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT: return 2048;
    case CU_LIMIT_MAX_L2_FETCH_GRANULARITY: return 64;
    case CU_LIMIT_PERSISTING_L2_CACHE_SIZE: return 0;
    default: throw Failure{CUDA_ERROR_UNSUPPORTED_LIMIT};
  }
}

// The defaults are part of a context's usual cost, so only what is above them counts.
size_t cost_bytes(CUlimit limit, size_t value, const Model& model) {
  const size_t excess = value - std::min(value, default_of(limit, model));
  require(excess <= kMaxDeviceBytes, CUDA_ERROR_OUT_OF_MEMORY);
  switch (limit) {
    case CU_LIMIT_STACK_SIZE:
      return round_up(excess * model.multiprocessors * model.threads_per_multiprocessor,
                      kPageBytes);
    case CU_LIMIT_PRINTF_FIFO_SIZE:
    case CU_LIMIT_MALLOC_HEAP_SIZE: return round_up(excess, kPageBytes);
    default: return 0;
  }
}

void get_limit(size_t* value, CUlimit limit) {
  const Context& context = current_context();
  const auto& limits = context.settings.limits;
  const auto found = limits.find(limit);
  deref(value) = found == limits.end() ? default_of(limit, context.device->model) : found->second;
}

void set_limit(CUlimit limit, size_t value) {
  Context& context = current_context();
  const Device& device = *context.device;
  size_t old_value = 0;
  get_limit(&old_value, limit);
  const size_t old_bytes = cost_bytes(limit, old_value, device.model);
  const size_t new_bytes = cost_bytes(limit, value, device.model);
  require(new_bytes <= device.free_bytes() + old_bytes, CUDA_ERROR_OUT_OF_MEMORY);
  context.settings.limits[limit] = value;
  context.settings.limit_bytes += new_bytes - old_bytes;
  device.accounts().context_bytes += new_bytes - old_bytes;
  // cuda.h says that these two reserve memory, but not how much.
  const bool is_of_device_runtime = limit == CU_LIMIT_DEV_RUNTIME_SYNC_DEPTH ||
                                    limit == CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT;
  if (is_of_device_runtime && value > default_of(limit, device.model)) {
    remark_after_call(Remark::estimate, "CUDA's device runtime");
  }
}

}  // namespace
}  // namespace sim

SIM_EXPORT(cuCtxGetLimit, , 3010, 2, sim::get_limit);
SIM_EXPORT(cuCtxSetLimit, , 3010, 2, sim::set_limit);
