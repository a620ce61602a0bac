// What the environment says about this process, and where its files are to go.
#pragma once

#include <string>

#include "report/report.h"
#include "run/settings.h"

namespace gpumemtrace::preload {

struct Setup {
  run::Settings settings;
  report::Process process;
  std::string report_path;
  std::string recording_path;  // Empty if there is to be none.
  std::string summary;         // "stderr", "off" or a path.

  static Setup read();
};

// Notes when the process started, and where. A forked child starts anew with its first event.
void note_process_start();

}  // namespace gpumemtrace::preload
