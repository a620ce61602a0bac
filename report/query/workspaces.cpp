// Knows a workspace by the functions of PyTorch that ask for nothing else.
#include "report/query/workspaces.h"

#include <algorithm>
#include <array>

namespace gpumemtrace::report {
namespace {

constexpr auto workspace_functions =
    std::to_array<std::string_view>({"at::native::allocate_workspace",
                                     "at::native::run_single_conv", "at::native::run_fused_conv"});

}  // namespace

bool is_workspace_request(const Origin& request) {
  return std::ranges::any_of(request.stack, [](const auto& frame) {
    return std::ranges::count(workspace_functions, frame->function) > 0;
  });
}

}  // namespace gpumemtrace::report
