// Kernel launches, <<<...>>> included, symbols and libraries.
#include <cuda_runtime_api.h>

#include "runtime/call.h"
#include "runtime/program.h"

// nvcc's own headers declare these only while it compiles a .cu file.
extern "C" {
cudaError_t __cudaGetKernel(cudaKernel_t*, const void*);
cudaError_t __cudaLaunchKernel(cudaKernel_t, dim3, dim3, void**, size_t, cudaStream_t);
cudaError_t __cudaPopCallConfiguration(dim3*, dim3*, size_t*, void*);
}

namespace cudart {
namespace {

struct Configuration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  cudaStream_t stream;
  Configuration* outer;  // evaluating a launch's arguments may launch other kernels
};

thread_local Configuration* innermost = nullptr;

void pop_configuration(dim3* grid, dim3* block, size_t* shared_bytes, void* stream) {
  require(innermost != nullptr, cudaErrorMissingConfiguration);
  const Configuration* popped = innermost;
  *grid = popped->grid;
  *block = popped->block;
  *shared_bytes = popped->shared_bytes;
  *static_cast<cudaStream_t*>(stream) = popped->stream;
  innermost = popped->outer;
  delete popped;
}

void launch(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
            cudaStream_t stream) {
  CUfunction function = find_function(kernel);
  const CUresult status =
      driver().cuLaunchKernel.attempt(function, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                                      shared_bytes, stream, arguments, nullptr);
  require(status != CUDA_ERROR_INVALID_VALUE, cudaErrorInvalidConfiguration);
  check(status);
}

void launch_configured(const cudaLaunchConfig_t* config, const void* kernel, void** arguments) {
  const cudaLaunchConfig_t& shape = deref(config);
  launch(kernel, shape.gridDim, shape.blockDim, arguments, shape.dynamicSmemBytes, shape.stream);
}

void get_attributes(cudaFuncAttributes* attributes, const void* kernel) {
  CUfunction function = find_function(kernel);
  const auto read = [&](CUfunction_attribute attribute) {
    int value = 0;
    driver().cuFuncGetAttribute(&value, attribute, function);
    return value;
  };
  deref(attributes) = {
      .maxThreadsPerBlock = read(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
      .numRegs = read(CU_FUNC_ATTRIBUTE_NUM_REGS),
      .ptxVersion = read(CU_FUNC_ATTRIBUTE_PTX_VERSION),
      .binaryVersion = read(CU_FUNC_ATTRIBUTE_BINARY_VERSION),
      .maxDynamicSharedSizeBytes = read(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)};
}

constexpr auto get_occupancy = [](int* blocks, const void* kernel, int threads, size_t shared_bytes,
                                  auto... /*flags*/) {
  driver().cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, find_function(kernel), threads,
                                                       shared_bytes);
};

template <class Function>
void ask_about_clusters(const Function& function, int* answer, const void* kernel,
                        const cudaLaunchConfig_t* config) {
  const auto& [grid, block, shared_bytes, stream, attributes, count] = deref(config);
  const CUlaunchConfig shape{grid.x,
                             grid.y,
                             grid.z,
                             block.x,
                             block.y,
                             block.z,
                             static_cast<unsigned>(shared_bytes),
                             stream,
                             convert<CUlaunchAttribute*>(attributes),
                             count};
  function(answer, find_function(kernel), &shape);
}

}  // namespace
}  // namespace cudart

using namespace cudart;

extern "C" unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                                cudaStream_t stream) {
  innermost = new Configuration{grid, block, shared_bytes, stream, innermost};
  return 0;
}

SIM_EXPORT(__cudaPopCallConfiguration, 4, pop_configuration);
// nvcc's stub keeps this handle for ever, so the stub's own address serves as the handle.
SIM_EXPORT(__cudaGetKernel, 2,
           [](auto handle, auto stub) { deref(handle) = convert<cudaKernel_t>(stub); });
SIM_EXPORT_TWINS(__cudaLaunchKernel, _ptsz, 6, launch);
SIM_EXPORT_TWINS(cudaLaunchKernel, _ptsz, 6, launch);
SIM_EXPORT_TWINS(cudaLaunchKernelExC, _ptsz, 3, launch_configured);
SIM_EXPORT_TWINS(cudaLaunchCooperativeKernel, _ptsz, 6, launch);
SIM_EXPORT(cudaFuncGetAttributes, 2, get_attributes);
SIM_EXPORT(cudaFuncSetAttribute, 3, [](auto kernel, auto attribute, int value) {
  driver().cuFuncSetAttribute(find_function(kernel), attribute, value);
});
SIM_EXPORT(cudaOccupancyMaxActiveBlocksPerMultiprocessor, 4, get_occupancy);
SIM_EXPORT(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 5, get_occupancy);
SIM_EXPORT(cudaOccupancyAvailableDynamicSMemPerBlock, 4,
           [](auto size_bytes, auto kernel, auto... shape) {
             driver().cuOccupancyAvailableDynamicSMemPerBlock(size_bytes, find_function(kernel),
                                                              shape...);
           });
SIM_EXPORT(cudaOccupancyMaxActiveClusters, 3,
           [](auto... all) { ask_about_clusters(driver().cuOccupancyMaxActiveClusters, all...); });
SIM_EXPORT(cudaOccupancyMaxPotentialClusterSize, 3, [](auto... all) {
  ask_about_clusters(driver().cuOccupancyMaxPotentialClusterSize, all...);
});
SIM_EXPORT(cudaFuncSetCacheConfig, 2, [](auto kernel, auto) { find_function(kernel); });
SIM_EXPORT(cudaFuncSetSharedMemConfig, 2, [](auto kernel, auto) { find_function(kernel); });
SIM_EXPORT(cudaFuncGetName, 2,
           [](auto name, auto kernel) { driver().cuFuncGetName(name, find_function(kernel)); });
SIM_EXPORT(cudaGetFuncBySymbol, 2,
           [](auto function, auto kernel) { deref(function) = find_function(kernel); });
SIM_EXPORT(cudaGetKernel, 2, [](auto handle, auto kernel) { deref(handle) = find_kernel(kernel); });
SIM_EXPORT(cudaKernelSetAttributeForDevice, 4, [](auto kernel, auto attribute, int value, int) {
  driver().cuFuncSetAttribute(find_function(kernel), attribute, value);
});
SIM_EXPORT(cudaGetSymbolAddress, 2,
           [](auto address, auto symbol) { deref(address) = find_symbol(symbol).address; });
SIM_EXPORT(cudaGetSymbolSize, 2, [](auto size_bytes, auto symbol) {
  deref(size_bytes) = find_symbol(symbol).size_bytes;
});
SIM_EXPORT(cudaLibraryLoadData, 8, driver().cuLibraryLoadData);
SIM_EXPORT(cudaLibraryLoadFromFile, 8, driver().cuLibraryLoadFromFile);
SIM_EXPORT(cudaLibraryUnload, 1, driver().cuLibraryUnload);
SIM_EXPORT(cudaLibraryGetKernel, 3, driver().cuLibraryGetKernel);
SIM_EXPORT(cudaLibraryGetGlobal, 4, in_context().cuLibraryGetGlobal);
SIM_EXPORT(cudaLibraryGetManaged, 4, in_context().cuLibraryGetManaged);
