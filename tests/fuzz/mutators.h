// Changes to an input that keep enough of its form for it to reach the code behind the parser.
#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <string_view>

// libFuzzer's own changes, which know nothing of any format.
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace gpumemtrace::fuzz {

struct Mutation {
  uint8_t* data;
  size_t size_bytes;
  size_t most_bytes;
  std::minstd_rand random;

  size_t below(size_t limit) { return random() % limit; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data), size_bytes}; }
  void replace(size_t start, size_t count, std::string_view with);
};

// Each changes the bytes, and their size if need be.
void mutate_bytes(Mutation& it);
void mutate_version1(Mutation& it);
void mutate_version2(Mutation& it);
void mutate_recording(Mutation& it);
void mutate_snapshot(Mutation& it);
void mutate_json(Mutation& it);

}  // namespace gpumemtrace::fuzz
