// cuSPARSE's products of a sparse and a dense operand. They ask for no workspace and compute
// nothing. Operations whose result has a size that depends on the data are refused.
#include "libraries/arguments.h"
#include "libraries/stand_in.h"

using namespace sim;

namespace {

constexpr int kNotInitialized = 1;
constexpr int kInvalidValue = 3;

int no_workspace(const StreamHandle* handle, size_t* size_bytes) {
  return handle == nullptr ? kNotInitialized : answer<size_t>(size_bytes, 0, kInvalidValue);
}

}  // namespace

SIM_STREAM_HANDLE(cusparse, kInvalidValue, kNotInitialized);

SIM_OBJECT(cusparseCreateCsr, cusparseDestroySpMat, Descriptor, kInvalidValue);
SIM_OBJECT(cusparseCreateDnMat, cusparseDestroyDnMat, Descriptor, kInvalidValue);
SIM_OBJECT(cusparseCreateDnVec, cusparseDestroyDnVec, Descriptor, kInvalidValue);
SIM_OBJECT(cusparseCreateMatDescr, cusparseDestroyMatDescr, Descriptor, kInvalidValue);
extern "C" int cusparseCreateCoo(Descriptor** result) { return create(result, kInvalidValue); }
extern "C" int cusparseCreateCsc(Descriptor** result) { return create(result, kInvalidValue); }

SIM_ACCEPT(cusparseSetPointerMode, kInvalidValue);
SIM_ACCEPT(cusparseSetMatDiagType, kInvalidValue);
SIM_ACCEPT(cusparseSetMatFillMode, kInvalidValue);
SIM_ACCEPT(cusparseSetMatIndexBase, kInvalidValue);
SIM_ACCEPT(cusparseSetMatType, kInvalidValue);
SIM_ACCEPT(cusparseCooSetStridedBatch, kInvalidValue);
SIM_ACCEPT(cusparseCsrSetStridedBatch, kInvalidValue);
SIM_ACCEPT(cusparseCsrSetPointers, kInvalidValue);
SIM_ACCEPT(cusparseDnMatSetStridedBatch, kInvalidValue);

#define SIM_QUERY(name, position) \
  SIM_BY_POSITION(name, position, no_workspace(handle, arguments.pointer<size_t>(position)))

SIM_QUERY(cusparseSpMV_bufferSize, 9);
SIM_QUERY(cusparseSpMM_bufferSize, 10);
SIM_QUERY(cusparseSDDMM_bufferSize, 10);
SIM_QUERY(cusparseXcoosort_bufferSizeExt, 6);
SIM_QUERY(cusparseXcsrsort_bufferSizeExt, 6);

SIM_KERNEL(cusparseSpMV, kNotInitialized, nullptr);
SIM_KERNEL(cusparseSpMM, kNotInitialized, nullptr);
SIM_KERNEL(cusparseSDDMM, kNotInitialized, nullptr);
SIM_KERNEL(cusparseSDDMM_preprocess, kNotInitialized, nullptr);
SIM_KERNEL(cusparseXcoo2csr, kNotInitialized, nullptr);
SIM_KERNEL(cusparseXcsr2coo, kNotInitialized, nullptr);
SIM_KERNEL(cusparseXcoosortByRow, kNotInitialized, nullptr);
SIM_KERNEL(cusparseXcsrsort, kNotInitialized, nullptr);
SIM_KERNEL(cusparseCreateIdentityPermutation, kNotInitialized, nullptr);
