// cuBLAS and cuBLASLt: handles that hold device memory, and products that compute nothing.
#include <array>
#include <cstdint>
#include <memory>

#include "libraries/stand_in.h"

using namespace sim;

namespace {

constexpr int kNotInitialized = 1;
constexpr int kAllocationFailed = 3;
constexpr int kInvalidValue = 7;

// What public traces show cublasCreate to allocate. The sizes vary with the release and the GPU.
constexpr std::array<size_t, 3> kBlockBytes{1 << 10, 128 << 10, 8 << 20};

struct Handle {
  std::array<void*, kBlockBytes.size()> blocks{};
  cudaStream_t stream = nullptr;
  int math_mode = 0;
  int pointer_mode = 0;

  ~Handle() {
    for (void* block : blocks) cudaFree(block);
  }
};

struct HeuristicResult {
  uint64_t algorithm[8];
  size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
};

template <class T>
int set(Handle* handle, T Handle::*field, T value) {
  return handle == nullptr ? kNotInitialized : answer(&(handle->*field), value, kInvalidValue);
}

template <class T>
int get(const Handle* handle, T Handle::*field, T* value) {
  return handle == nullptr ? kNotInitialized : answer(value, handle->*field, kInvalidValue);
}

}  // namespace

extern "C" {

int cublasCreate_v2(Handle** result) {
  if (result == nullptr) return kInvalidValue;
  auto handle = std::make_unique<Handle>();
  for (size_t i = 0; i < kBlockBytes.size(); ++i) {
    if (const cudaError_t error = cudaMalloc(&handle->blocks[i], kBlockBytes[i])) {
      return error == cudaErrorMemoryAllocation ? kAllocationFailed : kNotInitialized;
    }
  }
  *result = handle.release();
  return kSuccess;
}

int cublasDestroy_v2(Handle* handle) {
  return handle == nullptr ? kNotInitialized : destroy(handle);
}

int cublasSetStream_v2(Handle* handle, cudaStream_t stream) {
  return set(handle, &Handle::stream, stream);
}
int cublasGetStream_v2(Handle* handle, cudaStream_t* stream) {
  return get(handle, &Handle::stream, stream);
}
int cublasSetMathMode(Handle* handle, int mode) { return set(handle, &Handle::math_mode, mode); }
int cublasGetMathMode(Handle* handle, int* mode) { return get(handle, &Handle::math_mode, mode); }
int cublasSetPointerMode_v2(Handle* handle, int mode) {
  return set(handle, &Handle::pointer_mode, mode);
}
int cublasGetPointerMode_v2(Handle* handle, int* mode) {
  return get(handle, &Handle::pointer_mode, mode);
}

// One algorithm suits every product, and it needs no workspace.
int cublasLtMatmulAlgoGetHeuristic(const void* handle, const void* /*product*/, const void* /*a*/,
                                   const void* /*b*/, const void* /*c*/, const void* /*d*/,
                                   const void* /*preference*/, int wanted, HeuristicResult* results,
                                   int* count) {
  if (handle == nullptr) return kNotInitialized;
  if (wanted < 1 || results == nullptr) return kInvalidValue;
  *results = {.waves = 1};
  return answer(count, 1, kInvalidValue);
}

}  // extern "C"

#define SIM_LT_OBJECT(name)                                                            \
  extern "C" int name##Create(Descriptor** result) {                                   \
    return create_descriptor(result, kInvalidValue);                                   \
  }                                                                                    \
  extern "C" int name##Destroy(Descriptor* descriptor) { return destroy(descriptor); } \
  static_assert(true)
#define SIM_LT_DESCRIPTOR(name) \
  SIM_LT_OBJECT(name);          \
  SIM_ACCEPT(name##SetAttribute, kInvalidValue)

SIM_LT_OBJECT(cublasLt);
SIM_LT_DESCRIPTOR(cublasLtMatmulDesc);
SIM_LT_DESCRIPTOR(cublasLtMatmulPreference);
SIM_LT_DESCRIPTOR(cublasLtMatrixLayout);

#define SIM_ROUTINE(name) SIM_ACCEPT(cublas##name, kNotInitialized)
#define SIM_ROUTINE_OF_EACH_TYPE(name) \
  SIM_ROUTINE(S##name);                \
  SIM_ROUTINE(D##name);                \
  SIM_ROUTINE(C##name);                \
  SIM_ROUTINE(Z##name)

SIM_ROUTINE(SetWorkspace_v2);
SIM_ROUTINE(SetSmCountTarget);
SIM_ROUTINE(LtMatmul);
SIM_ROUTINE(GemmEx);
SIM_ROUTINE(GemmBatchedEx);
SIM_ROUTINE(GemmStridedBatchedEx);
SIM_ROUTINE(SgemmEx);
SIM_ROUTINE(Hgemm);
SIM_ROUTINE(DotEx);
SIM_ROUTINE(Sdot_v2);
SIM_ROUTINE(Ddot_v2);
SIM_ROUTINE(Cdotc_v2);
SIM_ROUTINE(Cdotu_v2);
SIM_ROUTINE(Zdotc_v2);
SIM_ROUTINE(Zdotu_v2);
SIM_ROUTINE_OF_EACH_TYPE(axpy_v2);
SIM_ROUTINE_OF_EACH_TYPE(scal_v2);
SIM_ROUTINE_OF_EACH_TYPE(gemv_v2);
SIM_ROUTINE_OF_EACH_TYPE(gemm_v2);
SIM_ROUTINE_OF_EACH_TYPE(gemmBatched);
SIM_ROUTINE_OF_EACH_TYPE(gemmStridedBatched);
SIM_ROUTINE_OF_EACH_TYPE(trsm_v2);
SIM_ROUTINE_OF_EACH_TYPE(trsmBatched);
