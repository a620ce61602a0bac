// Looks through folders for state files that no process has locked.
#include "cli/leftovers.h"

#include <fmt/format.h>

#include <filesystem>
#include <set>

#include "base/files.h"
#include "cli/output.h"
#include "ledger/state/image.h"

namespace gpumemtrace::cli {
namespace {

namespace fs = std::filesystem;

std::set<fs::path> leftovers_in(const fs::path& folder) {
  std::set<fs::path> found;
  std::error_code error;
  for (fs::directory_iterator at(folder.empty() ? "." : folder, error);
       !error && at != fs::directory_iterator(); at.increment(error)) {
    const fs::path path = folder / at->path().filename();
    if (path.extension() == ".state" && file_starts_with(path, ledger::state_magic) &&
        !is_being_written(path)) {
      found.insert(path);
    }
  }
  return found;
}

}  // namespace

void point_to_leftover_states(const std::vector<std::string>& paths) {
  constexpr size_t most_named = 4;
  std::set<fs::path> given;
  std::set<fs::path> folders;
  for (const std::string& path : paths) {
    folders.insert(given.insert(fs::path(path).lexically_normal()).first->parent_path());
  }
  for (const fs::path& folder : folders) {
    std::vector<std::string> names;
    for (const fs::path& path : leftovers_in(folder)) {
      if (!given.contains(path)) names.push_back(shell_quoted(path.string()));
    }
    if (names.empty()) continue;
    const size_t count = names.size();
    names.resize(std::min(count, most_named));
    if (count > most_named) names.push_back(fmt::format("and {} more", count - most_named));
    say(fmt::format(
        "{} left by {} that ended with no report: {}. Read {} with: gpumemtrace report {}",
        count_of(count, "state file") + (count == 1 ? " was" : " were"),
        count == 1 ? "a process" : "processes", join(names, ", "), count == 1 ? "it" : "one",
        names.front()));
  }
}

}  // namespace gpumemtrace::cli
