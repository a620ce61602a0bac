// `driver start_with_no_environment FUNCTION SCRIPT` has that function start a shell.
#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>

#include "gpu.h"

SCENARIO(start_with_no_environment) {
  const char* shell = "/bin/sh";
  const std::string script = argument(1);
  std::array<const char*, 4> words{"sh", "-c", script.c_str(), nullptr};
  char** arguments = const_cast<char**>(words.data());
  std::array<char*, 1> none{};
  pid_t child = 0;
  if (argument_is(0, "execve")) execve(shell, arguments, none.data());
  if (argument_is(0, "execvpe")) execvpe("sh", arguments, none.data());
  if (argument_is(0, "execle")) execle(shell, "sh", "-c", script.c_str(), nullptr, none.data());
  if (argument_is(0, "fexecve")) fexecve(open(shell, O_RDONLY), arguments, none.data());
  if (argument_is(0, "posix_spawn"))
    CHECK(posix_spawn(&child, shell, nullptr, nullptr, arguments, none.data()));
  if (argument_is(0, "posix_spawnp"))
    CHECK(posix_spawnp(&child, "sh", nullptr, nullptr, arguments, nullptr));
  if (child != 0) return wait_for_success(child);
  clearenv();
  if (argument_is(0, "execv")) execv(shell, arguments);
  if (argument_is(0, "execvp")) execvp("sh", arguments);
  if (argument_is(0, "execl")) execl(shell, "sh", "-c", script.c_str(), nullptr);
  if (argument_is(0, "execlp")) execlp("sh", "sh", "-c", script.c_str(), nullptr);
  if (argument_is(0, "system")) CHECK(std::system(script.c_str()));
  if (argument_is(0, "popen")) CHECK(pclose(popen(script.c_str(), "w")));
}
