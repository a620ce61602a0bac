// The services trim Unicode's white space, and their comparisons may pass over invisible
// characters. Only ASCII is therefore trusted to keep two signs apart.
#include "base/ci_commands.h"

#include <algorithm>

namespace gpumemtrace {
namespace {

bool is_beyond_ascii(char letter) { return static_cast<unsigned char>(letter) >= 0x80; }

}  // namespace

bool starts_with_command(std::string_view line) {
  const auto* first =
      std::ranges::find_if_not(line, [](char it) { return it == ' ' || is_beyond_ascii(it); });
  if (first == line.end() || *first != ':') return false;
  const auto* second = std::find_if_not(first + 1, line.end(), is_beyond_ascii);
  return second != line.end() && *second == ':';
}

std::string without_leading_command(std::string line, std::string_view escaped_colon) {
  if (starts_with_command(line)) line.replace(line.find(':'), 1, escaped_colon);
  return line;
}

std::string without_inner_commands(std::string text, std::string_view escaped_bracket) {
  if (text.find('#') == text.npos) return text;
  std::string safe;
  size_t hashes = 0;  // How many stand before the letters that were read last.
  for (const char letter : text) {
    safe += letter == '[' && hashes >= 2 ? escaped_bracket : std::string_view(&letter, 1);
    const bool is_of_word = (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
    if (letter == '#') {
      ++hashes;
    } else if (!is_beyond_ascii(letter) && (!is_of_word || hashes < 2)) {
      hashes = 0;
    }
  }
  return safe;
}

}  // namespace gpumemtrace
