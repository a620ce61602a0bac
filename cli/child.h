// Runs the program as a child process. The child gets the same signals as it would without `run`,
// and `run` ends in the same way as the child.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace gpumemtrace::cli {

struct ChildEnding {
  int wait_status = 0;  // As waitpid() gave it.
  // True if a signal ended the program, or if `run` got a signal that asks a job to end. Other
  // processes of the job may then be about to end as well.
  bool job_is_ending = false;

  int exit_status() const;  // As a shell would report it.
  // Whether the signal was one such as SIGINT, and not a crash or a kill.
  bool was_asked_to_end() const;
};

// Signals stay blocked afterwards, so that a second one does not cost the job its reports.
// `before_start` is given the pid that the program is about to have.
ChildEnding run_and_wait(const std::vector<std::string>& command,
                         const std::function<void(int)>& before_start = {});

// Whether SIGINT or SIGTERM has come since run_and_wait() returned.
bool is_asked_to_end();

// If a signal ended the program, this ends the calling process by the same signal. A shell stops a
// loop on Ctrl-C only when its child was ended by SIGINT.
void end_by_same_signal(const ChildEnding& ending);

}  // namespace gpumemtrace::cli
