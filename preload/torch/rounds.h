// Joins the steps of a program's optimizers into rounds. It keeps no optimizer alive.
#pragma once

#include <vector>

#include "preload/python/object.h"

namespace gpumemtrace::preload {

// All of this is for use during a visit.
class Rounds {
 public:
  // How many steps of the others a round waits for an optimizer that steps less often, as a GAN's
  // generator may. One that is rarer than that does not hold the count up.
  static constexpr uint64_t longest_wait = 10;

  struct Ends {
    unsigned count = 0;     // A step may show that the round before it was already over.
    bool is_first = false;  // The rounds so far lacked an optimizer, so the count starts again.
  };

  // Rounds now wait for this optimizer too.
  void add(const python::Object& optimizer);
  // Another optimizer's step has stepped this one, so no round waits for it.
  void add_inner(const python::Object& optimizer) { member_for(optimizer).is_inner = true; }
  Ends step(const python::Object& optimizer, bool follows_backward);

  bool has_unused_optimizer() const;
  bool has_state() const;  // Whether an optimizer keeps tensors from one step to the next.

 private:
  struct Member {
    python::Object reference;
    uintptr_t parameter = 0;  // Its first. A wrapper has the same as the optimizer that it wraps.
    uint64_t patience = 0;    // How many repeated steps of the others a round waits for it.
    uint64_t last_round = 0;  // The latest in which it stepped, from 1.
    bool is_inner = false;
    bool is_passed_over = false;
  };

  Member& member_for(const python::Object& optimizer);
  bool is_awaited(const Member& member) const;
  bool end_if_whole();

  std::vector<Member> members_;
  uint64_t ended_ = 0;
  uint64_t repeats_ = 0;  // In the open round, the steps of optimizers that had already stepped.
};

}  // namespace gpumemtrace::preload
