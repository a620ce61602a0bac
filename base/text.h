// Makes users' text safe to print in a terminal, and lays it out in columns.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace gpumemtrace {

inline constexpr size_t terminal_columns = 100;

std::string_view trim(std::string_view text);
std::string_view without_byte_order_mark(std::string_view text);
std::string lower_case(std::string_view text);
std::string join(const std::vector<std::string>& parts, std::string_view separator);
std::string count_of(uint64_t count, std::string_view noun);  // "1 block", "2 blocks"
std::string shell_quoted(std::string_view word);

// Spells out control characters, direction overrides and invalid UTF-8, as in \x1b, and whatever a
// CI service would take for a command (base/ci_commands.h). The result may start a line.
std::string printable(std::string_view text);

// The same for a text that never starts a line, such as a quoted label. It keeps a leading "::".
std::string legible(std::string_view text);

// "gpumemtrace: TEXT", masked and made printable, with its newline.
std::string message_line(std::string_view text);

// The text that these are given must have been through printable().
size_t width_of(std::string_view text);
std::string fit(std::string_view text, size_t columns);  // Cuts the middle out if need be.
std::string wrap(std::string_view text, std::string_view indent);

// The first column is left-aligned and gives way when the line is too long; the rest are
// right-aligned. Cells are made printable.
std::string columns(const std::vector<std::vector<std::string>>& rows);

std::string_view file_name(std::string_view path);

// Replaces each run of digits with '#'.
std::string without_numbers(std::string_view name);

// Converts at most `most_bytes` bytes' worth of UTF-32 text. A null pointer gives "".
std::string to_utf8(const wchar_t* text, size_t most_bytes);

// The pieces of a text in which a NUL ends each piece.
std::vector<std::string> split_at_nul(const std::string& text);

}  // namespace gpumemtrace
