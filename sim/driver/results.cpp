// A kernel's arguments are not read, so each kernel is taken to write to every block.
//
// Under PyTorch, the code in sim/python knows better: it sees each operation with its tensors. It
// marks the thread as watched for the length of the operation, and judges the reads itself.
#include "driver/results.h"

#include <algorithm>
#include <atomic>

#include "driver/books.h"
#include "driver/remarks.h"

namespace sim {
namespace {

thread_local Watch watch;
std::atomic<uint64_t> kernels{0};
std::atomic<uint64_t> unwatched_kernels{0};

void count_kernel() {
  ++kernels;
  if (watch.depth == 0) ++unwatched_kernels;
  if (watch.depth > 0) ++watch.kernels;
}

}  // namespace

void skip_kernel() {
  count_kernel();
  // The host reads managed memory with no call, so any kernel may be the one that it waits for.
  static bool has_said_so = false;
  if (watch.depth == 0 && !has_said_so && tally_for(Place::managed, nullptr).live > 0) {
    has_said_so = true;
    remark_after_call(Remark::read_back, "managed memory");
  }
}

void note_filled(Allocation& block) { block.kernels_before_fill = kernels; }

void note_copied(Allocation& target, const Allocation& source) {
  target.kernels_before_fill = std::min(target.kernels_before_fill, source.kernels_before_fill);
}

void note_read(const Allocation& source, Bytes target, size_t size_bytes) {
  if (watch.depth == 0) {
    if (source.kernels_before_fill != kernels) remark_after_call(Remark::read_back, "a copy");
    return;
  }
  ++watch.reads;
  if (watch.answer < 0) return;
  clear_bytes(target, size_bytes);
  copy_bytes(target, {kHostMemory, reinterpret_cast<uintptr_t>(&watch.answer)},
             std::min(size_bytes, sizeof watch.answer));
}

}  // namespace sim

extern "C" void gpumemtrace_sim_skip_work() { sim::count_kernel(); }
extern "C" void* gpumemtrace_sim_watch() { return &sim::watch; }
extern "C" void* gpumemtrace_sim_unwatched_kernels() { return &sim::unwatched_kernels; }
