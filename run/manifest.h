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
  bool is_guest = false;  // It came from another user, so `run` writes no file on its word.
};

// Does nothing outside `run`, and never throws an Error.
void add_to_manifest(const ManifestEntry& entry);

// The scratch folder of the `run` above this process, or "".
std::string manifest_folder();

// The side of `run`. It keeps the file open, so that the manifest still works after the program has
// cleaned the folder for temporary files.
class Manifest {
 public:
  // Makes the file, and names it in this process's environment.
  explicit Manifest(const std::string& folder);

  // One entry for each process, in the order that they started. Other users' come last.
  std::vector<ManifestEntry> entries();

 private:
  Descriptor file_;
  GuestDoor door_;
  std::string from_guests_;
};

}  // namespace gpumemtrace::run
