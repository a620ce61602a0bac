// cuDNN's graph API and batch normalization. One engine suits every graph. It needs no workspace
// and computes nothing.
#include <cstdint>
#include <string>

#include "common/refusal.h"
#include "libraries/stand_in.h"

using namespace sim;

namespace {

constexpr int kNotInitialized = 1001;
constexpr int kBadParameter = 2000;
constexpr int kNotSupported = 3000;

// From cudnnBackendAttributeName_t.
enum Attribute {
  kHeuristicResults = 202,
  kConfigEngine = 300,
  kConfigKnobChoices = 302,
  kConfigWorkspaceBytes = 303,
  kConfigSharedBytes = 304,
  kPlanWorkspaceBytes = 402,
  kGraphEngineCount = 802,
  kEngineIndex = 1301,
  kEngineKnobs = 1302,
  kEngineNumericalNotes = 1303,
  kEngineBehaviorNotes = 1305,
};

struct Handle {
  cudaStream_t stream = nullptr;
};

int no_bytes(size_t* size_bytes) { return answer<size_t>(size_bytes, 0, kBadParameter); }

}  // namespace

extern "C" {

int cudnnCreate(Handle** handle) {
  if (handle == nullptr) return kBadParameter;
  if (cudaFree(nullptr) != cudaSuccess) return kNotInitialized;
  return answer(handle, new Handle, kBadParameter);
}

int cudnnDestroy(Handle* handle) { return destroy(handle); }

int cudnnSetStream(Handle* handle, cudaStream_t stream) {
  return handle == nullptr ? kBadParameter : answer(&handle->stream, stream, kBadParameter);
}

int cudnnGetStream(Handle* handle, cudaStream_t* stream) {
  return handle == nullptr ? kBadParameter : answer(stream, handle->stream, kBadParameter);
}

int cudnnCreateTensorDescriptor(Descriptor** result) {
  return create_descriptor(result, kBadParameter);
}
int cudnnDestroyTensorDescriptor(Descriptor* descriptor) { return destroy(descriptor); }
int cudnnBackendCreateDescriptor(int /*type*/, Descriptor** result) {
  return create_descriptor(result, kBadParameter);
}
int cudnnBackendDestroyDescriptor(Descriptor* descriptor) { return destroy(descriptor); }

int cudnnBackendGetAttribute(const Descriptor* descriptor, int attribute, int /*type*/,
                             int64_t capacity, int64_t* count, void* values) {
  if (descriptor == nullptr) return kBadParameter;
  const auto give = [&](auto value) {
    if (capacity > 0 && values != nullptr) *static_cast<decltype(value)*>(values) = value;
  };
  int64_t available = 1;
  switch (attribute) {
    case kHeuristicResults:
    case kConfigEngine: break;  // the caller's own descriptor now stands for the one engine
    case kGraphEngineCount: give(int64_t{1}); break;
    case kEngineIndex:
    case kConfigWorkspaceBytes:
    case kPlanWorkspaceBytes: give(int64_t{0}); break;
    case kConfigSharedBytes: give(int32_t{0}); break;
    case kConfigKnobChoices:
    case kEngineKnobs:
    case kEngineNumericalNotes:
    case kEngineBehaviorNotes: available = 0; break;
    default:
      return refuse(("cudnnBackendGetAttribute of attribute " + std::to_string(attribute)).c_str(),
                    kNotSupported);
  }
  if (count != nullptr) *count = available;
  return kSuccess;
}

int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    Handle*, int /*mode*/, int /*operations*/, Descriptor* /*x*/, Descriptor* /*z*/,
    Descriptor* /*y*/, Descriptor* /*scale*/, Descriptor* /*activation*/, size_t* size_bytes) {
  return no_bytes(size_bytes);
}

int cudnnGetBatchNormalizationBackwardExWorkspaceSize(Handle*, int /*mode*/, int /*operations*/,
                                                      Descriptor* /*x*/, Descriptor* /*y*/,
                                                      Descriptor* /*dy*/, Descriptor* /*dz*/,
                                                      Descriptor* /*dx*/, Descriptor* /*scale*/,
                                                      Descriptor* /*activation*/,
                                                      size_t* size_bytes) {
  return no_bytes(size_bytes);
}

int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(Handle*, int /*mode*/, int /*operations*/,
                                                         Descriptor* /*activation*/,
                                                         Descriptor* /*x*/, size_t* size_bytes) {
  return no_bytes(size_bytes);
}

}  // extern "C"

SIM_ACCEPT(cudnnSetTensorNdDescriptor, kBadParameter);
SIM_ACCEPT(cudnnBackendSetAttribute, kBadParameter);
SIM_ACCEPT(cudnnBackendFinalize, kBadParameter);
SIM_ACCEPT(cudnnBackendExecute, kBadParameter);
SIM_ACCEPT(cudnnBatchNormalizationForwardInference, kBadParameter);
SIM_ACCEPT(cudnnBatchNormalizationForwardTrainingEx, kBadParameter);
SIM_ACCEPT(cudnnBatchNormalizationBackwardEx, kBadParameter);
