// Compares each module's file inside and outside the process's mount namespace.
#include "report/symbols/process_root.h"

#include <fmt/format.h>

#include <filesystem>

namespace gpumemtrace::report {

void find_modules_under_root(ledger::StateImage& image, int pid) {
  image.program_link = fmt::format("/proc/{}/exe", pid);
  for (ledger::ModuleRow& module : image.modules) {
    const std::string path = image.text(module.path);
    const std::string inside = fmt::format("/proc/{}/root{}", pid, path);
    std::error_code error;
    if (path.starts_with('/') && std::filesystem::exists(inside, error) &&
        !std::filesystem::equivalent(inside, path, error))
      module.path = image.add_text(inside);
  }
}

std::string root_in(std::string_view path) {
  constexpr std::string_view start = "/proc/";
  constexpr std::string_view end = "/root/";
  const size_t after_pid = path.find('/', start.size());
  if (!path.starts_with(start) || after_pid == path.npos ||
      !path.substr(after_pid).starts_with(end))
    return {};
  return std::string(path.substr(0, after_pid + end.size() - 1));
}

}  // namespace gpumemtrace::report
