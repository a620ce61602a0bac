// Kernel attributes and occupancy. Compiled code is not read, so every kernel is taken to be a
// small one that was built for this very device.
#include "driver/context.h"
#include "driver/module.h"

namespace sim {
namespace {

constexpr int kBlocksPerMultiprocessor = 16;

const Model& model_running(CUfunction function) {
  check_function(function);
  return current_context().device->model;
}

int attribute_of(CUfunction_attribute attribute, const Model& model) {
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return 1024;
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return 32;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION: return 10 * model.major + model.minor;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: return 49152;
    default: return 0;
  }
}

void get_attribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  require(attribute < CU_FUNC_ATTRIBUTE_MAX);
  deref(value) = attribute_of(attribute, model_running(function));
}

// Settings only tune a launch, so they are checked and not kept.
void set_attribute(CUfunction function, CUfunction_attribute attribute, int value) {
  const Model& model = model_running(function);
  require(attribute < CU_FUNC_ATTRIBUTE_MAX);
  require(attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ||
          value <= model.shared_kib_per_multiprocessor * 1024);
}

constexpr auto get_occupancy = [](int* blocks, CUfunction function, int threads,
                                  size_t shared_bytes, auto... /*flags*/) {
  const Model& model = model_running(function);
  require(threads > 0);
  const size_t by_memory =
      model.shared_kib_per_multiprocessor * kKiB / std::max<size_t>(shared_bytes, 1);
  deref(blocks) = std::min({kBlocksPerMultiprocessor, model.threads_per_multiprocessor / threads,
                            static_cast<int>(by_memory)});
};

}  // namespace
}  // namespace sim

using namespace sim;
SIM_EXPORT(cuFuncGetAttribute, , 2020, 3, get_attribute);
SIM_EXPORT(cuFuncSetAttribute, , 9000, 3, set_attribute);
SIM_EXPORT(cuFuncSetCacheConfig, , 3000, 2, [](auto function, auto) { check_function(function); });
SIM_EXPORT(cuOccupancyMaxActiveBlocksPerMultiprocessor, , 6050, 4, get_occupancy);
SIM_EXPORT(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, , 7000, 5, get_occupancy);
