// What is known of the program's model. All of it is under the session's lock.
#pragma once

#include "preload/session/session.h"

namespace gpumemtrace::preload {

// The work that the agent is asked for. agent.py has the same numbers.
enum Errand : unsigned {
  find_modules = 1,
  check_uses = 2,
  watch_forward = 4,
  find_pinned = 8,
  end_program = 16,
};

struct Model {
  // An object's address may be used again, but seldom for an object of the same type.
  using ObjectKey = std::array<uint64_t, 2>;
  Map<ObjectKey, ledger::PartId> parts;

  std::atomic<unsigned> errands{find_modules};
  std::atomic<bool> is_off{false};
  bool has_optimizer = false;
  bool has_optimizer_step = false;
  bool is_after_forward = false;  // A forward pass has run, and its backward pass has not.
  bool is_forward_watched = false;
  pthread_t forward_thread{};
};

}  // namespace gpumemtrace::preload
