// Opens a report or a state file.
#include <fmt/format.h>

#include "report/build.h"
#include "report/files.h"
#include "report/json.h"
#include "report/text.h"

namespace gpumemtrace::report {

Report load_report(const std::string& path) {
  constexpr size_t most_bytes = size_t{1} << 30;
  const std::string content = read_file(path, most_bytes);
  try {
    if (trim(content).empty()) throw Error("the file is empty");
    if (!ledger::looks_like_state(content) && !path.ends_with(".state")) return from_json(content);
    // A file is read again, since its writer may still be running.
    return build_report(is_stream(path) ? ledger::parse_state(content) : ledger::read_state(path));
  } catch (const std::runtime_error& error) {
    throw Error(fmt::format("{}: {}", path, error.what()));
  }
}

}  // namespace gpumemtrace::report
