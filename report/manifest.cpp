// Each entry is four NUL-terminated fields, appended in one write.
#include "report/manifest.h"

#include <fmt/format.h>

#include <algorithm>

#include "report/destination.h"
#include "report/files.h"
#include "report/settings.h"

namespace gpumemtrace::report {

void add_to_manifest(const ManifestEntry& entry) {
  const char* manifest = std::getenv(manifest_variable);
  if (manifest == nullptr) return;
  try {
    append_file(manifest, fmt::format("{1}{0}{2}{0}{3}{0}{4:d}{0}", '\0', entry.pid,
                                      entry.state_path, entry.report_path, entry.finished));
  } catch (const Error&) {
    return;  // `run` has ended, or is on another machine.
  }
}

void finish_manifest(const Report& report, const std::string& state_path,
                     const std::string& report_path) {
  const char* manifest = std::getenv(manifest_variable);
  if (manifest == nullptr) return;
  try {
    const std::string path =
        report_path.empty() ? publish(report, manifest + std::string(".json")) : report_path;
    add_to_manifest({report.process.pid, state_path, path, true});
  } catch (const Error&) {
    return;  // `run` will say that this process left no report.
  }
}

std::vector<ManifestEntry> read_manifest(const std::string& path) {
  const std::string content = read_file(path, size_t{1} << 30);
  std::vector<std::string> fields;
  for (size_t at = 0; at < content.size(); at += fields.back().size() + 1)
    fields.emplace_back(&content[at]);
  std::vector<ManifestEntry> entries;
  for (size_t at = 0; at + 4 <= fields.size(); at += 4) {
    const ManifestEntry entry{std::atoll(fields[at].c_str()), fields[at + 1], fields[at + 2],
                              fields[at + 3] == "1"};
    const auto started =
        std::find_if(entries.rbegin(), entries.rend(), [&](const ManifestEntry& earlier) {
          return entry.finished && !earlier.finished && earlier.pid == entry.pid &&
                 earlier.state_path == entry.state_path;
        });
    if (started == entries.rend()) {
      entries.push_back(entry);
    } else {
      *started = entry;
    }
  }
  return entries;
}

}  // namespace gpumemtrace::report
