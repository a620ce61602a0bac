// Tells, from a module's file name, which library a block belongs to.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace gpumemtrace::ledger {

enum class Owner : uint8_t { program, framework, cublas, cudnn, cufft, nccl, mpi, other_library };

inline constexpr auto owner_names = std::to_array<std::string_view>(
    {"program", "framework", "cuBLAS", "cuDNN", "cuFFT", "NCCL", "MPI", "other CUDA library"});
inline constexpr size_t owner_count = owner_names.size();

std::string_view file_name(std::string_view path);
Owner owner_of_module(std::string_view path);

// The driver, the runtime and the C and C++ libraries, which only pass calls on.
bool is_plumbing(std::string_view path);

// Of a stack's modules, innermost first. The library that the program or its framework called
// is the owner, so that cuBLAS working for cuDNN counts as cuDNN.
Owner owner_of_stack(std::span<const Owner> callers);

}  // namespace gpumemtrace::ledger
