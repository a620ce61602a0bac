// The file names by which libraries are known.
#include "base/libraries.h"

#include <algorithm>
#include <utility>

namespace gpumemtrace::ledger {
namespace {

constexpr auto prefixes = std::to_array<std::pair<std::string_view, Owner>>({
    {"libcublas", Owner::cublas},
    {"libcudnn", Owner::cudnn},
    {"libcufft", Owner::cufft},
    {"libnccl", Owner::nccl},
    {"libmpi.", Owner::mpi},
    {"libmpi_", Owner::mpi},
    {"libmpich", Owner::mpi},
    {"libopen-pal", Owner::mpi},
    {"libmca_", Owner::mpi},
    {"mca_", Owner::mpi},
    {"libucp.", Owner::mpi},
    {"libuct", Owner::mpi},
    {"libfabric", Owner::mpi},
    {"libcusparse", Owner::other_library},
    {"libcusolver", Owner::other_library},
    {"libcurand", Owner::other_library},
    {"libcutensor", Owner::other_library},
    {"libcufile", Owner::other_library},
    {"libnvinfer", Owner::other_library},
    {"libnvshmem", Owner::other_library},
    {"libnvjpeg", Owner::other_library},
    {"libnpp", Owner::other_library},
    {"libc10", Owner::framework},
    {"libtorch", Owner::framework},
    {"libtensorflow", Owner::framework},
    {"libonnxruntime", Owner::framework},
    {"librmm", Owner::framework},
    {"xla_cuda", Owner::framework},
});

constexpr auto plumbing = std::to_array<std::string_view>(
    {"libcuda.", "libcudart", "libcupti", "libc.", "libc-", "libpthread", "libstdc++", "libc++",
     "libgcc_s", "ld-linux", "libffi", "libgomp", "libasan", "libtsan"});

}  // namespace

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

Owner owner_of_module(std::string_view path) {
  for (const auto& [prefix, owner] : prefixes) {
    if (file_name(path).starts_with(prefix)) return owner;
  }
  return Owner::program;
}

bool is_plumbing(std::string_view path) {
  return std::any_of(plumbing.begin(), plumbing.end(),
                     [&](std::string_view prefix) { return file_name(path).starts_with(prefix); });
}

Owner owner_of_stack(std::span<const Owner> callers) {
  Owner library = Owner::program;
  for (const Owner caller : callers) {
    if (caller <= Owner::framework) return library == Owner::program ? caller : library;
    library = caller;
  }
  return library;
}

}  // namespace gpumemtrace::ledger
