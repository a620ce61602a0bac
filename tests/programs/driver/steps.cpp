// `driver steps WORD...` does what each word says, so that a test can hold its whole program.
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <deque>
#include <map>
#include <string>

#include "gpu.h"

namespace {

std::deque<CUdeviceptr> step_blocks;

size_t size_in(const std::string& text) { return std::stoull(text); }

void free_twice() {
  const CUdeviceptr block = allocate(100);
  CHECK(cuMemFree(block));
  EXPECT(CUDA_ERROR_INVALID_VALUE, cuMemFree_v2(block));
}

// Each request makes a block, which the request after the next frees. One near the end is large.
void serve_requests(size_t count) {
  for (size_t request = 0; request < count + 2; ++request) {
    const Range range(("request " + std::to_string(request)).c_str());
    if (request < count) step_blocks.push_back(allocate(request == count - 5 ? 3000 : 1000));
    if (request < 2) continue;
    CHECK(cuMemFree(step_blocks.front()));
    step_blocks.pop_front();
  }
}

void register_host_memory(size_t size_bytes) {
  CHECK(cuMemHostRegister(std::aligned_alloc(4096, size_bytes), size_bytes, 0));
}

void outlive(pid_t pid) {
  while (kill(pid, 0) == 0) usleep(1000);
}

using Text = const std::string&;
const std::map<std::string, void (*)(Text)> step_words{
    {"gpu", [](Text it) { use_device(std::stoi(it)); }},
    {"count", [](Text) { CHECK(cuInit(0)); }},
    {"push", [](Text it) { nvtxRangePushA(it.c_str()); }},
    {"pop", [](Text) { nvtxRangePop(); }},
    {"keep", [](Text it) { step_blocks.push_back(allocate(size_in(it))); }},
    {"use", [](Text it) { CHECK(cuMemFree(allocate(size_in(it)))); }},
    {"managed",
     [](Text it) {
       CUdeviceptr block = 0;
       CHECK(cuMemAllocManaged(&block, size_in(it), CU_MEM_ATTACH_GLOBAL));
       CHECK(cuMemFree(block));
     }},
    {"refused",
     [](Text it) {
       CUdeviceptr block = 0;
       EXPECT(CUDA_ERROR_OUT_OF_MEMORY,
              cuMemAlloc(&block, it.empty() ? size_t{1} << 45 : size_in(it)));
     }},
    {"free_twice", [](Text) { free_twice(); }},
    {"register", [](Text it) { register_host_memory(size_in(it)); }},
    {"requests", [](Text it) { serve_requests(size_in(it)); }},
    {"outlive", [](Text it) { outlive(std::stoi(it)); }},
    {"user", [](Text it) { CHECK(setuid(static_cast<uid_t>(size_in(it)))); }},
    {"system", [](Text it) { note("status", static_cast<uint64_t>(std::system(it.c_str()))); }},
    {"clearenv", [](Text) { clearenv(); }},
    {"kill", [](Text) { raise(SIGKILL); }},
    {"exit", [](Text it) { std::exit(std::stoi(it)); }},
    {"_exit", [](Text it) { _exit(std::stoi(it)); }},
    {"_exit_in_handler",
     [](Text) {
       std::signal(SIGUSR1, [](int) { _exit(0); });
       raise(SIGUSR1);
     }},
};

}  // namespace

SCENARIO(steps) {
  for (int at = 0; at < argument_count(); ++at) {
    const std::string word = argument(at);
    const size_t equals = std::min(word.find('='), word.size());
    step_words.at(word.substr(0, equals))(word.substr(std::min(equals + 1, word.size())));
  }
}
