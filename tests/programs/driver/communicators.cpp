// Communicators of the stand-in for NCCL, made by the program or by a library that it calls.
#include <dlfcn.h>

#include <thread>

#include "gpu.h"

namespace {

struct NcclId {
  char bytes[128];
};
void* nccl = nullptr;

CUdeviceptr make_communicator(size_t ranks) {
  CUdeviceptr communicator = 0;
  CHECK(find<int(CUdeviceptr*, int, NcclId, int)>(nccl, "ncclCommInitRank")(
      &communicator, static_cast<int>(ranks), {}, 0));
  return communicator;
}

}  // namespace

SCENARIO(nccl_inside_a_library) {
  use_device(0);
  find<CUdeviceptr(size_t)>(open_library(argument(0), RTLD_LOCAL), "ncclProxyService")(MiB);
}

// The arguments are NCCL, a library that makes a communicator and keeps it, and what the program
// itself then does.
SCENARIO(communicators) {
  CUcontext context = use_device(0);
  nccl = open_library(argument(0), RTLD_LOCAL);
  if (!argument_is(1, "none")) {
    find<void(void*)>(open_library(argument(1), RTLD_LOCAL),
                      "plugin_join")(find_symbol(nccl, "ncclCommInitRank"));
  }
  if (argument_is(2, "loses_one")) make_communicator(2);
  for (int round = 0; argument_is(2, "piles_them_up") && round < 24; ++round) make_communicator(2);
  if (argument_is(2, "destroys_one"))
    CHECK(find<int(CUdeviceptr)>(nccl, "ncclCommDestroy")(make_communicator(2)));
  if (argument_is(2, "loses_a_block_on_a_thread")) {
    std::thread([context] {
      CHECK(cuCtxSetCurrent(context));
      allocate(MiB);
    }).join();
  }
}
