// Writes records into the client's buffers, and returns those late and shuffled. Some may be lost.
#pragma once

#include "cupti/record.h"

namespace sim::cupti {

/// The last client to call this gets every buffer, even one that another client supplied.
void set_buffer_callbacks(CUpti_BuffersCallbackRequestFunc request,
                          CUpti_BuffersCallbackCompleteFunc complete);

void add_record(const Notice& notice);

/// Returns once the worker thread has delivered every record added so far.
CUptiResult flush_buffers();

/// The longest that the worker sits on a full buffer. 0 restores the default.
void set_delivery_delay(uint32_t delay_ms);

/// How many records were dropped since the last call.
size_t take_dropped_count();

}  // namespace sim::cupti
