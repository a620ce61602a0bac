// Activity records, in the layout of the CUPTI version that is simulated.
#pragma once

#include <cupti_activity.h>

#include "common/tool_link.h"

namespace sim::cupti {

CUpti_ActivityKind kind_of(const Notice& notice);

/// 0 for a kind that is not simulated.
size_t record_bytes(CUpti_ActivityKind kind);

/// Writes record_bytes(kind_of(notice)) bytes.
void write_record(const Notice& notice, uint8_t* to);

}  // namespace sim::cupti
