// Kernel attributes and occupancy. Compiled code is not read, so every kernel is taken to be a
// small one.
#include "common/text.h"
#include "driver/context.h"
#include "driver/module.h"

namespace sim {
namespace {

constexpr int kBlocksPerMultiprocessor = 16;

const Model& model_running(CUfunction function) {
  check_function(function);
  return current_context().device->model;
}

// CUB's kernels are in a namespace such as cub::CUB_300001_SM_750_900, which lists the
// architectures that they were compiled for (see cub/util_namespace.cuh). Empty for any other
// kernel.
std::string_view cub_namespace_in(std::string_view mangled_name) {
  constexpr std::string_view kOuter = "3cub";
  const size_t outer = mangled_name.find(kOuter);
  if (outer == mangled_name.npos) return {};
  mangled_name.remove_prefix(outer + kOuter.size());
  const size_t inner = mangled_name.find("CUB_");
  const auto length = parse_count(mangled_name.substr(0, inner));
  return length && inner != mangled_name.npos ? mangled_name.substr(inner, *length) : "";
}

// CUB fails unless this is one of the architectures that it was compiled for. Where the name does
// not list them, as in PyTorch, the answer is the device's own. For 8.9, which PyTorch's wheels are
// not built for, it is 8.6.
int architecture_of(std::string_view kernel, const Model& model) {
  const size_t device = 10 * model.major + model.minor;
  size_t best = 0;
  for (std::string_view list = cub_namespace_in(kernel); !list.empty();) {
    const size_t listed = parse_count(take_item(list, '_')).value_or(0) / 10;
    if (listed <= device) best = std::max(best, listed);
  }
  if (best == 0) best = device == 89 ? 86 : device;
  return static_cast<int>(best);
}

int attribute_of(CUfunction_attribute attribute, CUfunction function) {
  const Model& model = model_running(function);
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return 1024;
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return 32;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION: return architecture_of(check_function(function), model);
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: return 49152;
    default: return 0;
  }
}

void get_attribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  require(attribute < CU_FUNC_ATTRIBUTE_MAX);
  deref(value) = attribute_of(attribute, function);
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

constexpr auto suggest_launch = [](int* grid, int* block, CUfunction function, CUoccupancyB2DSize,
                                   size_t shared_bytes, int most_threads, auto... /*flags*/) {
  deref(block) = most_threads > 0 ? std::min(most_threads, 1024) : 1024;
  get_occupancy(grid, function, *block, shared_bytes);
  *grid *= model_running(function).multiprocessors;
};

void get_available_shared(size_t* size_bytes, CUfunction function, int blocks, int threads) {
  require(blocks > 0 && threads > 0);
  const size_t all_bytes = model_running(function).shared_kib_per_multiprocessor * kKiB;
  deref(size_bytes) = std::min(all_bytes / blocks, 48 * kKiB);
}

void get_cluster_count(int* clusters, CUfunction function, const CUlaunchConfig* config) {
  const CUlaunchConfig& shape = deref(config);
  const unsigned threads = shape.blockDimX * shape.blockDimY * shape.blockDimZ;
  get_occupancy(clusters, function, static_cast<int>(threads), shape.sharedMemBytes);
  *clusters *= model_running(function).multiprocessors;
  for (unsigned i = 0; i < shape.numAttrs; ++i) {
    if (shape.attrs[i].id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) continue;
    const auto [x, y, z] = shape.attrs[i].value.clusterDim;
    *clusters /= std::max(static_cast<int>(x * y * z), 1);
  }
}

// Eight blocks are the largest cluster that every card with clusters can run.
void get_cluster_size(int* blocks, CUfunction function, const CUlaunchConfig*) {
  deref(blocks) = model_running(function).major >= 9 ? 8 : 0;
}

CUfunction as_function(CUkernel kernel) { return reinterpret_cast<CUfunction>(kernel); }

}  // namespace
}  // namespace sim

using namespace sim;
SIM_EXPORT(cuFuncGetAttribute, , 2020, 3, get_attribute);
SIM_EXPORT(cuFuncSetAttribute, , 9000, 3, set_attribute);
SIM_EXPORT(cuFuncSetCacheConfig, , 3000, 2, [](auto function, auto) { check_function(function); });
SIM_EXPORT(cuOccupancyMaxActiveBlocksPerMultiprocessor, , 6050, 4, get_occupancy);
SIM_EXPORT(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, , 7000, 5, get_occupancy);
SIM_EXPORT(cuOccupancyMaxPotentialBlockSize, , 6050, 6, suggest_launch);
SIM_EXPORT(cuOccupancyMaxPotentialBlockSizeWithFlags, , 7000, 7, suggest_launch);
SIM_EXPORT(cuOccupancyAvailableDynamicSMemPerBlock, , 10020, 4, get_available_shared);
SIM_EXPORT(cuOccupancyMaxActiveClusters, , 11070, 3, get_cluster_count);
SIM_EXPORT(cuOccupancyMaxPotentialClusterSize, , 11070, 3, get_cluster_size);
SIM_EXPORT(cuFuncSetSharedMemConfig, , 4020, 2,
           [](auto function, auto) { check_function(function); });
SIM_EXPORT(cuFuncGetName, , 12030, 2,
           [](auto name, auto function) { deref(name) = check_function(function).c_str(); });
SIM_EXPORT(cuKernelGetAttribute, , 12000, 4, [](auto value, auto attribute, auto kernel, CUdevice) {
  get_attribute(value, attribute, as_function(kernel));
});
SIM_EXPORT(cuKernelSetAttribute, , 12000, 4, [](auto attribute, int value, auto kernel, CUdevice) {
  set_attribute(as_function(kernel), attribute, value);
});
SIM_EXPORT(cuKernelSetCacheConfig, , 12000, 3,
           [](auto kernel, auto, CUdevice) { check_function(as_function(kernel)); });
