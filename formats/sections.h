// Headings, notes and tables that read the same in a terminal and in Markdown.
#pragma once

#include <string>
#include <vector>

#include "report/compare/diff.h"
#include "report/summary/summary.h"

namespace gpumemtrace::formats {

struct Section {
  std::string title;
  std::vector<std::string> notes;
  // The first row is the heading. Only the first column is for text.
  std::vector<std::vector<std::string>> rows;
};
using Sections = std::vector<Section>;

Sections sections_of(const report::Job& job);
Sections sections_of(const report::Diff& diff);

std::string to_table(const Sections& sections, const report::TableOptions& options);
std::string to_markdown(const Sections& sections);

// Text that Markdown shows as it is, on one line.
std::string markdown_text(std::string_view text);

}  // namespace gpumemtrace::formats
