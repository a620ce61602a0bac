// Trims demangled names by matching brackets.
#include "report/symbols/names.h"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>

namespace gpumemtrace::report {
namespace {

// The length of an operator's name at the start of the text, whose brackets do not pair, or 0.
size_t operator_length(std::string_view text) {
  constexpr std::string_view word = "operator";
  if (!text.starts_with(word)) return 0;
  const std::string_view rest = text.substr(word.size());
  if (rest.starts_with("()")) return word.size() + 2;
  const size_t signs = std::min(rest.find_first_not_of("<>=-"), rest.size());
  return word.size() + signs + (rest.substr(signs).starts_with(' ') ? 1 : 0);
}

}  // namespace

std::string demangle(std::string_view symbol) {
  std::string plain(symbol.substr(0, symbol.find_first_of(".@", 1)));
  if (!plain.starts_with("_Z")) return plain;
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(plain.c_str(), nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : plain;
}

std::string without_parameters(std::string_view signature) {
  const size_t close = signature.rfind(')');
  if (close == std::string_view::npos ||
      signature.find_first_of(":>}", close) != std::string_view::npos) {
    return std::string(signature);
  }
  size_t open = close;
  for (int depth = 1; open > 0 && depth > 0;) {
    --open;
    depth += static_cast<int>(signature[open] == ')') - static_cast<int>(signature[open] == '(');
  }
  const std::string_view name = signature.substr(0, open);
  if (name.empty() || name.ends_with("operator")) return std::string(signature);
  if (!name.ends_with('>')) return std::string(name);
  // Only a template's name comes with a return type.
  size_t start = 0;
  int depth = 0;
  for (size_t at = 0; at < name.size(); ++at) {
    if (const size_t length = operator_length(name.substr(at))) {
      at += length - 1;
    } else if (std::string_view("<({").find(name[at]) != std::string_view::npos) {
      ++depth;
    } else if (std::string_view(">)}").find(name[at]) != std::string_view::npos) {
      --depth;
    } else if (name[at] == ' ' && depth == 0 && !name.substr(at).starts_with(" const::")) {
      start = at + 1;
    }
  }
  return std::string(name.substr(start));
}

std::string without_template_arguments(std::string_view function) {
  std::string shorter;
  int depth = 0;
  for (size_t at = 0; at < function.size(); ++at) {
    if (const size_t length = operator_length(function.substr(at))) {
      if (depth == 0) shorter += function.substr(at, length);
      at += length - 1;
    } else if (function[at] == '<' && at > 0 && function[at - 1] != '.') {
      if (depth++ == 0) shorter += "<...>";
    } else if (function[at] == '>' && depth > 0) {
      --depth;
    } else if (depth == 0) {
      shorter += function[at];
    }
  }
  return shorter;
}

}  // namespace gpumemtrace::report
