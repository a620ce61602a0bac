// Lays sections out.
#include "formats/sections.h"

#include <fmt/format.h>

#include <cctype>
#include <utility>

#include "base/text.h"
#include "report/summary/terminal_text.h"

namespace gpumemtrace::formats {
namespace {

using namespace report;

constexpr size_t most_rows = 40;

// The heading and the first rows, then how many are left out.
std::vector<std::vector<std::string>> shown_rows(const Section& section) {
  if (section.rows.size() <= most_rows + 2) return section.rows;
  std::vector rows(section.rows.begin(), section.rows.begin() + most_rows + 1);
  rows.push_back({fmt::format("... and {} more", section.rows.size() - rows.size())});
  return rows;
}

std::string markdown_row(const std::vector<std::string>& cells) {
  std::string line = "|";
  for (const std::string& cell : cells) line += ' ' + markdown_text(cell) + " |";
  return line + '\n';
}

}  // namespace

std::string markdown_text(std::string_view text) {
  std::string escaped;
  const std::string plain = printable(trim(text));
  const auto is_word = [&](size_t at) {
    return at < plain.size() && std::isalnum(static_cast<unsigned char>(plain[at])) != 0;
  };
  for (size_t at = 0; at < plain.size(); ++at) {
    const char letter = plain[at];
    // Inside a word an underscore means nothing, and most function names have one.
    if (letter == '_' && at > 0 && is_word(at - 1) && is_word(at + 1)) {
      escaped += letter;
      continue;
    }
    const bool starts_link =
        (letter == '/' && escaped.ends_with(':')) || (letter == '.' && escaped.ends_with("www"));
    const bool starts_block = escaped.empty() && (letter == '-' || letter == '+' || letter == '=');
    if (starts_link || starts_block ||
        std::string_view("\\`*_[]<>&|~$#@").find(letter) != text.npos) {
      escaped += fmt::format("&#{};", static_cast<int>(letter));
    } else {
      escaped += letter;
    }
  }
  return escaped;
}

std::string to_table(const Sections& sections, const TableOptions& options) {
  TerminalText out(options);
  for (const Section& section : sections) {
    if (&section != sections.data() && section.rows.empty()) out.gap();
    if (!section.title.empty()) out.line(section.title, TerminalText::Tone::heading);
    if (section.rows.size() == 1) continue;
    if (!section.rows.empty()) out.table(shown_rows(section));
    for (const std::string& note : section.notes) out.paragraph(note);
  }
  return out.take();
}

std::string to_markdown(const Sections& sections) {
  std::string text;
  for (const Section& section : sections) {
    if (section.rows.size() == 1) continue;
    if (!section.title.empty()) {
      text += (text.empty() ? "## " : "### ") + markdown_text(section.title) + "\n\n";
    }
    bool is_heading = true;
    for (const auto& row : shown_rows(section)) {
      text += markdown_row(row);
      if (!std::exchange(is_heading, false)) continue;
      text += "|---|";
      for (size_t column = 1; column < row.size(); ++column) text += "--:|";
      text += '\n';
    }
    if (!section.rows.empty()) text += '\n';
    for (const std::string& note : section.notes) text += markdown_text(note) + "\n\n";
  }
  return text;
}

}  // namespace gpumemtrace::formats
