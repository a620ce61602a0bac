// cuFFT: plans that hold a work area, and transforms that compute nothing.
#include <library_types.h>

#include <initializer_list>
#include <map>
#include <mutex>

#include "libraries/stand_in.h"

using namespace sim;

namespace {

constexpr int kInvalidPlan = 1;
constexpr int kAllocationFailed = 2;
constexpr int kInvalidType = 3;
constexpr int kInvalidValue = 4;
constexpr int kSetupFailed = 7;
constexpr int kInvalidSize = 8;

// The size of a work area, or the reason why there can be no such transform.
struct Need {
  int status = kSuccess;
  size_t size_bytes = 0;
};

// These two give the size of a complex number, or 0 for a type that cuFFT lacks.
size_t complex_bytes_of_transform(int type) {
  switch (type) {
    case 0x29:  // CUFFT_C2C, CUFFT_R2C and CUFFT_C2R
    case 0x2a:
    case 0x2c: return 8;
    case 0x69:  // CUFFT_Z2Z, CUFFT_D2Z and CUFFT_Z2D
    case 0x6a:
    case 0x6c: return 16;
    default: return 0;
  }
}

size_t complex_bytes_of_data(int type) {
  switch (type) {
    case CUDA_R_16F:
    case CUDA_C_16F:
    case CUDA_R_16BF:
    case CUDA_C_16BF: return 4;
    case CUDA_R_32F:
    case CUDA_C_32F: return 8;
    case CUDA_R_64F:
    case CUDA_C_64F: return 16;
    default: return 0;
  }
}

// The work area is taken to hold one complex number for each point of each transform.
template <class Integer>
Need need_of(int rank, const Integer* sizes, size_t complex_bytes, long long batch) {
  if (complex_bytes == 0) return {kInvalidType};
  if (sizes == nullptr) return {kInvalidValue};
  size_t size_bytes = complex_bytes;
  const auto multiply = [&](long long factor) {
    return factor > 0 && !__builtin_mul_overflow(size_bytes, factor, &size_bytes);
  };
  if (rank < 1 || rank > 3 || !multiply(batch)) return {kInvalidSize};
  for (int axis = 0; axis < rank; ++axis) {
    if (!multiply(sizes[axis])) return {kInvalidSize};
  }
  return {kSuccess, size_bytes};
}

Need need_of(std::initializer_list<int> sizes, int type, int batch = 1) {
  return need_of(static_cast<int>(sizes.size()), sizes.begin(), complex_bytes_of_transform(type),
                 batch);
}

struct Plan {
  bool allocates = true;
  size_t work_bytes = 0;  // This is 0 until the plan has been made.
  void* own_work_area = nullptr;

  void free_work_area() {
    if (own_work_area != nullptr) cudaFree(own_work_area);
    own_work_area = nullptr;
  }
};

struct Plans {
  std::mutex lock;
  std::map<int, Plan> by_handle;
  int last_handle = 0;
};

// Programs destroy plans during exit, so the table is never destroyed.
Plans& plans() {
  static auto& all = *new Plans;
  return all;
}

// The lock covers only the table: as in cuFFT, one thread at a time may use a plan.
Plan* find_plan(int handle) {
  const std::lock_guard lock(plans().lock);
  const auto found = plans().by_handle.find(handle);
  return found == plans().by_handle.end() ? nullptr : &found->second;
}

int create_plan(int* handle) {
  if (handle == nullptr) return kInvalidValue;
  if (cudaFree(nullptr) != cudaSuccess) return kSetupFailed;
  const std::lock_guard lock(plans().lock);
  *handle = ++plans().last_handle;
  plans().by_handle[*handle] = {};
  return kSuccess;
}

int destroy_plan(int handle) {
  Plan* plan = find_plan(handle);
  if (plan == nullptr) return kInvalidPlan;
  plan->free_work_area();
  const std::lock_guard lock(plans().lock);
  plans().by_handle.erase(handle);
  return kSuccess;
}

int estimate(Need need, size_t* size_bytes) {
  return need.status != kSuccess ? need.status : answer(size_bytes, need.size_bytes, kInvalidValue);
}

int make_plan(int handle, Need need, size_t* size_bytes) {
  Plan* plan = find_plan(handle);
  if (plan == nullptr || plan->work_bytes != 0) return kInvalidPlan;
  if (need.status != kSuccess) return need.status;
  tell(Remark::estimate, "fft");
  if (plan->allocates && cudaMalloc(&plan->own_work_area, need.size_bytes) != cudaSuccess)
    return kAllocationFailed;
  plan->work_bytes = need.size_bytes;
  if (size_bytes != nullptr) *size_bytes = need.size_bytes;
  return kSuccess;
}

int create_and_make_plan(int* handle, Need need) {
  if (const int status = create_plan(handle)) return status;
  const int status = make_plan(*handle, need, nullptr);
  if (status != kSuccess) destroy_plan(*handle);
  return status;
}

int size_for(int handle, Need need, size_t* size_bytes) {
  return find_plan(handle) == nullptr ? kInvalidPlan : estimate(need, size_bytes);
}

int transform(int handle) {
  const Plan* plan = find_plan(handle);
  return plan == nullptr || plan->work_bytes == 0 ? kInvalidPlan : skip_kernels();
}

}  // namespace

// Each way to describe a transform has a function that plans it and one that only gives the size.
#define SIM_WITH_HANDLE(make_name, size_name, need, ...)       \
  int make_name(int handle, __VA_ARGS__, size_t* size_bytes) { \
    return make_plan(handle, need, size_bytes);                \
  }                                                            \
  int size_name(int handle, __VA_ARGS__, size_t* size_bytes) { \
    return size_for(handle, need, size_bytes);                 \
  }                                                            \
  static_assert(true)
#define SIM_SHAPE(name, need, ...)                                                                \
  int cufftPlan##name(int* handle, __VA_ARGS__) { return create_and_make_plan(handle, need); }    \
  int cufftEstimate##name(__VA_ARGS__, size_t* size_bytes) { return estimate(need, size_bytes); } \
  SIM_WITH_HANDLE(cufftMakePlan##name, cufftGetSize##name, need, __VA_ARGS__)

extern "C" {

SIM_SHAPE(1d, need_of({x}, type, batch), int x, int type, int batch);
SIM_SHAPE(2d, need_of({x, y}, type), int x, int y, int type);
SIM_SHAPE(3d, need_of({x, y, z}, type), int x, int y, int z, int type);
SIM_SHAPE(Many, need_of(rank, sizes, complex_bytes_of_transform(type), batch), int rank,
          const int* sizes, int*, int, int, int*, int, int, int type, int batch);
SIM_WITH_HANDLE(cufftMakePlanMany64, cufftGetSizeMany64,
                need_of(rank, sizes, complex_bytes_of_transform(type), batch), int rank,
                const long long* sizes, long long*, long long, long long, long long*, long long,
                long long, int type, long long batch);
SIM_WITH_HANDLE(cufftXtMakePlanMany, cufftXtGetSizeMany,
                need_of(rank, sizes, complex_bytes_of_data(type), batch), int rank,
                const long long* sizes, long long*, long long, long long, int type, long long*,
                long long, long long, int, long long batch);

int cufftCreate(int* handle) { return create_plan(handle); }
int cufftDestroy(int handle) { return destroy_plan(handle); }
int cufftSetStream(int handle) { return find_plan(handle) == nullptr ? kInvalidPlan : kSuccess; }

int cufftGetSize(int handle, size_t* size_bytes) {
  const Plan* plan = find_plan(handle);
  return plan == nullptr ? kInvalidPlan : answer(size_bytes, plan->work_bytes, kInvalidValue);
}

int cufftSetAutoAllocation(int handle, int allocates) {
  Plan* plan = find_plan(handle);
  return plan == nullptr ? kInvalidPlan : answer(&plan->allocates, allocates != 0, kInvalidValue);
}

// The caller's work area takes the place of the plan's own, which is freed.
int cufftSetWorkArea(int handle) {
  Plan* plan = find_plan(handle);
  if (plan == nullptr) return kInvalidPlan;
  plan->free_work_area();
  return kSuccess;
}

int cufftExecC2C(int handle) { return transform(handle); }
int cufftExecR2C(int handle) { return transform(handle); }
int cufftExecC2R(int handle) { return transform(handle); }
int cufftExecZ2Z(int handle) { return transform(handle); }
int cufftExecD2Z(int handle) { return transform(handle); }
int cufftExecZ2D(int handle) { return transform(handle); }
int cufftXtExec(int handle) { return transform(handle); }

}  // extern "C"
