// Prepares the environment in which a program runs under the preload.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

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

// Makes the program rank 0 of a job whose other ranks do not exist.
void play_lone_rank(uint32_t world_size, const std::string& gpus);

struct Card {
  std::string key;
  uint64_t total_bytes = 0;
  uint64_t context_bytes = 0;
};

// The simulator's models, smallest first. Throws Error if it does not accept `gpus`.
std::vector<Card> simulated_cards(const std::string& gpus);

}  // namespace gpumemtrace::cli
