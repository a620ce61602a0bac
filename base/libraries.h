// The one table of the libraries that the profiler knows by name.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace gpumemtrace {

// Whose memory a block is. The numbers are part of the state file's format.
enum class Owner : uint8_t {
  program = 0,
  framework = 1,
  cublas = 2,
  cudnn = 3,
  cufft = 4,
  nccl = 5,
  mpi = 6,
  other_library = 7,
};

inline constexpr auto owner_names = std::to_array<std::string_view>(
    {"program", "framework", "cuBLAS", "cuDNN", "cuFFT", "NCCL", "MPI", "other CUDA library"});
constexpr std::string_view name_of(Owner owner) {
  return owner_names.at(static_cast<size_t>(owner));
}

// A library's job in a process, for the jobs that the profiler handles specially.
enum class Role : uint8_t {
  other,
  driver,
  drivers_helper,
  cupti,
  runtime,
  c_library,
  threads,
  loader,
  language_support,
  python,
  profiler,
};

// Which of the memory that a library takes from CUDA is a cache that it keeps for reuse.
enum class Caches : uint8_t { nothing, pinned_memory, all_memory };

struct KnownLibrary {
  std::string_view prefix;  // Its file name starts with this.
  Role role = Role::other;
  Owner owner = Owner::program;
  // Its functions' names start with this, which identifies it when it is linked statically.
  std::string_view function_prefix;
  std::string_view allocator;  // The allocator whose segments the cached memory is.
  Caches caches = Caches::nothing;
};

// Gives a blank row for a library that is not in the table.
const KnownLibrary& known_library(std::string_view path);
inline Role role_of(std::string_view path) { return known_library(path).role; }
inline Owner owner_of_module(std::string_view path) { return known_library(path).owner; }

// Gives Owner::program for a function that belongs to no library in the table.
Owner owner_of_function(std::string_view function);

// "cublasCreate" has the prefix "cublas", and a user's "cublas_test" does not.
bool has_api_prefix(std::string_view function, std::string_view prefix);

// Whether it is the driver, the runtime, or a C or C++ library, all of which only pass calls on.
bool is_plumbing(std::string_view path);

// Whether the allocator makes one allocation from CUDA for each of its blocks, and so carves
// nothing up. `is_virtual` says that the allocation came through CUDA's virtual memory functions.
bool allocates_each_block(std::string_view allocator, bool is_virtual);

// Whether the owner is a library that the program or its framework calls.
constexpr bool is_library(Owner owner) {
  return owner != Owner::program && owner != Owner::framework;
}

// Takes the owners of a stack's modules, innermost first. The library that the program or its
// framework called is the owner, so that cuBLAS working for cuDNN counts as cuDNN.
Owner owner_of_stack(std::span<const Owner> callers);

}  // namespace gpumemtrace
