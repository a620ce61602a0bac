// What the parts of the stand-in for cuDNN share.
#pragma once

#include <vector>

#include "libraries/stand_in.h"

namespace sim::cudnn {

constexpr int kNotInitialized = 1001;
constexpr int kBadParameter = 2000;
constexpr int kNotSupported = 3000;

struct Tensor {
  int type = 0;  // A cudnnDataType_t.
  std::vector<int> sizes;
  std::vector<int> strides;
};

}  // namespace sim::cudnn

#define SIM_CUDNN_DESCRIPTOR(name, Type) \
  SIM_OBJECT(cudnnCreate##name##Descriptor, cudnnDestroy##name##Descriptor, Type, kBadParameter)
