// Lays sections out.
#include "formats/sections.h"

#include <fmt/format.h>

#include <cctype>
#include <sstream>

#include "base/ci_commands.h"
#include "base/text.h"
#include "report/summary/terminal_text.h"

namespace gpumemtrace::formats {
namespace {

using namespace report;

// The heading and the first rows, then how many are left out.
std::vector<std::vector<std::string>> shown_rows(const Section& section) {
  if (section.rows.size() <= most_section_rows + 2) return section.rows;
  std::vector rows(section.rows.begin(), section.rows.begin() + most_section_rows + 1);
  rows.push_back({fmt::format("... and {} more", section.rows.size() - rows.size())});
  return rows;
}

// A row's first cell, with its sequels.
std::string whole_name(const Section& section, size_t row) {
  std::string name = section.rows[row].front();
  if (const auto found = section.sequels.find(row); found != section.sequels.end()) {
    for (const std::string& sequel : found->second) name += ' ' + sequel;
  }
  return name;
}

// A site's name is not cut to fit beside its figures. Where it is too long, they go below it.
void add_table(TerminalText& out, const Section& section) {
  std::vector<std::vector<std::string>> rows = shown_rows(section);
  if (section.sequels.empty()) return out.table(rows);
  std::vector<std::vector<std::string>> figures = rows;
  for (auto& row : figures) row.front().clear();
  const size_t room = terminal_columns - std::min(columns(figures).find('\n'), terminal_columns);
  std::vector<bool> is_apart(rows.size());
  std::vector<std::vector<std::string>> below(rows.size());
  const auto fits = [&](const std::string& text) { return width_of(printable(text)) <= room; };
  for (size_t at = 1; at < rows.size() && rows[at].size() > 1; ++at) {
    std::string& name = rows[at].front();
    if (const std::string whole = whole_name(section, at); fits(whole)) {
      name = whole;
      continue;
    }
    below[at] = section.sequels.at(at);
    is_apart[at] = !fits(name);
    if (is_apart[at]) name.clear();
  }
  std::istringstream lines(columns(rows));
  out.gap();
  std::string line;
  for (size_t at = 0; std::getline(lines, line); ++at) {
    out.line(is_apart[at] ? section.rows[at].front() : line,
             at == 0 ? TerminalText::Tone::heading : TerminalText::Tone::plain);
    for (const std::string& sequel : below[at]) out.line("  " + sequel);
    if (is_apart[at]) out.line(line);
  }
}

std::string markdown_row(const std::vector<std::string>& cells) {
  std::string line = "|";
  for (const std::string& cell : cells) line += ' ' + markdown_text(cell) + " |";
  return line + '\n';
}

}  // namespace

std::string markdown_text(std::string_view text) {
  std::string escaped;
  const std::string plain = legible(trim(text));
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
  return without_leading_command(std::move(escaped), "&#58;");
}

std::string to_table(const Sections& sections, const TableOptions& options) {
  TerminalText out(options);
  for (const Section& section : sections) {
    if (&section != sections.data() && section.rows.empty()) out.gap();
    if (!section.title.empty()) out.line(section.title, TerminalText::Tone::heading);
    if (section.rows.size() == 1) continue;
    if (!section.rows.empty()) add_table(out, section);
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
    size_t at = 0;
    for (auto& row : shown_rows(section)) {
      if (row.size() > 1) row.front() = whole_name(section, at);
      text += markdown_row(row);
      if (at++ > 0) continue;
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
