#include "cli/trials.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>

#include <fmt/format.h>
#include "base/descriptor.h"
#include "base/secrets.h"
#include "base/text.h"
#include "cli/launch.h"
#include "cli/progress.h"
#include "report/json/load.h"
#include "report/query/describe.h"
#include "report/query/dry_run.h"

namespace gpumemtrace::cli {
namespace {

// The standard streams lead elsewhere while one of these exists.
class Redirection {
 public:
  explicit Redirection(const std::string& log_path) {
    const Descriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
    const Descriptor log(open(log_path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    for (int fd = 0; fd < 3; ++fd) {
      saved_.at(fd) = fcntl(fd, F_DUPFD_CLOEXEC, 3);
      dup2(fd == STDIN_FILENO ? nothing.get() : log.get(), fd);
    }
  }
  ~Redirection() {
    for (int fd = 0; fd < 3; ++fd) {
      dup2(saved_.at(fd), fd);
      close(saved_.at(fd));
    }
  }
  Redirection(const Redirection&) = delete;
  Redirection& operator=(const Redirection&) = delete;

 private:
  std::array<int, 3> saved_{};
};

std::vector<std::string> last_lines(const std::string& path) {
  constexpr size_t most_lines = 12;
  std::vector<std::string> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (lines.size() == most_lines) lines.erase(lines.begin());
    lines.push_back(std::move(line));
  }
  return lines;
}

// A program that fails often repeats its arguments.
std::string quoted_output(const std::vector<std::string>& lines,
                          const std::vector<std::string>& program) {
  std::string text;
  for (const std::string& line : lines)
    text += "  | " + legible(masked_text(without_secrets_of(program, line)).substr(0, 300)) + '\n';
  return text;
}

// A job needs what its fullest process needs, and is only as sure as its least sure one.
void add_process(DryTrial& trial, const report::Report& report) {
  if (!report.dry_run) return;
  const report::DryRun& run = *report.dry_run;
  trial.ran_out = trial.ran_out || ran_out_of_gpu_memory(report);
  if (trial.doubt.empty()) trial.doubt = why_unsure(report, report::Scope::one_process);
  if (run.needed_bytes < trial.needed_bytes || !(trial.ran_out || traced_something(report))) return;
  trial.needed_bytes = run.needed_bytes;
  trial.total_bytes = run.total_bytes;
  trial.context_bytes = run.context_bytes;
  trial.margin_bytes = run.margin_bytes;
  trial.has_pytorch = has_framework(report);
}

DryTrial run_on(const std::string& gpus, const TrialSetup& setup,
                const std::vector<std::string>& program) {
  const ScratchFolder scratch;
  const std::filesystem::path log = scratch.path() / "output";
  std::vector<std::string> command{std::filesystem::read_symlink("/proc/self/exe"),
                                   "run",
                                   "--sim=" + gpus,
                                   "--summary=off",
                                   "-o",
                                   scratch.path() / "%p.json"};
  command.insert(command.end(), setup.run_flags.begin(), setup.run_flags.end());
  command.emplace_back("--");
  command.insert(command.end(), program.begin(), program.end());
  const ChildEnding ending = [&] {
    const Redirection redirection(log);
    return run_and_wait(command);
  }();
  if (ending.was_asked_to_end()) throw Interrupted{ending};

  DryTrial trial;
  for (const auto& file : std::filesystem::directory_iterator(scratch.path())) {
    if (file.path().extension() == ".json") add_process(trial, report::load_report(file.path()));
  }
  // A program may exit with the status of bad usage too, so the words must be those of `run`.
  const std::vector<std::string> output = last_lines(log);
  if (ending.exit_status() == 2 && !output.empty() &&
      output.front().starts_with("gpumemtrace: cannot run "))
    throw Error(output.front().substr(output.front().find(' ') + 1));
  trial.fits = !trial.ran_out && ending.exit_status() == 0 && trial.needed_bytes > 0;
  if (!trial.fits && !trial.ran_out) {
    trial.last_output = quoted_output(output, program);
    const std::string cause = ending.exit_status() == 0 ? "the program allocated no GPU memory"
                                                        : "the program failed with status " +
                                                              std::to_string(ending.exit_status());
    trial.doubt = trial.doubt.empty() ? cause : cause + ", and " + trial.doubt;
  }
  trial.is_lower_bound = !trial.fits;
  if (trial.doubt.empty())
    trial.verdict = trial.fits ? report::Verdict::fits : report::Verdict::does_not_fit;
  return trial;
}

std::string with_value(std::string word, const std::string& value) {
  for (size_t at = 0; (at = word.find("{}", at)) != std::string::npos; at += value.size())
    word.replace(at, 2, value);
  return word;
}

}  // namespace

DryTrial run_trial(const TrialSetup& setup, std::optional<int64_t> value) {
  std::vector<std::string> program = setup.command;
  for (std::string& word : program) {
    if (value) word = with_value(word, std::to_string(*value));
  }
  show_progress(value ? fmt::format("trying {}", *value) : "running the program");
  DryTrial trial = run_on(setup.gpus, setup, program);
  trial.value = value;
  if (!trial.ran_out) return trial;
  const std::string model = setup.gpus.substr(0, setup.gpus.find(':'));
  show_status("it ran out of memory, so it runs again on a larger GPU");
  const DryTrial roomy = run_on(model + ":4096GiB", setup, program);
  const bool has_own_limit = roomy.fits && roomy.needed_bytes <= trial.total_bytes;
  const bool fills_any_card = roomy.needed_bytes > roomy.total_bytes / 2;
  if (trial.doubt.empty() && (has_own_limit || fills_any_card))
    trial.doubt = "the program seems to adapt its memory use, or its own limit, to the GPU's size";
  if (roomy.needed_bytes <= trial.total_bytes || fills_any_card) return trial;
  trial.needed_bytes = roomy.needed_bytes;
  trial.context_bytes = roomy.context_bytes;
  trial.margin_bytes = roomy.margin_bytes;
  trial.is_lower_bound = !roomy.fits;
  // A doubt from the larger card affects the bytes needed, and not the verdict.
  if (trial.doubt.empty()) trial.doubt = roomy.doubt;
  return trial;
}

}  // namespace gpumemtrace::cli
