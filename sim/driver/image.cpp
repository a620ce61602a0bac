// Finds the kernels and the global variables in PTX text.
#include "driver/image.h"

#include <cstring>
#include <fstream>
#include <set>

#include "common/text.h"
#include "driver/call.h"

namespace sim {
namespace {

// Empty at the end of the text.
std::string_view take_token(std::string_view& text) {
  for (;;) {
    text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t\r\n")));
    if (!text.starts_with("//")) break;
    take_item(text, '\n');
  }
  const size_t length = std::max<size_t>(1, text.find_first_of(" \t\r\n;,=()[]{}"));
  const std::string_view token = text.substr(0, length);
  text.remove_prefix(token.size());
  return token;
}

const char* lasting_copy(std::string_view name) {
  static auto& names = *new std::set<std::string>;
  return names.emplace(name).first->c_str();
}

// Reads what follows `.global` or `.const`, such as `.align 4 .b8 table[400];`.
void read_variable(std::string_view& text, Image& image) {
  Image::Variable variable{nullptr, 1, false};
  for (auto token = take_token(text); token != ";" && token != "="; token = take_token(text)) {
    require(!token.empty(), CUDA_ERROR_INVALID_PTX);
    if (token == ".align") {
      take_token(text);
    } else if (token == ".managed") {
      variable.managed = true;
    } else if (token == "[") {
      variable.size_bytes *= parse_count(take_token(text)).value_or(0);
    } else if (token.size() > 2 && token.front() == '.') {
      const auto number = parse_count(token.substr(2));  // a vector's length, or a type's bits
      if (number) variable.size_bytes *= token[1] == 'v' ? *number : *number / 8;
    } else if (token != "(" && token != ")" && variable.name == nullptr) {
      variable.name = lasting_copy(token);
    }
  }
  if (variable.name != nullptr && variable.size_bytes != 0) image.variables.push_back(variable);
}

Image read_ptx(std::string_view text) {
  require(text.find(".version") != text.npos, CUDA_ERROR_INVALID_IMAGE);
  Image image;
  int depth = 0;
  for (auto token = take_token(text); !token.empty(); token = take_token(text)) {
    if (token == "{" || token == "(") ++depth;
    if (token == "}" || token == ")") --depth;
    if (depth != 0) continue;
    if (token == ".entry") image.kernels.emplace_back(take_token(text));
    if (token == ".global" || token == ".const") read_variable(text, image);
  }
  return image;
}

}  // namespace

Image read_image(const void* data) {
  const char* text = &deref(static_cast<const char*>(data));
  // How a cubin, a fat binary and the compiler's wrapper around a fat binary begin.
  for (const char* magic : {"\177ELF", "\x50\xed\x55\xba", "\xb1\x43\x62\x46"}) {
    if (std::strncmp(text, magic, 4) == 0) return {.opaque = true};
  }
  return read_ptx(text);
}

Image read_image_file(const char* path) {
  std::ifstream file{&deref(path)};
  require(file.is_open(), CUDA_ERROR_FILE_NOT_FOUND);
  std::string text;
  std::getline(file, text, '\0');
  return read_image(text.c_str());
}

}  // namespace sim
