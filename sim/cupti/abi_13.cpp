// What is particular to libcupti.so.13.
#include <cupti_callbacks.h>

#include <cstdio>

#include "cupti/settings.h"

const uint32_t sim::cupti::kOwnVersion = 130000;

CUptiResult cuptiSubscribe_v2(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback,
                              void* data, CUpti_SubscriberParams* parameters) {
  const CUptiResult result = cuptiSubscribe(handle, callback, data);
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED && parameters != nullptr &&
      parameters->oldSubscriberName != nullptr) {
    std::snprintf(parameters->oldSubscriberName, parameters->oldSubscriberSize, "another tool");
  }
  return result;
}
