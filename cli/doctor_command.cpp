// gpumemtrace doctor
#include <dlfcn.h>
#include <fmt/format.h>

#include <fstream>
#include <iterator>
#include <sstream>

#include "base/environment.h"
#include "base/libraries.h"
#include "base/secrets.h"
#include "base/sizes.h"
#include "base/text.h"
#include "cli/child.h"
#include "cli/commands.h"
#include "cli/launch.h"
#include "cli/output.h"
#include "cli/probe.h"
#include "report/json/load.h"
#include "report/symbols/dwarf_lines.h"
#include "run/settings.h"

namespace gpumemtrace::cli {
namespace {

constexpr const char* put_ours_first =
    "put libgpumemtrace.so first in LD_PRELOAD, or use `gpumemtrace run`";

class Findings {
 public:
  void fine(const std::string& subject, const std::string& text) { add("ok", subject, text); }
  void note(const std::string& subject, const std::string& text, const std::string& fix) {
    add("note", subject, text);
    add("", "", "Fix: " + fix);
  }
  void problem(const std::string& subject, const std::string& text, const std::string& fix) {
    add("PROBLEM", subject, text);
    add("", "", "Fix: " + fix);
    any_problem = true;
  }

  bool any_problem = false;

 private:
  static void add(const char* verdict, const std::string& subject, const std::string& text) {
    const std::string start = fmt::format("{:<8}{:<10}", verdict, subject);
    write_output("", wrap(start + legible(masked_name(text)), std::string(start.size(), ' ')));
  }
};

void check_installation(Findings& findings) {
  findings.fine("library", library_folder() / "libgpumemtrace.so");
  if (dlopen("libgcc_s.so.1", RTLD_LAZY) != nullptr) {
    findings.fine("unwinder", "built in, with libgcc_s for unusual frames");
  } else {
    findings.problem("unwinder", "libgcc_s.so.1 was not found", "install libgcc");
  }
  if (report::has_line_reader()) {
    findings.fine("symbols", "libdw gives files, lines and inlined calls");
  } else {
    findings.note("symbols", "libdw.so.1 was not found, so stacks will have no files or lines",
                  "install libdw1 (Debian, Ubuntu) or elfutils-libs (RHEL)");
  }
}

// The entries of a list of preloads, which the loader splits at colons and white space.
std::vector<std::string> preloads_in(std::string list) {
  std::ranges::replace(list, ':', ' ');
  std::istringstream words(list);
  return {std::istream_iterator<std::string>(words), {}};
}

bool is_ours(const std::string& path) { return role_of(path) == Role::profiler; }

struct Preloads {
  std::vector<std::string> others;  // In LD_PRELOAD.
  bool ours_is_behind = false;      // LD_PRELOAD has our library too, after one of those.
};

Preloads preloads_in_environment() {
  Preloads preloads;
  for (const std::string& path : preloads_in(value_of_variable("LD_PRELOAD"))) {
    if (!is_ours(path)) preloads.others.push_back(path);
    if (is_ours(path) && !preloads.others.empty()) preloads.ours_is_behind = true;
  }
  return preloads;
}

void check_environment(Findings& findings, std::vector<std::string> preloads) {
  for (const std::string& complaint : run::settings_from_environment().complaints) {
    findings.problem("settings", complaint, "correct the variable, or unset it");
  }
  const auto rival = [](const char* variable) -> std::string {
    const std::string value = value_of_variable(variable);
    return is_ours(value) ? "" : value;
  };
  const std::string nvtx = rival("NVTX_INJECTION64_PATH");
  const std::string cuda = rival("CUDA_INJECTION64_PATH");
  std::string system_list;
  std::getline(std::ifstream("/etc/ld.so.preload"), system_list, '\0');
  std::ranges::remove_copy_if(preloads_in(system_list), std::back_inserter(preloads), is_ours);
  if (!nvtx.empty()) {
    findings.problem("rivals", nvtx + " gets the NVTX ranges, so reports will have no regions",
                     "unset NVTX_INJECTION64_PATH");
  }
  if (!cuda.empty()) {
    findings.note("rivals", cuda + " is injected into CUDA, and may hold CUPTI",
                  "unset CUDA_INJECTION64_PATH");
  }
  if (!preloads.empty()) {
    findings.note("rivals",
                  join(preloads, ", ") +
                      " is preloaded too, and may hide calls if it comes before the profiler",
                  put_ours_first);
  }
  if (nvtx.empty() && cuda.empty() && preloads.empty())
    findings.fine("rivals", "no other tool is in the way");
}

bool check_driver(Findings& findings, const std::string& library) {
  show_progress("starting the driver");
  const DriverFacts driver = examine_driver(library);
  const char* or_simulate = ", or use `gpumemtrace run --sim` to work without a GPU";
  if (driver.path.empty()) {
    findings.problem(
        "driver", driver.error,
        std::string("install NVIDIA's driver, or give this container the GPU") + or_simulate);
    return false;
  }
  findings.fine("driver", fmt::format("{}, for CUDA {}.{}", driver.path, driver.version / 1000,
                                      driver.version % 1000 / 10));
  for (size_t at = 0; at < driver.devices.size(); ++at) {
    findings.fine("device", fmt::format("{}: {}, {}", at, driver.devices[at].name,
                                        format_size(driver.devices[at].total_bytes)));
  }
  if (!driver.devices.empty()) return true;
  findings.problem("device", driver.error,
                   std::string("check nvidia-smi and CUDA_VISIBLE_DEVICES") + or_simulate);
  return false;
}

struct Trial {
  int status;
  std::optional<report::Report> traced;

  bool was_seen() const {
    return traced && traced->complete &&
           std::ranges::any_of(traced->sites, [](const report::Site& site) {
             return site.source == report::Source::hooks && site.allocated_bytes == probe_bytes &&
                    site.live_bytes == 0 && !site.stack.empty();
           });
  }
};

// Runs a process that allocates and frees one block, with the present LD_PRELOAD.
Trial try_allocating(const std::string& report_path) {
  for (const run::SettingSpec& spec : run::setting_specs()) {
    if (!std::string_view(spec.variable).starts_with("GPUMEMTRACE_CUPTI")) unsetenv(spec.variable);
  }
  setenv("GPUMEMTRACE_OUTPUT", report_path.c_str(), 1);
  setenv("GPUMEMTRACE_SUMMARY", "off", 1);
  show_progress("trying an allocation");
  Trial trial{run_and_wait({"/proc/self/exe", "doctor", "--probe"}).exit_status()};
  if (std::filesystem::exists(report_path)) trial.traced = report::load_report(report_path);
  return trial;
}

// Tries each other preload ahead of ours, which is where a user may put it.
void check_order(Findings& findings, const ScratchFolder& scratch, const Preloads& preloads) {
  const std::string ours_first = value_of_variable("LD_PRELOAD");
  for (size_t at = 0; at < preloads.others.size(); ++at) {
    const std::string& other = preloads.others[at];
    setenv("LD_PRELOAD", fmt::format("{}:{}", other, ours_first).c_str(), 1);
    if (try_allocating(scratch.path() / fmt::format("order-{}.json", at)).was_seen()) {
      findings.fine("order", other + " passes calls on, so it may come before the profiler");
      continue;
    }
    const std::string text =
        other + " hides calls from the hooks when it comes before the profiler";
    if (preloads.ours_is_behind) {
      findings.problem("order", text, put_ours_first);
    } else {
      findings.note("order", text, put_ours_first);
    }
  }
}

void check_tracing(Findings& findings, const ScratchFolder& scratch, const Preloads& preloads) {
  const Trial trial = try_allocating(scratch.path() / "report.json");
  const char* look_closer = "run a program with GPUMEMTRACE_LOG=trace, and report what it prints";
  if (trial.status != 0 || !trial.traced) {
    return findings.problem(
        "hooks", fmt::format("the trial allocation ended with status {}", trial.status),
        std::string("check that the GPU has free memory. If it has, ") + look_closer);
  }
  const report::Report& traced = *trial.traced;
  if (trial.was_seen()) {
    findings.fine("hooks", "a trial allocation and its free were traced, with a stack");
    check_order(findings, scratch, preloads);
  } else {
    findings.problem("hooks", "a trial allocation was not seen. " + join(traced.warnings, " "),
                     look_closer);
  }
  const report::CuptiSource& cupti = traced.sources.cupti;
  if (cupti.state == report::CuptiState::on)
    return findings.fine("CUPTI",
                         fmt::format("on, and it confirmed {}", count_of(cupti.confirmed, "call")));
  findings.note(
      "CUPTI",
      std::string(ledger::cupti_state_names.at(index(cupti.state))) + ": " + cupti.reason +
          ". Static variables and RTLD_DEEPBIND plug-ins need it",
      "set GPUMEMTRACE_CUPTI_LIBRARY to a libcupti no newer than the driver, and run no other "
      "profiler");
}

}  // namespace

Action add_doctor(CLI::App& command) {
  struct Options {
    std::string gpus;
    bool probe = false;
  };
  const auto options = std::make_shared<Options>();
  command.add_flag("--sim{h100}", options->gpus,
                   "Examine the simulated GPU in place of the real one");
  command.add_flag("--probe", options->probe)->group("");
  command.footer("Exit status: 0, or 1 if there is a problem.\n\nExample:\n  gpumemtrace doctor");
  return [options](const auto&) {
    if (options->probe) return allocate_once() ? 0 : 1;
    Findings findings;
    check_installation(findings);
    const Preloads preloads = preloads_in_environment();
    check_environment(findings, preloads.others);
    const ScratchFolder scratch;
    preload_profiler(scratch);
    const bool simulates = !options->gpus.empty();
    if (simulates) use_simulator(scratch, options->gpus);
    if (check_driver(findings, simulates ? library_folder() / "gpumemtrace/sim/libcuda.so.1"
                                         : "libcuda.so.1")) {
      check_tracing(findings, scratch, preloads);
    }
    return findings.any_problem ? 1 : 0;
  };
}

}  // namespace gpumemtrace::cli
