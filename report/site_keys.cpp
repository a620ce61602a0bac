// Builds the keys. A NUL parts their fields, since no name holds one.
#include "report/site_keys.h"

#include <algorithm>

#include "ledger/catalog.h"
#include "ledger/owner.h"
#include "report/describe.h"
#include "report/user_code.h"

namespace gpumemtrace::report {

std::string frame_key(const Frame& frame) {
  const std::string& name = frame.signature.empty() ? frame.function : frame.signature;
  // Without a line, only the address tells two calls in one function apart.
  return name + '\0' + frame.file + '\0' + frame.module + '\0' +
         std::to_string(frame.line != 0 ? frame.line : frame.offset) + '\0';
}

std::string line_key(const Origin& origin) {
  std::string key = origin.kind + '\0' + origin.api + '\0' + origin.name + '\0' +
                    ledger::without_numbers(region_label(origin.domain, origin.region)) + '\0';
  for (const auto& frame : origin.stack) key += frame_key(*frame);
  return key;
}

std::string function_key(const Origin& origin) {
  std::string key = origin.kind + '\0' + origin.api + '\0' + origin.owner + '\0';
  if (origin.kind == "static") key += origin.name;
  const Frame* first = first_user_frame(origin.stack);
  // An interpreter's and the C library's own frames differ from one machine to the next.
  const bool has_python = std::ranges::any_of(origin.stack, [](auto& it) { return it->python; });
  bool reached = false;
  for (const auto& frame : origin.stack) {
    reached = reached || frame.get() == first;
    if (!reached || frame->function.empty() || ledger::is_plumbing(frame->module)) continue;
    if (has_python && !frame->python && frame.get() != first) continue;
    key += frame->function + '\0';
    if (frame->python) (key += ledger::file_name(frame->file)) += '\0';
    if (!frame->python && frame->function == "main") break;
  }
  return key;
}

}  // namespace gpumemtrace::report
