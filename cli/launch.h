// Prepares the environment in which a program runs under the preload.
#pragma once

#include <filesystem>
#include <string>

namespace gpumemtrace::cli {

// A folder of our own, removed with its contents.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// The folder with libgpumemtrace.so, found from this program's own place.
std::filesystem::path library_folder();

// These change this process's environment, which the program then inherits.
void preload_profiler(const ScratchFolder& scratch);
void use_simulator(const ScratchFolder& scratch, const std::string& gpus);

}  // namespace gpumemtrace::cli
