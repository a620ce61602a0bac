// gpumemtrace run
#include <fmt/format.h>
#include <unistd.h>

#include <cstring>

#include "cli/commands.h"
#include "cli/gate_flags.h"
#include "cli/launch.h"
#include "cli/rescue.h"
#include "report/files.h"
#include "report/text.h"

namespace gpumemtrace::cli {
namespace {

namespace fs = std::filesystem;
using report::Finding;
using report::Outcome;

struct RunOptions {
  std::vector<std::string> command;
  std::string gpus;
  GateOptions gate;
};

void say(const std::string& line) {
  fmt::print(stderr, "gpumemtrace: {}\n", report::printable(line));
}

void add_setting(CLI::App& command, const report::SettingSpec& spec) {
  const auto set = [&spec](const std::string& text) {
    if (report::Settings scratch; text.empty() || !spec.parse(text, scratch)) {
      throw report::Error(
          fmt::format("{} {} is not valid: it accepts {}", spec.flag, text, spec.accepts));
    }
    setenv(spec.variable, text.c_str(), 1);
  };
  CLI::Option* option = spec.value_name == nullptr
                            ? command.add_flag_callback(
                                  spec.flag, [set] { set("1"); }, spec.help)
                            : command.add_option_function<std::string>(spec.flag, set, spec.help)
                                  ->type_name(spec.value_name);
  option->group("Settings (each is also a GPUMEMTRACE_ variable)");
}

// Better refused now than after a night's run. Each process then writes here, whatever its folder.
void fix_output(const char* variable, const std::string& pattern) {
  std::string here;
  for (const char letter : fs::current_path().string())
    here += letter == '%' ? "%%" : std::string(1, letter);
  const bool is_relative = !pattern.starts_with('/') && !pattern.starts_with("%q");
  setenv(variable, (is_relative ? here + '/' + pattern : pattern).c_str(), 1);
  const fs::path path = fs::absolute(pattern);
  if (report::is_stream(path) ||
      fs::path(pattern).parent_path().string().find('%') != std::string::npos)
    return;
  if (fs::is_directory(path)) report::throw_cannot_write(pattern, EISDIR);
  if (access((path.parent_path() / ".").c_str(), W_OK) != 0)
    report::throw_cannot_write(pattern, errno);
}

void rescue_unfinished(std::vector<report::ManifestEntry>& entries,
                       const report::Settings& settings) {
  for (report::ManifestEntry& entry : entries) {
    try {
      if (!entry.finished) rescue(entry, settings);
    } catch (const report::Error& error) {
      say(error.what());
    }
  }
}

std::vector<Finding> judge(const std::vector<report::ManifestEntry>& entries, report::Gate gate) {
  if (entries.empty()) say("no process used CUDA, so there is no report");
  for (const report::ManifestEntry& entry : entries) {
    const std::string subject = entries.size() > 1 ? fmt::format("pid {}", entry.pid) : "";
    try {
      if (!entry.finished) throw report::Error("it left no report");
      gate.add(subject, report::load_document(entry.report_path));
    } catch (const report::Error& error) {
      gate.add({Outcome::cannot_vouch, "trace", error.what(), {}, {}, subject});
    }
  }
  return std::move(gate).finish();
}

int run(RunOptions& options) {
  const report::Settings settings = report::settings_from_environment();
  if (!settings.complaints.empty()) throw report::Error(settings.complaints.front());
  fix_output("GPUMEMTRACE_OUTPUT", settings.output);
  if (settings.summary != "stderr" && settings.summary != "off")
    fix_output("GPUMEMTRACE_SUMMARY", settings.summary);
  // A process may start in another folder.
  if (const char* path = std::getenv(report::suppressions_variable); path && *path != '\0') {
    setenv(report::suppressions_variable, fs::absolute(path).c_str(), 1);
  }
  // The gate is applied here, so that no process in the middle sees a status that is not its
  // child's.
  report::Budgets& budgets = options.gate.budgets;
  const bool implies_no_leak =
      settings.fail_on_leak || (options.gate.is_asked_for() && !budgets.limits_anything());
  if (implies_no_leak && !budgets.max_leak_bytes) budgets.max_leak_bytes = 0;
  unsetenv("GPUMEMTRACE_FAIL_ON_LEAK");

  const ScratchFolder scratch;
  const std::string manifest = scratch.path() / "manifest";
  report::append_file(manifest, "");
  setenv(report::manifest_variable, manifest.c_str(), 1);
  setenv(report::job_variable, report::new_job_id().c_str(), 0);
  preload_profiler(scratch);
  if (!options.gpus.empty()) use_simulator(scratch, options.gpus);

  const int status = exit_status_of(run_and_wait(options.command));
  auto entries = report::read_manifest(manifest);
  rescue_unfinished(entries, settings);
  if (!budgets.any()) return status;
  std::vector<Finding> findings =
      judge(entries, report::Gate(std::move(budgets), settings.suppressions));
  try {
    write_findings(options.gate, findings);
  } catch (const report::Error& error) {
    findings.push_back({Outcome::cannot_vouch, "output", error.what()});
  }
  fmt::print(stderr, "{}", to_text(findings));
  return traced_exit_status(worst(findings), status);
}

}  // namespace

Action add_run(CLI::App& command) {
  const auto options = std::make_shared<RunOptions>();
  command.add_flag(
      "--sim{h100}", options->gpus,
      "Run on a simulated GPU; --sim=[COUNTx]MODEL[:SIZE] chooses it, as in 2xa100:16GiB");
  for (const report::SettingSpec& spec : report::setting_specs()) add_setting(command, spec);
  add_gate_flags(command, options->gate);
  command.footer(
      "Usage: gpumemtrace run [OPTIONS] -- PROGRAM [ARGUMENTS...]\n"
      "Exit status: the program's own, or else 23 if a gate failed, or 24 if it cannot vouch.\n\n"
      "Example:\n  gpumemtrace run -o report.json --max-leak 0 -- ./app --epochs 1");
  command.prefix_command();
  return [options, &command](const std::vector<std::string>& program) {
    options->command = command.remaining();
    if (!options->command.empty()) {
      throw report::Error("unexpected " + options->command.front() +
                          ": the program goes after -- (see --help)");
    }
    if (program.empty()) throw report::Error("no program was given: it goes after -- (see --help)");
    options->command = program;
    return run(*options);
  };
}

}  // namespace gpumemtrace::cli
