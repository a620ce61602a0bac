// Every way of opening an NVTX range. Sizes are distinct powers of two, so sums name their parts.
#include <dlfcn.h>

#include <thread>

#include "gpu.h"

static nvtxEventAttributes_t message(nvtxMessageType_t type, nvtxMessageValue_t value) {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = sizeof attributes;
  attributes.messageType = type;
  attributes.message = value;
  return attributes;
}

static void push(nvtxDomainHandle_t domain, const char* name) {
  const auto attributes = message(NVTX_MESSAGE_TYPE_ASCII, {.ascii = name});
  nvtxDomainRangePushEx(domain, &attributes);
}

SCENARIO(nested_ranges) {
  use_device(0);
  const CUdeviceptr outside = allocate(16 * MiB);
  CUdeviceptr kept[2];
  note("outer_depth", nvtxRangePushA("train"));
  for (CUdeviceptr& block : kept) {
    note("inner_depth", nvtxRangePushA("forward"));
    const CUdeviceptr scratch = allocate(4 * MiB);
    block = allocate(MiB);
    CHECK(cuMemFree(scratch));
    note("popped_depth", nvtxRangePop());
  }
  nvtxRangePop();
  const Range cleanup("cleanup");
  CHECK(cuMemFree(kept[0]));
  CHECK(cuMemFree(outside));
}

SCENARIO(message_forms) {
  use_device(0);
  char reused[] = "copied";
  nvtxRangePushA(reused);
  reused[0] = 'X';
  allocate(KiB);
  nvtxRangePop();

  nvtxRangePushW(L"wide \u00e9\u4e16\U0001F600");
  allocate(2 * KiB);
  nvtxRangePop();

  nvtxDomainHandle_t domain = nvtxDomainCreateW(L"d\u00f6main");
  size_t size_bytes = 4 * KiB;
  for (nvtxStringHandle_t name : {nvtxDomainRegisterStringA(domain, "registered"),
                                  nvtxDomainRegisterStringW(domain, L"registered wide")}) {
    const auto attributes = message(NVTX_MESSAGE_TYPE_REGISTERED, {.registered = name});
    nvtxDomainRangePushEx(domain, &attributes);
    allocate(size_bytes);
    nvtxDomainRangePop(domain);
    size_bytes *= 2;
  }

  const auto attributes = message(NVTX_MESSAGE_TYPE_UNICODE, {.unicode = L"extended"});
  nvtxRangePushEx(&attributes);
  allocate(16 * KiB);
  nvtxRangePop();
}

SCENARIO(range_named) {
  use_device(0);
  const Range range(argument(0));
  allocate(MiB);
}

SCENARIO(domains) {
  use_device(0);
  nvtxDomainHandle_t library = nvtxDomainCreateA("library");
  nvtxRangePushA("step");
  push(library, "reduce");
  allocate(KiB);
  nvtxRangePop();  // Closes "step", although "reduce" was pushed later.
  allocate(2 * KiB);
  nvtxDomainRangePop(library);
  allocate(4 * KiB);
}

SCENARIO(unbalanced_ranges) {
  use_device(0);
  note("extra_pop_is_negative", nvtxRangePop() < 0);
  nvtxRangeEnd(12345);
  nvtxRangePushA("closed");
  allocate(KiB);
  nvtxRangePop();
  nvtxRangePop();
  nvtxRangePushA("never closed");
  allocate(2 * KiB);
}

SCENARIO(overlapping_ranges) {
  CUcontext context = use_device(0);
  const nvtxRangeId_t first = nvtxRangeStartA("first");
  allocate(KiB);
  const nvtxRangeId_t second = nvtxRangeStartW(L"second");
  std::thread([&] {
    CHECK(cuCtxSetCurrent(context));
    allocate(2 * KiB);
    nvtxRangeEnd(first);
  }).join();
  allocate(4 * KiB);
  nvtxRangeEnd(second);
  allocate(8 * KiB);
}

SCENARIO(two_nvtx_instances) {
  use_device(0);
  void* plugin = open_library(argument(0), RTLD_LOCAL);
  const auto plugin_push = find<void(const char*, const char*)>(plugin, "plugin_push");
  nvtxRangePushA("program");
  plugin_push(nullptr, "plugin");
  allocate(KiB);
  nvtxRangePop();
  nvtxRangePop();

  nvtxDomainHandle_t domain = nvtxDomainCreateA("shared");
  push(domain, "program");
  plugin_push("shared", "plugin");
  nvtxDomainRangePop(domain);
  allocate(2 * KiB);
  nvtxDomainRangePop(domain);
}

SCENARIO(threads_without_ranges) {
  CUcontext context = use_device(0);
  const auto allocate_on_new_thread = [&](size_t size_bytes) {
    std::thread([&] {
      CHECK(cuCtxSetCurrent(context));
      allocate(size_bytes);
    }).join();
  };
  const Range range("backward");
  allocate_on_new_thread(KiB);

  std::thread([&] {
    CHECK(cuCtxSetCurrent(context));
    const Range rival("loader");
    allocate(2 * KiB);
    allocate_on_new_thread(4 * KiB);  // Two threads have ranges now, so neither is charged.
  }).join();
  allocate_on_new_thread(8 * KiB);
}
