// The kernel queues each connection with its message, so `run` need not listen while the program
// runs.
#include "run/guest_door.h"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <climits>
#include <random>
#include "base/environment.h"

namespace gpumemtrace::run {
namespace {

int new_socket() { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); }

bool with_address(auto&& call, const Descriptor& socket, std::string_view name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return socket && call(socket.get(), reinterpret_cast<const sockaddr*>(&address),
                        static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length)) == 0;
}

std::string random_word() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

}  // namespace

GuestDoor::GuestDoor() : socket_(new_socket()), secret_(random_word()) {
  const std::string name = "gpumemtrace-" + random_word();
  if (with_address(bind, socket_, name) && listen(socket_.get(), SOMAXCONN) == 0) {
    setenv(door_variable, (name + ':' + secret_).c_str(), 1);
  } else {
    unsetenv(door_variable);
  }
}

std::string GuestDoor::take_messages() const {
  std::string messages;
  for (;;) {
    const Descriptor guest(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!guest) return messages;
    // A guest sends its message just after it connects.
    const timeval patience{.tv_usec = 100'000};
    setsockopt(guest.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    std::array<char, size_t{4} * PATH_MAX> buffer{};
    const ssize_t length = recv(guest.get(), buffer.data(), buffer.size(), MSG_WAITALL);
    const std::string_view text(buffer.data(), length > 0 ? static_cast<size_t>(length) : 0);
    if (text.starts_with(secret_)) messages += text.substr(secret_.size());
  }
}

void send_as_guest(std::string_view message) {
  const std::string door = value_of_variable(door_variable);
  const size_t colon = door.find(':');
  if (colon == door.npos) return;
  const Descriptor socket(new_socket());
  const std::string text = fmt::format("{}{}", door.substr(colon + 1), message);
  if (with_address(connect, socket, door.substr(0, colon)))
    send(socket.get(), text.data(), text.size(), MSG_NOSIGNAL);
}

}  // namespace gpumemtrace::run
