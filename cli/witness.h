// Tells a signal that was sent to `run` alone from one that was sent to its whole job.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <string>
#include <vector>

namespace gpumemtrace::cli {

// Removes and returns this process's pending signals of the set. The set must be blocked.
std::vector<siginfo_t> take_pending(const sigset_t& signals);

// A signal does not say whether it went to one process, to a process group or to every process of
// a batch job. The witness is an idle child that stands beside the program: a signal that reached
// the witness has reached the program too.
class Witness {
 public:
  // `signals` must be blocked. It returns once the witness is ready. Where no process can be made,
  // the witness sees nothing.
  Witness(const sigset_t& signals, pid_t program, const std::vector<std::string>& command);
  ~Witness();
  Witness(const Witness&) = delete;
  Witness& operator=(const Witness&) = delete;

  // The signals that it has had since it was last asked. It sends SIGCHLD when there are any.
  std::vector<siginfo_t> ask() const;

  pid_t pid() const { return pid_; }

 private:
  pid_t pid_ = -1;
  int socket_ = -1;
};

}  // namespace gpumemtrace::cli
