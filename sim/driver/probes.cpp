// docs/simulator.md lists these kernels.
#include "driver/probes.h"

#include "driver/context.h"
#include "driver/copy.h"
#include "driver/heap.h"

namespace sim {
namespace {

// Each is the end of a mangled name, so the parameters must match too. Each stores __CUDA_ARCH__ in
// the int that its one argument points at.
constexpr std::string_view kArchitectureProbes[] = {
    "22query_cuda_kernel_archEPi",  // Kokkos
};

// Each is a part of the name of a kernel of CUB or Thrust.
constexpr std::string_view kCountingKernels[] = {"DeviceSelectSweepKernel",
                                                 "DeviceUniqueByKeySweepKernel",
                                                 "DeviceReduceByKeyKernel",
                                                 "DeviceRleSweepKernel",
                                                 "DeviceThreeWayPartitionKernel",
                                                 "CopyIfAgent",
                                                 "UniqueAgent",
                                                 "UniqueByKeyAgent",
                                                 "__partition14PartitionAgent",
                                                 "ReduceByKeyAgent",
                                                 "SetOpAgent"};

}  // namespace

bool counts_its_output(std::string_view kernel) {
  const auto has = [&](std::string_view part) { return kernel.find(part) != kernel.npos; };
  return has("cub") && std::ranges::any_of(kCountingKernels, has);
}

std::function<void()> probe_action(std::string_view kernel, void** arguments) {
  const auto matches = [&](std::string_view ending) { return kernel.ends_with(ending); };
  if (arguments == nullptr || std::ranges::none_of(kArchitectureProbes, matches)) return {};
  const CUdeviceptr target = deref(static_cast<const CUdeviceptr*>(arguments[0]));
  const Model& model = current_context().device->model;
  const int architecture = 100 * model.major + 10 * model.minor;
  return [=] { copy_now(target, as_address(&architecture), sizeof(architecture)); };
}

}  // namespace sim
