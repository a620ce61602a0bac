// Writes a report whole if it fits, and otherwise with less and less detail until it does.
#include "report/json/writer.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/ci_commands.h"
#include "report/json/bounds.h"
#include "report/json/tape.h"

namespace gpumemtrace::report {
namespace {

template <class T>
std::string bounded_json(const T& value) {
  if (auto text = Writer().document(value, most_written_bytes)) return std::move(*text);
  for (size_t room_bytes = most_written_bytes * 3 / 4; room_bytes >= 1 << 20; room_bytes /= 4) {
    if (auto text = Writer().document(bounded(value, room_bytes), most_written_bytes))
      return std::move(*text);
  }
  std::string text = Writer().document(bounded(value, 0), SIZE_MAX).value_or("");
  try {
    const Tape within_limits(text);
  } catch (const Error& error) {
    throw Error(std::string("even with no detail, the report could not be read again: ") +
                error.what());
  }
  return text;
}

}  // namespace

std::string json_string(std::string_view text) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  constexpr auto replace = nlohmann::json::error_handler_t::replace;
  return without_inner_commands(std::all_of(text.begin(), text.end(), is_plain)
                                    ? '"' + std::string(text) + '"'
                                    : nlohmann::json(text).dump(-1, ' ', true, replace),
                                "\\u005b");
}

std::string to_json(const Report& report) { return bounded_json(report); }
std::string to_json(const Job& job) { return bounded_json(job); }
std::string to_json(const Diff& diff) { return Writer().document(diff, SIZE_MAX).value_or(""); }

}  // namespace gpumemtrace::report
