// PyTorch's engine runs each node of a backward pass through one function. This stands in front of
// it, and notes which node the thread is in.
#include <atomic>
#include <cstring>

#include "preload/allocators/allocator.h"
#include "preload/host/loader.h"

// The mangled name has the types of the arguments, so a release that changes them is left alone.
// clang-format off
#define EVALUATE_FUNCTION STANDS_IN_FOR("_ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeERNS0_11InputBufferERKS2_INS0_10ReadyQueueEE")
// clang-format on

namespace gpumemtrace::preload {
namespace {

using Evaluate = void (*)(void*, void*, const char*, void*, void*);

// The caller was linked against the real function, so its own library leads to it.
Evaluate real_evaluate(const void* caller) {
  static constinit std::atomic<void*> real;
  if (real.load(std::memory_order_acquire) == nullptr) {
    as_profiler([&] {
      const DlerrorKeeper keeper;
      const auto module = module_at(key_of(caller));
      void* found = next_symbol(EVALUATE_FUNCTION);
      void* library = found == nullptr && module ? open_if_loaded(module->path) : nullptr;
      real = library != nullptr ? real_dlsym(library, EVALUATE_FUNCTION) : found;
    });
  }
  return reinterpret_cast<Evaluate>(real.load(std::memory_order_acquire));
}

template <class T>
T word_of(const char* object, ptrdiff_t index) {
  T value;
  std::memcpy(&value, object + 8 * index, sizeof value);
  return value;
}

// A node starts with its virtual table, then has what counts its references, and then its number.
// Where nodes are held by std::shared_ptr, that middle part is a weak pointer to the node itself.
AutogradNode describe_node(const char* node) {
  return {word_of<const void* const*>(node, 0),
          word_of<uint64_t>(node, word_of<const char*>(node, 1) == node ? 3 : 2),
          this_thread.autograd_node != nullptr};
}

}  // namespace

__attribute__((visibility("default"))) void evaluate_function(void* engine, void* task,
                                                              const char* node, void* inputs,
                                                              void* queue) asm(EVALUATE_FUNCTION);

void evaluate_function(void* engine, void* task, const char* node, void* inputs, void* queue) {
  const Evaluate real = real_evaluate(__builtin_return_address(0));
  const AutogradNode running = describe_node(node);
  const Scoped is_running(this_thread.autograd_node, &running);
  real(engine, task, node, inputs, queue);
}

}  // namespace gpumemtrace::preload
