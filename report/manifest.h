// How the processes under `gpumemtrace run` tell it where their files are.
#pragma once

#include <string>
#include <vector>

#include "report/report.h"

namespace gpumemtrace::report {

struct ManifestEntry {
  int64_t pid;
  std::string state_path;  // Empty if there is none.
  std::string report_path;
  bool finished;  // The report is at report_path. Until then, that is where it is meant to go.
};

// Both do nothing outside `run`, and never throw an Error.
void add_to_manifest(const ManifestEntry& entry);
// With no `report_path`, a copy of the report is left beside the manifest for the gate.
void finish_manifest(const Report& report, const std::string& state_path,
                     const std::string& report_path);

// One entry for each process, in the order that they started.
std::vector<ManifestEntry> read_manifest(const std::string& path);

}  // namespace gpumemtrace::report
