// Opens a report, a merged report or a state file.
#include <fmt/format.h>

#include "base/files.h"
#include "base/text.h"
#include "report/from_state/build.h"
#include "report/json/json.h"

namespace gpumemtrace::report {

Document load_document(const std::string& path) {
  constexpr size_t most_state_bytes = size_t{1} << 30;
  const bool named_as_state = path.ends_with(".state");
  const std::string content = read_file(path, named_as_state ? most_state_bytes : most_json_bytes);
  try {
    if (trim(without_byte_order_mark(content)).empty()) throw Error("the file is empty");
    if (!ledger::looks_like_state(content) && !named_as_state) return from_json(content);
    // A file is read again, since its writer may still be running.
    return build_report(is_stream(path) ? ledger::parse_state(content) : ledger::read_state(path));
  } catch (const std::runtime_error& error) {
    throw Error(fmt::format("{}: {}", path, error.what()));
  }
}

Report load_report(const std::string& path) {
  Document document = load_document(path);
  if (Report* report = std::get_if<Report>(&document)) return std::move(*report);
  throw Error(path + ": this is a merged report, and that of one process is needed");
}

}  // namespace gpumemtrace::report
