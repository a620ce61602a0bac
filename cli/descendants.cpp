#include "cli/descendants.h"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "cli/child.h"
#include "cli/processes.h"
#include "cli/progress.h"

namespace gpumemtrace::cli {
namespace {

constexpr std::chrono::seconds wait_for_any{5};
constexpr std::chrono::seconds wait_for_cuda_users{10};

// Reaps the children that have ended, and says whether any is left.
bool has_children() {
  pid_t ended = 0;
  while ((ended = waitpid(-1, nullptr, WNOHANG)) > 0) continue;
  return ended == 0;
}

bool has_entry(const std::vector<run::ManifestEntry>& entries, int pid) {
  return std::ranges::find(entries, pid, &run::ManifestEntry::pid) != entries.end();
}

}  // namespace

Descendants::Descendants() {
  if (has_children()) {
    for (const int pid : descendants_of(getpid(), {})) earlier_children_.insert(pid);
  }
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

std::vector<int> Descendants::living() const {
  return has_children() ? descendants_of(getpid(), earlier_children_) : std::vector<int>();
}

void Descendants::wait(run::Manifest& manifest) const {
  const auto start = std::chrono::steady_clock::now();
  for (std::vector<int> pids = living(); !pids.empty() && !is_asked_to_end(); pids = living()) {
    show_progress(
        fmt::format("waiting for process {} ({})", pids.front(), name_of_process(pids.front())));
    const auto entries = manifest.entries();
    const bool uses_cuda =
        std::ranges::any_of(pids, [&](int pid) { return has_entry(entries, pid); });
    if (std::chrono::steady_clock::now() - start > (uses_cuda ? wait_for_cuda_users : wait_for_any))
      return;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

std::vector<report::Finding> Descendants::unjudged(
    const std::vector<run::ManifestEntry>& entries) const {
  std::vector<report::Finding> findings;
  for (const int pid : living()) {
    if (has_entry(entries, pid) || liveness_of(pid) != Liveness::running) continue;
    const std::string who =
        fmt::format("process {} ({}) is still running", pid, name_of_process(pid));
    if (has_loaded_cuda(pid)) {
      findings.push_back({report::Outcome::cannot_vouch, "trace", who + ", and has loaded CUDA"});
    } else {
      findings.push_back({report::Outcome::passed, "trace",
                          who + ", but has not loaded CUDA; what it does later is not judged"});
    }
  }
  return findings;
}

}  // namespace gpumemtrace::cli
