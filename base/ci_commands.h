// Breaks the sequences by which a line of a log gives a command to a CI service.
#pragma once

#include <string>
#include <string_view>

namespace gpumemtrace {

// GitHub Actions obeys "::warning::x" at the start of a line, after any white space.
bool starts_with_command(std::string_view line);
std::string without_leading_command(std::string line, std::string_view escaped_colon);

// GitHub Actions obeys "##[", and Azure Pipelines "##vso[", anywhere in a line. This breaks "##",
// any letters and "[".
std::string without_inner_commands(std::string text, std::string_view escaped_bracket);

}  // namespace gpumemtrace
