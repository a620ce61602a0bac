// Programs that go past the profiler's limits.
#include <dlfcn.h>
#include <glob.h>
#include <sys/stat.h>

#include <string>

#include "gpu.h"
#include "peak_rss.h"

namespace {

void note_footprint(const std::string& when) {
  note((when + "_rss_bytes").c_str(), peak_rss_bytes());
  glob_t found{};
  struct stat status {};
  CHECK(glob("*.state", 0, nullptr, &found));
  CHECK(stat(found.gl_pathv[0], &status));
  globfree(&found);
  note((when + "_state_bytes").c_str(), status.st_size);
}

// CUPTI's buffers pile up for as long as its thread gets no processor. With this wait, the
// footprint is the profiler's alone.
void let_cupti_catch_up() {
  static void* const cupti = dlopen("libcupti.so.13", RTLD_LAZY | RTLD_NOLOAD);
  if (cupti != nullptr) CHECK(find<int(uint32_t)>(cupti, "cuptiActivityFlushAll")(0));
}

std::string in_letters(int number) {
  std::string name;
  for (; number > 0; number /= 26) name += static_cast<char>('a' + number % 26);
  return name;
}

}  // namespace

SCENARIO(many_names) {
  use_device(0);
  const bool registered = argument_is(0, "registered");
  for (int step = 1, steps = number_argument(1); step <= steps; ++step) {
    const std::string name =
        argument_is(0, "letters") ? in_letters(step) : "step " + std::to_string(step);
    nvtxEventAttributes_t range{.version = NVTX_VERSION, .size = sizeof range};
    range.messageType = registered ? NVTX_MESSAGE_TYPE_REGISTERED : NVTX_MESSAGE_TYPE_ASCII;
    range.message.ascii = name.c_str();
    if (registered) range.message.registered = nvtxDomainRegisterStringA(nullptr, name.c_str());
    nvtxRangePushEx(&range);
    if (step % 1000 == 0) allocate(KiB);
    nvtxRangePop();
  }
  note_footprint("last");
}

SCENARIO(deep_nesting) {
  use_device(0);
  constexpr int depth = 5000;
  for (int level = 0; level < depth; ++level) EXPECT(level, nvtxRangePushA("deeper"));
  allocate(MiB);
  for (int level = depth; level-- > 0;) EXPECT(level, nvtxRangePop());
  const Range range("afterwards");
  allocate(2 * MiB);
}

SCENARIO(hostile_names) {
  use_device(0);
  for (const std::string& name :
       {std::string("\"quoted\\\n"), std::string("\x1b]0;title\a\x1b[2J\r"),
        std::string("bad \xff\xc3( \xc2\x9b"), std::string(MiB, 'x')}) {
    const Range range(name.c_str());
    allocate(MiB);
  }
}

// Four events a round: push, allocate, free and pop.
SCENARIO(soak) {
  use_device(0);
  for (int round = 0, rounds = number_argument(0) / 4; round < rounds; ++round) {
    if (round == rounds / 4) note_footprint("early");
    if (round % 4096 == 0) let_cupti_catch_up();
    const Range range("request");
    CHECK(cuMemFree(allocate(KiB + round % 1000)));
  }
  note_footprint("last");
}

SCENARIO(soak_pools) {
  use_device(0);
  CUmemPoolProps properties{CU_MEM_ALLOCATION_TYPE_PINNED};
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  for (int round = 0, rounds = number_argument(0); round < rounds; ++round) {
    if (round == rounds / 4) note_footprint("early");
    if (round % 512 == 0) let_cupti_catch_up();
    CUmemoryPool pool = nullptr;
    CUdeviceptr block = 0;
    CHECK(cuMemPoolCreate(&pool, &properties));
    CHECK(cuMemAllocFromPoolAsync(&block, 100, pool, nullptr));
    CHECK(cuMemFreeAsync(block, nullptr));
    CHECK(cuMemPoolDestroy(pool));
  }
  note_footprint("last");
}

namespace {

// Leaks from four lines at the bottom of 60 frames. The bits of `route` choose one of 16,384 paths.
void leak_deep_down(int frames, unsigned route) {
  if (frames > 0) {
    if (frames > 14 || (route >> (frames - 1) & 1) == 0) return leak_deep_down(frames - 1, route);
    return leak_deep_down(frames - 1, route);
  }
  allocate(512);
  allocate(512);
  allocate(512);
  allocate(512);
}

}  // namespace

// usage: deep_leaks numbered|distinct STEPS
SCENARIO(deep_leaks) {
  use_device(0);
  const bool is_distinct = argument_is(0, "distinct");
  for (int step = 0, steps = number_argument(1); step < steps; ++step) {
    const Range range(("step " + std::to_string(step)).c_str());
    leak_deep_down(60, is_distinct ? step : 0);
  }
}

SCENARIO(churn_for) {
  use_device(0);
  for (int rounds = number_argument(0); rounds > 0; --rounds) CHECK(cuMemFree(allocate(KiB)));
}
