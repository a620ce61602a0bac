// cuDNN's handles and tensors, and the operations that ask for no workspace here: batch
// normalization, sampling on a grid and the CTC loss.
#include "libraries/cudnn.h"

#include <algorithm>

using namespace sim;
using namespace sim::cudnn;

namespace {

int no_bytes(size_t* size_bytes) { return answer<size_t>(size_bytes, 0, kBadParameter); }

}  // namespace

extern "C" {

int cudnnSetTensorNdDescriptor(Tensor* tensor, int type, int rank, const int* sizes,
                               const int* strides) {
  if (tensor == nullptr || rank < 0 || sizes == nullptr || strides == nullptr) return kBadParameter;
  *tensor = {type, {sizes, sizes + rank}, {strides, strides + rank}};
  return kSuccess;
}

int cudnnGetTensorNdDescriptor(const Tensor* tensor, int capacity, int* type, int* rank, int* sizes,
                               int* strides) {
  if (tensor == nullptr || capacity < 0) return kBadParameter;
  const size_t count = std::min<size_t>(capacity, tensor->sizes.size());
  if (type != nullptr) *type = tensor->type;
  if (sizes != nullptr) std::copy_n(tensor->sizes.begin(), count, sizes);
  if (strides != nullptr) std::copy_n(tensor->strides.begin(), count, strides);
  return answer(rank, static_cast<int>(tensor->sizes.size()), kBadParameter);
}

int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    StreamHandle*, int /*mode*/, int /*operations*/, Descriptor* /*x*/, Descriptor* /*z*/,
    Descriptor* /*y*/, Descriptor* /*scale*/, Descriptor* /*activation*/, size_t* size_bytes) {
  return no_bytes(size_bytes);
}

int cudnnGetBatchNormalizationBackwardExWorkspaceSize(
    StreamHandle*, int /*mode*/, int /*operations*/, Descriptor* /*x*/, Descriptor* /*y*/,
    Descriptor* /*dy*/, Descriptor* /*dz*/, Descriptor* /*dx*/, Descriptor* /*scale*/,
    Descriptor* /*activation*/, size_t* size_bytes) {
  return no_bytes(size_bytes);
}

int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(StreamHandle*, int /*mode*/,
                                                         int /*operations*/,
                                                         Descriptor* /*activation*/,
                                                         Descriptor* /*x*/, size_t* size_bytes) {
  return no_bytes(size_bytes);
}

int cudnnGetCTCLossWorkspaceSize(StreamHandle*, Tensor* /*probabilities*/, Tensor* /*gradients*/,
                                 int* /*labels*/, int* /*label_lengths*/, int* /*input_lengths*/,
                                 int /*algorithm*/, Descriptor* /*loss*/, size_t* size_bytes) {
  return no_bytes(size_bytes);
}

int cudnnGetCTCLossWorkspaceSize_v8(StreamHandle*, int /*algorithm*/, Descriptor* /*loss*/,
                                    Tensor* /*probabilities*/, Tensor* /*gradients*/,
                                    size_t* size_bytes) {
  return no_bytes(size_bytes);
}

int cudnnDropoutGetStatesSize(StreamHandle*, size_t* size_bytes) { return no_bytes(size_bytes); }

}  // extern "C"

SIM_STREAM_HANDLE(cudnn, kBadParameter, kNotInitialized);

SIM_CUDNN_DESCRIPTOR(Tensor, Tensor);
SIM_CUDNN_DESCRIPTOR(CTCLoss, Descriptor);
SIM_CUDNN_DESCRIPTOR(Dropout, Descriptor);
SIM_CUDNN_DESCRIPTOR(SpatialTransformer, Descriptor);

SIM_ACCEPT(cudnnSetCTCLossDescriptor, kBadParameter);
SIM_ACCEPT(cudnnSetCTCLossDescriptorEx, kBadParameter);
SIM_ACCEPT(cudnnSetCTCLossDescriptor_v8, kBadParameter);
SIM_ACCEPT(cudnnSetCTCLossDescriptor_v9, kBadParameter);
SIM_ACCEPT(cudnnSetDropoutDescriptor, kBadParameter);
SIM_ACCEPT(cudnnRestoreDropoutDescriptor, kBadParameter);
SIM_ACCEPT(cudnnSetSpatialTransformerNdDescriptor, kBadParameter);

SIM_KERNEL(cudnnBatchNormalizationForwardInference, kBadParameter, nullptr);
SIM_KERNEL(cudnnBatchNormalizationForwardTrainingEx, kBadParameter, nullptr);
SIM_KERNEL(cudnnBatchNormalizationBackwardEx, kBadParameter, nullptr);
SIM_KERNEL(cudnnCTCLoss, kBadParameter, nullptr);
SIM_KERNEL(cudnnCTCLoss_v8, kBadParameter, nullptr);
SIM_KERNEL(cudnnSpatialTfGridGeneratorForward, kBadParameter, nullptr);
SIM_KERNEL(cudnnSpatialTfGridGeneratorBackward, kBadParameter, nullptr);
SIM_KERNEL(cudnnSpatialTfSamplerForward, kBadParameter, nullptr);
SIM_KERNEL(cudnnSpatialTfSamplerBackward, kBadParameter, nullptr);
