// The environment, the child process and its signals.
#include "cli/launch.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "ledger/descriptor.h"
#include "report/report.h"

namespace gpumemtrace::cli {
namespace {

namespace fs = std::filesystem;
using report::Error;

void add_to_list(const char* variable, const std::string& entry, bool first) {
  const char* old = std::getenv(variable);
  const std::string rest = old != nullptr ? old : "";
  const std::string list = rest.empty() ? entry : first ? entry + ':' + rest : rest + ':' + entry;
  setenv(variable, list.c_str(), 1);
}

// The loader splits its lists at spaces and colons, and has no way to quote them.
fs::path loadable_folder(const ScratchFolder& scratch) {
  fs::path folder = library_folder();
  if (folder.string().find_first_of(" :") == std::string::npos) return folder;
  fs::path link = scratch.path() / "lib";
  if (!fs::is_symlink(link)) fs::create_directory_symlink(folder, link);
  return link;
}

void check_gpus(const fs::path& driver, const std::string& gpus) {
  void* library = dlopen(driver.c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* check = library != nullptr ? dlsym(library, "gpumemtrace_sim_check") : nullptr;
  if (check == nullptr) throw Error(std::string("cannot load the simulator: ") + dlerror());
  if (const char* complaint = reinterpret_cast<const char* (*)(const char*)>(check)(gpus.c_str())) {
    throw Error("--sim=" + gpus + ": " + complaint);
  }
}

// posix_spawn would leave some of glibc's signals ignored in the child.
pid_t start(const std::vector<std::string>& command, const sigset_t& mask) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& argument : command)
    arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    throw Error(std::string("cannot make a pipe: ") + std::strerror(errno));
  const ledger::Descriptor failure(ends[0]);
  const pid_t child = fork();
  if (child == 0) {
    sigprocmask(SIG_SETMASK, &mask, nullptr);
    execvp(arguments.front(), arguments.data());
    _exit(write(ends[1], &errno, sizeof errno) > 0 ? 127 : 126);
  }
  int error = errno;
  close(ends[1]);
  if (child > 0 && read(failure.get(), &error, sizeof error) != sizeof error) return child;
  throw Error("cannot run " + command.front() + ": " + std::strerror(error));
}

}  // namespace

ScratchFolder::ScratchFolder() {
  std::string name = fs::absolute(fs::temp_directory_path() / "gpumemtrace-XXXXXX");
  if (mkdtemp(name.data()) == nullptr)
    throw Error("cannot make " + name + ": " + std::strerror(errno));
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path library_folder() {
  const fs::path prefix = fs::read_symlink("/proc/self/exe").parent_path().parent_path();
  if (!fs::exists(prefix / "lib/libgpumemtrace.so")) {
    throw Error("cannot find " + (prefix / "lib/libgpumemtrace.so").string() +
                ", which belongs beside this command");
  }
  return prefix / "lib";
}

void preload_profiler(const ScratchFolder& scratch) {
  const fs::path library = loadable_folder(scratch) / "libgpumemtrace.so";
  // After any other preload, since a sanitizer's runtime insists on being first.
  add_to_list("LD_PRELOAD", library, false);
  add_to_list("ASAN_OPTIONS", "verify_asan_link_order=0", true);
  // The library sets this too, but only after the program's own libraries have been initialized.
  setenv("NVTX_INJECTION64_PATH", library.c_str(), 0);
}

void use_simulator(const ScratchFolder& scratch, const std::string& gpus) {
  const fs::path folder = loadable_folder(scratch) / "gpumemtrace/sim";
  check_gpus(folder / "libcuda.so.1", gpus);
  setenv("GPUMEMTRACE_SIM", gpus.c_str(), 1);
  setenv("GPUMEMTRACE_CUPTI_LIBRARY", (folder / "libcupti.so.13").c_str(), 0);
  add_to_list("LD_LIBRARY_PATH", folder, true);
  // NVIDIA's runtime and libraries cannot run on the simulator, and a program's RPATH finds them.
  for (const char* library :
       {"libcudart.so.13", "libcudart.so.12", "libcublas_stand_in.so.1", "libcudnn_stand_in.so.1",
        "libnccl_stand_in.so.1", "libtracing_stand_in.so.1"})
    add_to_list("LD_PRELOAD", folder / library, false);
}

int run_and_wait(const std::vector<std::string>& command) {
  sigset_t watched;
  sigset_t before;
  sigemptyset(&watched);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM}) {
    sigaddset(&watched, signal);
  }
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &watched, &before);
  const pid_t child = start(command, before);
  int status = 0;
  while (waitpid(child, &status, WNOHANG) != child) {
    siginfo_t info{};
    const int signal = sigwaitinfo(&watched, &info);
    // The terminal signals the whole process group, so the program has had that one already.
    if (signal > 0 && signal != SIGCHLD && info.si_code != SI_KERNEL) kill(child, signal);
  }
  // Those that came for the program must not cost us its report.
  for (const timespec at_once{}; sigtimedwait(&watched, nullptr, &at_once) > 0;) {
  }
  sigprocmask(SIG_SETMASK, &before, nullptr);
  return status;
}

int exit_status_of(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

}  // namespace gpumemtrace::cli
