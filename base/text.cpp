// UTF-8 decoding, escaping and layout.
#include "base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/ci_commands.h"
#include "base/secrets.h"

namespace gpumemtrace {
namespace {

struct Character {
  char32_t code;
  size_t size_bytes;
  bool valid;
};

Character decode(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const Character invalid{lead, 1, false};
  if (lead < 0x80) return {lead, 1, true};
  const size_t size = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || text.size() < size) return invalid;
  char32_t code = lead & (0x7FU >> size);
  for (const char next : text.substr(1, size - 1)) {
    if ((next & 0xC0) != 0x80) return invalid;
    code = code << 6 | (next & 0x3F);
  }
  const bool overlong = code < (size == 4 ? 0x10000 : size == 3 ? 0x800 : 0x80);
  if (overlong || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) return invalid;
  return {code, size, true};
}

bool is_control(char32_t code) {
  return code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069) || code == 0xFFFE || code == 0xFFFF;
}

// wcwidth() would depend on the host's locale.
size_t width_of(char32_t code) {
  if (code >= 0x300 && code < 0x370) return 0;
  const bool wide = (code >= 0x1100 && code < 0x1160) || (code >= 0x2E80 && code < 0xD7A4) ||
                    (code >= 0xF900 && code < 0xFB00) || (code >= 0xFF01 && code < 0xFF61) ||
                    (code >= 0x1F300 && code < 0x40000);
  return wide ? 2 : 1;
}

// The length in bytes of the longest start of the text that fits.
size_t bytes_within(std::string_view text, size_t columns) {
  size_t end = 0;
  for (size_t used = 0; end < text.size();) {
    const Character next = decode(text.substr(end));
    used += width_of(next.code);
    if (used > columns) break;
    end += next.size_bytes;
  }
  return end;
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  return fmt::format("{}", fmt::join(parts, separator));
}

std::string count_of(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string shell_quoted(std::string_view word) {
  if (!word.empty() && word.find_first_of(" \t\n'\"\\$`!*?[]{}()<>|&;#~") == std::string::npos) {
    return std::string(word);
  }
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

std::string legible(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const auto [code, size_bytes, valid] = decode(text);
    if (valid && !is_control(code)) {
      safe += text.substr(0, size_bytes);
    } else if (size_bytes == 1) {
      safe += fmt::format("\\x{:02x}", static_cast<uint32_t>(code));
    } else {
      safe += fmt::format("\\u{:04x}", static_cast<uint32_t>(code));
    }
    text.remove_prefix(size_bytes);
  }
  return without_inner_commands(std::move(safe), "\\x5b");
}

std::string printable(std::string_view text) {
  return without_leading_command(legible(text), "\\x3a");
}

std::string message_line(std::string_view text) {
  return "gpumemtrace: " + legible(masked_name(text)) + '\n';
}

size_t width_of(std::string_view text) {
  size_t width = 0;
  while (!text.empty()) {
    const Character next = decode(text);
    width += width_of(next.code);
    text.remove_prefix(next.size_bytes);
  }
  return width;
}

std::string fit(std::string_view text, size_t columns) {
  const size_t width = width_of(text);
  if (width <= columns) return std::string(text);
  if (columns < 8) return std::string(text.substr(0, bytes_within(text, columns)));
  const size_t head = (columns - 3) / 2;
  const size_t tail = columns - 3 - head;
  std::string_view end = text.substr(bytes_within(text, width - tail));
  if (width_of(end) > tail) end.remove_prefix(decode(end).size_bytes);
  return fmt::format("{}...{}", text.substr(0, bytes_within(text, head)), end);
}

std::string wrap(std::string_view text, std::string_view indent) {
  std::string lines;
  std::string escaped;
  while (!text.empty()) {
    if (starts_with_command(text)) text = escaped = printable(text);
    if (!lines.empty()) lines += indent;
    size_t end = bytes_within(text, terminal_columns - (lines.empty() ? 0 : indent.size()));
    const size_t space = text.rfind(' ', end);
    if (end < text.size() && space != std::string::npos && space > indent.size()) end = space;
    (lines += text.substr(0, end)) += '\n';
    text = trim(text.substr(end));
  }
  return lines;
}

std::string columns(const std::vector<std::vector<std::string>>& rows) {
  constexpr size_t gap = 2;
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t at = 0; at < row.size(); ++at) {
      widths[at] = std::max(widths[at], width_of(printable(row[at])) + (at > 0 ? gap : 0));
    }
  }
  if (widths.empty()) return {};
  const size_t others = std::accumulate(widths.begin() + 1, widths.end(), size_t{0});
  widths[0] = std::min(widths[0], terminal_columns - std::min(others, terminal_columns - 12));
  std::string lines;
  for (const auto& row : rows) {
    std::string line;
    for (size_t at = 0; at < row.size(); ++at) {
      const std::string cell = fit(printable(row[at]), widths[at]);
      const std::string padding(widths[at] - width_of(cell), ' ');
      line += at == 0 ? cell + padding : padding + cell;
    }
    (lines += line.substr(0, line.find_last_not_of(' ') + 1)) += '\n';
  }
  return lines;
}

std::vector<std::string> split_at_nul(const std::string& text) {
  std::vector<std::string> pieces;
  for (size_t at = 0; at < text.size(); at += pieces.back().size() + 1)
    pieces.emplace_back(&text[at]);
  return pieces;
}

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string without_numbers(std::string_view name) {
  std::string folded;
  bool in_number = false;
  for (const char letter : name) {
    const bool is_digit = letter >= '0' && letter <= '9';
    if (!is_digit || !in_number) folded += is_digit ? '#' : letter;
    in_number = is_digit;
  }
  return folded;
}

std::string to_utf8(const wchar_t* text, size_t most_bytes) {
  std::string bytes;
  for (; text != nullptr && *text != 0 && bytes.size() < most_bytes; ++text) {
    auto code = std::bit_cast<uint32_t>(*text);
    if (code > 0x10FFFF) code = 0xFFFD;
    const unsigned tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    bytes += static_cast<char>((tail == 0 ? 0 : 0xFF80U >> tail) | code >> 6 * tail);
    for (unsigned left = tail; left-- > 0;)
      bytes += static_cast<char>(0x80 | (code >> 6 * left & 0x3F));
  }
  return bytes;
}

}  // namespace gpumemtrace
