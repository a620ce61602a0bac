// How a process that has become another user, and so cannot open the manifest, reaches `run`.
// The door is a local socket with no file. Anyone can see its name, so each message starts with a
// secret that only the program's environment has.
#pragma once

#include <string>
#include <string_view>

#include "base/descriptor.h"

namespace gpumemtrace::run {

inline constexpr const char* door_variable = "GPUMEMTRACE_MANIFEST_DOOR";  // "NAME:SECRET"

class GuestDoor {
 public:
  // Opens the door, if the system allows it, and names it in this process's environment.
  GuestDoor();

  // The messages that have come since the last call, one after another.
  std::string take_messages() const;

 private:
  Descriptor socket_;
  std::string secret_;
};

// It never waits, and does nothing if there is no door.
void send_as_guest(std::string_view message);

}  // namespace gpumemtrace::run
