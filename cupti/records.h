// CUPTI's memory activity records, in one form for every CUDA version.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "ledger/state/kinds.h"

namespace gpumemtrace::cupti {

struct Record {
  enum class Type : uint8_t { allocation, release, pool, unknown };
  Type type;
  std::optional<ledger::Kind> kind;  // Empty for memory that is not this process's to count.
  uint32_t correlation = 0;
  uint32_t context = 0;
  int device = ledger::no_device;
  uint64_t address = 0;
  uint64_t size_bytes = 0;
  uint64_t timestamp = 0;  // On CUPTI's clock.
  uint64_t time_ns = 0;    // On the ledger's.
  uint64_t pool_address = 0;
  uint64_t pool_size_bytes = 0;
  std::string name;
};

// Takes a CUpti_Activity. Empty for a record that is known to be about something other than memory.
std::optional<Record> decode(const void* activity);

// One line, for the trace log.
std::string describe(const Record& record);

}  // namespace gpumemtrace::cupti
