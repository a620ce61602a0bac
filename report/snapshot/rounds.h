// Finds the rounds of a program's loop in the stacks of a snapshot's allocations. A round ends when
// a line that has called a model in it calls the model again.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "report/snapshot/pickle.h"

namespace gpumemtrace::report::snapshot {

inline bool is_python_file(std::string_view file) {
  return file.ends_with(".py") || file.starts_with('<');
}

inline std::string_view file_of(const Pickle& pickle, const Record& frame) {
  return pickle.texts[frame.extra < pickle.texts.size() ? frame.extra : 0];
}

class Rounds {
 public:
  enum class Role : uint8_t {
    own,      // The program's own code made the allocation.
    in_pass,  // It is part of a pass over a model's layers, which repeat within one round.
    unclear,  // The same, and the stacks cannot tell the next layer from the next round.
  };
  struct Step {
    Role role;
    bool starts_round;  // It is never set for the first round.
  };

  explicit Rounds(const Pickle& pickle) : pickle_(pickle), places_(pickle.frames.size()) {}

  // Takes each allocation of the trace in turn.
  Step add(const Record& allocation);

  bool has_seen_model() const { return has_seen_model_; }

 private:
  using Lines = std::vector<std::pair<uint32_t, uint64_t>>;  // Files and lines, outermost first.
  struct Place {
    Role role = Role::own;
    size_t stack = 0;         // Equal for equal Python frames, as are the next two.
    size_t caller = 0;        // The line that called a model, or 0 outside a forward pass.
    size_t forward_line = 0;  // The line of that model which called a child, or 0.
  };

  Place place_of(FramesId frames);
  size_t number_of(Lines lines);

  const Pickle& pickle_;
  std::vector<std::optional<Place>> places_;  // By FramesId.
  std::map<Lines, size_t> numbers_;
  std::set<size_t> callers_in_round_;
  Place first_of_call_;
  uint64_t first_bytes_ = 0;
  bool has_left_first_stack_ = false;
  bool has_left_first_line_ = false;
  bool has_seen_model_ = false;
};

}  // namespace gpumemtrace::report::snapshot
