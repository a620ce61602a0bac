// Tries the .build-id layout first, and only then looks at every file.
#include "cli/debug_folders.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "cli/progress.h"
#include "report/symbols/elf_file.h"
#include "report/symbols/symbols.h"

namespace gpumemtrace::cli {

void DebugFolders::add(const std::string& folder) {
  if (access(folder.c_str(), R_OK) != 0)
    throw Error(fmt::format("--debug-dir {} cannot be read: {}", folder, std::strerror(errno)));
  folders_.push_back(folder);
}

std::optional<DebugFolders::File> DebugFolders::inspect(const std::string& path) {
  const report::ElfFile file(path);
  if (!file) return {};
  return File{path, file.build_id(), !file.section(".debug_info").empty(),
              !file.section(".symtab").empty()};
}

const std::vector<DebugFolders::File>& DebugFolders::all_files() {
  namespace fs = std::filesystem;
  if (all_files_) return *all_files_;
  std::vector<File>& files = all_files_.emplace();
  const auto note = [&](const std::string& path) {
    show_status("looking for debug files: " + path);
    if (auto file = inspect(path)) files.push_back(std::move(*file));
  };
  for (const std::string& folder : folders_) {
    note(folder);
    std::error_code error;
    for (fs::recursive_directory_iterator
             at(folder, fs::directory_options::skip_permission_denied, error),
         end;
         !error && at != end; at.increment(error))
      note(at->path());
  }
  std::ranges::sort(files, {}, &File::path);
  return files;
}

std::optional<std::string> DebugFolders::find(const std::string& build_id) {
  const std::optional<std::string> name = report::debug_file_name(build_id);
  if (!name) return {};
  for (const std::string& folder : folders_) {
    const std::optional<File> file = inspect(fmt::format("{}/.build-id/{}", folder, *name));
    if (file && file->build_id == build_id && file->has_lines) return file->path;
  }
  for (const auto has : {&File::has_lines, &File::has_symbols}) {
    for (const File& file : all_files()) {
      if (file.build_id == build_id && file.*has) return file.path;
    }
  }
  return {};
}

std::string DebugFolders::describe_missing(const std::string& module, const std::string& build_id) {
  if (build_id.empty()) {
    return module +
           " has no build id, so no debug file can be matched to it; link it with -Wl,--build-id";
  }
  std::string text = fmt::format("no debug file for {} (build id {}) was found in {}", module,
                                 build_id, join(folders_, " or "));
  const std::optional<std::string> name = report::debug_file_name(build_id);
  for (const File& file : all_files()) {
    const std::string_view own_name = file_name(file.path);
    if (file.build_id == build_id) return fmt::format("{}; {} is stripped too", text, file.path);
    if (own_name == module || own_name.starts_with(module + '.') ||
        (name && file.path.ends_with(*name))) {
      return fmt::format("{}; {} is of another build ({})", text, file.path,
                         file.build_id.empty() ? "it has no build id" : file.build_id);
    }
  }
  return text;
}

}  // namespace gpumemtrace::cli
