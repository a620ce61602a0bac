// The manifest is a file in which the processes under `gpumemtrace run` tell it where their state
// files and reports are.
#pragma once

#include <string>
#include <vector>

#include "base/descriptor.h"
#include "report/report.h"
#include "run/guest_door.h"

namespace gpumemtrace::run {

struct ManifestEntry {
  int64_t pid;
  std::string state_path;  // Empty if there is none.
  // Where the report is meant to go. Once `finished`, where it is, or "" if it was lost.
  std::string report_path;
  bool finished;
  bool is_summary_left = false;  // The process has left its summary for `run` to print.
  // The entry came from another user, so `run` writes to no path that it names.
  bool is_guest = false;
  std::string summary;  // Where that is to go, while the entry is not `finished`.
};

// Returns whether the entry reached the file. It does nothing outside `run`, and throws no Error.
bool add_to_manifest(const ManifestEntry& entry);

// Whether the `run` above this process prints one summary for all its ranks.
inline constexpr const char* summary_by_run_variable = "GPUMEMTRACE_MANIFEST_SUMMARY";

bool is_child_of_run();

// The scratch folder of the `run` above this process, or "".
std::string manifest_folder();

// The manifest as `run` holds it. It keeps the file open, so that the manifest still works after
// the program has cleaned the folder for temporary files.
class Manifest {
 public:
  // Makes the file, and names it in this process's environment.
  explicit Manifest(const std::string& folder);

  // Gives these entries to the `run` above this one, if there is one. Nothing can be added
  // afterwards.
  void pass_on(const std::vector<ManifestEntry>& entries) const;

  // One entry for each process, in the order that they started. Other users' come last.
  std::vector<ManifestEntry> entries();

 private:
  std::vector<std::pair<const char*, std::optional<std::string>>> outer_variables_;
  Descriptor file_;
  GuestDoor door_;
  std::string from_guests_;
};

}  // namespace gpumemtrace::run
