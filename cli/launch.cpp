// The scratch folder, and the loader's variables.
#include "cli/launch.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <sstream>

#include "base/environment.h"
#include "report/report.h"
#include "run/manifest.h"

namespace gpumemtrace::cli {
namespace {

namespace fs = std::filesystem;

void extend_list(const char* variable, const std::string& entry, bool first) {
  const std::string rest = value_of_variable(variable);
  const std::string list = rest.empty() ? entry : first ? entry + ':' + rest : rest + ':' + entry;
  setenv(variable, list.c_str(), 1);
}

// The library puts the entry back for a descendant that is started without it.
void add_to_list(const char* variable, const std::string& entry, bool first) {
  extend_list(variable, entry, first);
  const std::string note =
      std::string(first ? run::put_first_prefix : run::put_last_prefix) + variable;
  extend_list(note.c_str(), entry, first);
}

// The loader splits its lists at spaces and colons, and has no way to quote them.
fs::path loadable_folder(const ScratchFolder& scratch) {
  fs::path folder = library_folder();
  if (folder.string().find_first_of(" :") == std::string::npos) return folder;
  fs::path link = scratch.path() / "lib";
  if (!fs::is_symlink(link)) fs::create_directory_symlink(folder, link);
  return link;
}

// Returns the loaded driver.
void* check_gpus(const fs::path& driver, const std::string& gpus) {
  void* library = dlopen(driver.c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* check = library != nullptr ? dlsym(library, "gpumemtrace_sim_check") : nullptr;
  if (check == nullptr) throw Error(std::string("cannot load the simulator: ") + dlerror());
  if (const char* complaint = reinterpret_cast<const char* (*)(const char*)>(check)(gpus.c_str())) {
    throw Error("--sim=" + gpus + ": " + complaint);
  }
  return library;
}

}  // namespace

ScratchFolder::ScratchFolder() {
  std::string name = fs::absolute(fs::temp_directory_path() / "gpumemtrace-XXXXXX");
  if (mkdtemp(name.data()) == nullptr)
    throw Error("cannot make " + name + ": " + std::strerror(errno));
  path_ = fs::canonical(name);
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
  // We pass every call on to the preloads after us, and one before us may not do the same.
  add_to_list("LD_PRELOAD", library, true);
  // AddressSanitizer's runtime would otherwise insist on being first.
  add_to_list("ASAN_OPTIONS", "verify_asan_link_order=0", true);
  // The library sets this too, but only after the program's own libraries have been initialized.
  setenv("NVTX_INJECTION64_PATH", library.c_str(), 0);
}

void play_lone_rank(uint32_t world_size, const std::string& gpus) {
  const std::string size = std::to_string(world_size);
  const auto local_size =
      std::to_string(std::clamp<uint64_t>(std::strtoul(gpus.c_str(), nullptr, 10), 1, world_size));
  for (const char* name : {"WORLD_SIZE", "GPUMEMTRACE_SIM_WORLD_SIZE"})
    setenv(name, size.c_str(), 1);
  for (const char* name : {"LOCAL_WORLD_SIZE", "GPUMEMTRACE_SIM_LOCAL_WORLD_SIZE"})
    setenv(name, local_size.c_str(), 1);
  for (const char* name : {"RANK", "LOCAL_RANK", "GROUP_RANK"}) setenv(name, "0", 1);
  // In a large job, PyTorch would otherwise wait for the ids of several roots.
  setenv("TORCH_NCCL_RANKS_PER_ROOT", size.c_str(), 1);
  // Scripts read these, but nothing connects to them.
  setenv("MASTER_ADDR", "127.0.0.1", 1);
  setenv("MASTER_PORT", "29500", 0);
}

std::vector<Card> simulated_cards(const std::string& gpus) {
  void* driver = check_gpus(library_folder() / "gpumemtrace/sim/libcuda.so.1", gpus);
  void* list = dlsym(driver, "gpumemtrace_sim_cards");
  if (list == nullptr) throw Error("the simulator is of another release than this command");
  std::istringstream lines(reinterpret_cast<const char* (*)()>(list)());
  std::vector<Card> cards;
  for (Card card; lines >> card.key >> card.total_bytes >> card.context_bytes;)
    cards.push_back(card);
  return cards;
}

void use_simulator(const ScratchFolder& scratch, const std::string& gpus) {
  const fs::path folder = loadable_folder(scratch) / "gpumemtrace/sim";
  check_gpus(folder / "libcuda.so.1", gpus);
  setenv("GPUMEMTRACE_SIM", gpus.c_str(), 1);
  setenv("GPUMEMTRACE_CUPTI_LIBRARY", (folder / "libcupti.so.13").c_str(), 0);
  add_to_list("LD_LIBRARY_PATH", folder, true);
  add_to_list("PYTHONPATH", folder / "python", true);
  // NVIDIA's runtime and libraries cannot run on the simulator, and a program's RPATH finds them.
  for (const char* library :
       {"libcudart.so.13", "libcudart.so.12", "libcublas_stand_in.so.1", "libcudnn_stand_in.so.1",
        "libcufft_stand_in.so.1", "libcusolver_stand_in.so.1", "libcusparse_stand_in.so.1",
        "libnccl_stand_in.so.1", "libtracing_stand_in.so.1", "liblook_up_stand_in.so.1"})
    add_to_list("LD_PRELOAD", folder / library, false);
}

}  // namespace gpumemtrace::cli
