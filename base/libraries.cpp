// The table of known libraries, and the look-ups in it.
#include "base/libraries.h"

#include <algorithm>

#include "base/text.h"

namespace gpumemtrace {
namespace {

// The first row that matches a file name is the one that counts.
constexpr auto libraries = std::to_array<KnownLibrary>({
    {"libcuda.so", Role::driver},
    {"libcudart", Role::runtime},
    {"libcupti", Role::cupti},
    {"libnvidia-", Role::drivers_helper},
    {"libnvperf", Role::drivers_helper},
    {"libc.so", Role::c_library},
    {"libc-", Role::c_library},
    {"libpthread", Role::threads},
    {"ld-linux", Role::loader},
    {"libstdc++", Role::language_support},
    {"libc++", Role::language_support},
    {"libgcc_s", Role::language_support},
    {"libffi", Role::language_support},
    {"libgomp", Role::language_support},
    {"libasan", Role::language_support},
    {"libtsan", Role::language_support},
    {"libpython", Role::python},
    {"python", Role::python},
    {"libgpumemtrace", Role::profiler},
    {"libc10_cuda", {}, Owner::framework, {}, "pytorch", Caches::all_memory},
    {"libtorch_cuda", {}, Owner::framework, {}, "pytorch", Caches::pinned_memory},
    {"libcublas", {}, Owner::cublas, "cublas"},
    {"libcudnn", {}, Owner::cudnn, "cudnn"},
    {"libcufft", {}, Owner::cufft, "cufft"},
    {"libnccl", {}, Owner::nccl, "nccl"},
    {"libmpi.", {}, Owner::mpi, "MPI_"},
    {"libmpi_", {}, Owner::mpi, "PMPI_"},
    {"libmpich", {}, Owner::mpi},
    {"libopen-pal", {}, Owner::mpi},
    {"libmca_", {}, Owner::mpi},
    {"mca_", {}, Owner::mpi},
    {"libucp.", {}, Owner::mpi},
    {"libuct", {}, Owner::mpi},
    {"libfabric", {}, Owner::mpi},
    {"libcusparse", {}, Owner::other_library},
    {"libcusolver", {}, Owner::other_library},
    {"libcurand", {}, Owner::other_library},
    {"libcutensor", {}, Owner::other_library},
    {"libcufile", {}, Owner::other_library},
    {"libnvinfer", {}, Owner::other_library},
    {"libnvshmem", {}, Owner::other_library},
    {"libnvjpeg", {}, Owner::other_library},
    {"libnpp", {}, Owner::other_library},
    {"libc10", {}, Owner::framework},
    {"libtorch", {}, Owner::framework},
    {"libtensorflow", {}, Owner::framework},
    {"libonnxruntime", {}, Owner::framework},
    {"librmm", {}, Owner::framework},
    {"xla_cuda", {}, Owner::framework},
});

constexpr KnownLibrary unknown_library;

// The allocators that ask CUDA for each block.
struct DirectAllocator {
  std::string_view name;
  bool carves_virtual_memory = false;
};
constexpr auto direct_allocators = std::to_array<DirectAllocator>({{"kokkos"}, {"ggml", true}});

}  // namespace

const KnownLibrary& known_library(std::string_view path) {
  const std::string_view name = file_name(path);
  const auto* found = std::ranges::find_if(
      libraries, [&](const KnownLibrary& library) { return name.starts_with(library.prefix); });
  return found == libraries.end() ? unknown_library : *found;
}

bool has_api_prefix(std::string_view function, std::string_view prefix) {
  return function.size() > prefix.size() && function.starts_with(prefix) &&
         function[prefix.size()] >= 'A' && function[prefix.size()] <= 'Z';
}

Owner owner_of_function(std::string_view function) {
  for (const KnownLibrary& library : libraries) {
    if (!library.function_prefix.empty() && has_api_prefix(function, library.function_prefix))
      return library.owner;
  }
  return Owner::program;
}

bool is_plumbing(std::string_view path) {
  const Role role = role_of(path);
  return role != Role::other && role != Role::drivers_helper && role != Role::python &&
         role != Role::profiler;
}

bool allocates_each_block(std::string_view allocator, bool is_virtual) {
  const auto* found = std::ranges::find(direct_allocators, allocator, &DirectAllocator::name);
  return found != direct_allocators.end() && !(is_virtual && found->carves_virtual_memory);
}

Owner owner_of_stack(std::span<const Owner> callers) {
  Owner library = Owner::program;
  for (const Owner caller : callers) {
    if (!is_library(caller)) return library == Owner::program ? caller : library;
    library = caller;
  }
  return library;
}

}  // namespace gpumemtrace
