// The names of ranges that are opened through NVTX's payload extension. A payload is a block of
// bytes, and a schema that was registered earlier says which of its entries is the message.
#pragma once

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>

#include <string>

namespace gpumemtrace::preload {

// Returns the schema's id. Schemas last for ever, and across fork().
uint64_t keep_schema(nvtxDomainHandle_t domain, const nvtxPayloadSchemaAttr_t& attributes);

// The message, or else the name of the first payload's schema, or else "(payload)".
std::string name_in_payloads(nvtxDomainHandle_t domain, const nvtxPayloadData_t* payloads,
                             size_t count);

}  // namespace gpumemtrace::preload
