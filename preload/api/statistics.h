// The figures that the API reads from the ledger.
#pragma once

#include <gpumemtrace/gpumemtrace.h>

#include <string>
#include <vector>

#include "preload/cuda/recorder.h"

namespace gpumemtrace::preload {

struct Statistics {
  gpumemtrace_stats device{};
  std::vector<gpumemtrace_pool> pools;
};

Statistics statistics_of(Session& session, int device);
std::string summary_of(Recorder& recorder, int device);

// The JSON report of the process so far.
std::string snapshot_of(Session& session);

}  // namespace gpumemtrace::preload
