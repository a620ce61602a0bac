// A private, checked copy of the ledger's tables, and the reader that makes one from a file.
#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "ledger/state/layout.h"

namespace gpumemtrace::ledger {

template <class Row>
struct Rows : std::vector<Row> {
  const Row& operator[](auto id) const { return this->data()[index(id)]; }
  // Without the blank first row.
  std::span<const Row> filled() const { return std::span<const Row>(*this).subspan(1); }
};

struct StateImage : Tables<Rows> {
  Summary summary{};
  bool running = false;

  const char* text(StringId id) const { return &strings[id]; }
};

struct StateError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

bool looks_like_state(std::string_view first_bytes);
bool is_state_file(const std::string& path);

// Whether the process that the state file belongs to is still running.
bool is_being_written(const std::string& path);

// Both throw StateError unless every index in the image is safe to follow.
StateImage parse_state(std::string_view bytes);
StateImage read_state(const std::string& path);

}  // namespace gpumemtrace::ledger
