// Pushes and pops NCCL's ranges through NVTX's own headers.
#include "libraries/nccl_ranges.h"

#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>

#include <iterator>

namespace sim::nccl {
namespace {

nvtxDomainHandle_t domain() {
  static const nvtxDomainHandle_t handle = nvtxDomainCreateA("NCCL");
  return handle;
}

uint64_t register_schema() {
  const nvtxPayloadSchemaEntry_t entries[]{{0, NVTX_PAYLOAD_ENTRY_TYPE_INT, "rank"},
                                           {0, NVTX_PAYLOAD_ENTRY_TYPE_INT, "size"}};
  const nvtxPayloadSchemaAttr_t schema{.fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE |
                                                    NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES |
                                                    NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES |
                                                    NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID,
                                       .type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC,
                                       .entries = entries,
                                       .numEntries = std::size(entries),
                                       .schemaId = NVTX_PAYLOAD_SCHEMA_ID_STATIC_START};
  return nvtxPayloadSchemaRegister(domain(), &schema);
}

}  // namespace

CallRange::CallRange(const char* function) {
  nvtxEventAttributes_t attributes{.version = NVTX_VERSION, .size = sizeof attributes};
  attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  attributes.message.registered = nvtxDomainRegisterStringA(domain(), function);
  nvtxDomainRangePushEx(domain(), &attributes);
}

CallRange::~CallRange() {
  if (payload_.size == 0) {
    nvtxDomainRangePop(domain());
    return;
  }
  static const uint64_t schema_id = register_schema();
  const nvtxPayloadData_t payload{schema_id, sizeof payload_, &payload_};
  nvtxRangePopPayload(domain(), &payload, 1);
}

}  // namespace sim::nccl
