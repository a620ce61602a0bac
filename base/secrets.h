// Masks the tokens, keys, passwords and credentials in users' text. Masking twice changes nothing
// more, and texts that differ only in a secret become equal.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpumemtrace {

// Whether an option or a variable is named like a secret, as "--hf-token" and "dbPassword" are.
bool names_a_secret(std::string_view name);

std::vector<std::string> masked_command(std::vector<std::string> command);

// For a script, a program's output, or any other text that may assign a value to a name.
std::string masked_text(std::string_view text);

// A range's name or a message is masked only if it quotes a URL or an option. Elsewhere "token=5"
// is no secret, and masking would join ranges that differ.
inline bool quotes_url_or_option(std::string_view name) {
  return name.find("://") != name.npos || name.find("--") != name.npos;
}

inline std::string masked_name(std::string_view name) {
  return quotes_url_or_option(name) ? masked_text(name) : std::string(name);
}

// Masks the command's secrets in a text that may repeat them without their names.
std::string without_secrets_of(const std::vector<std::string>& command, std::string text);

}  // namespace gpumemtrace
