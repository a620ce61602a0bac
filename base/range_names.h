// What the words in a range's name say about it. The same events can come from a loop over steps or
// from one over a model's layers, and only the name tells them apart.
#pragma once

#include <string>
#include <string_view>

namespace gpumemtrace {

// The name has a word such as "step" or "request", before its number if it has one.
bool names_a_call(std::string_view name);

// The name's number counts something like "layer" or "gpu".
bool names_a_part(std::string_view name);

// The name has a word such as "load" or "init".
bool names_set_up(std::string_view name);

// The name is one that stands for many, as "step #" does.
bool is_folded(std::string_view name);

// The name with # for each number, and for each UUID, hash or random token.
std::string without_ids(std::string_view name);

}  // namespace gpumemtrace
