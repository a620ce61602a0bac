// Makes a wrapper and an export from each line of the hook table.
#include "preload/cap_hooks.h"
#include "preload/routes.h"
#include "preload/runtime_hooks.h"

// These have CUPTI's signatures, with its types reduced to what the ABI needs. Its headers cannot
// be included beside the driver's older declarations.
extern "C" {
int cuptiSubscribe(void* subscriber, void* callback, void* data);
int cuptiSubscribe_v2(void* subscriber, void* callback, void* data, void* parameters);
int cuptiActivityRegisterCallbacks(void* requested, void* completed);
int cuptiFinalize();
}

namespace gpumemtrace::preload {
namespace hooks {

CUresult get_proc_address(auto& call, const char* name, void** function, auto... rest) {
  const CUresult status = call.real(name, function, rest...);
  if (status == CUDA_SUCCESS && name != nullptr && *name != '\0' && function != nullptr) {
    *function = substitute(name, *function);
  }
  return status;
}

CUresult init(auto& call, unsigned flags) {
  before_driver_init();
  const CUresult status = call.real(flags);
  after_driver_init(status);
  return status;
}

int cupti_wanted(auto& call, auto... arguments) {
  yield_cupti(call.api);
  return call.real(arguments...);
}

}  // namespace hooks

namespace {

template <Library library>
void* find_real(CallInfo& call, Route route) {
  if constexpr (library == Library::driver) {
    const Driver* driver = Driver::get();
    if (driver == nullptr) return nullptr;
    // From beneath a hook, the next preload has had its turn: going there again could loop.
    return route == Route::exported && !this_thread.busy ? driver->next(call.api)
                                                         : driver->exported(call.api);
  } else {
    call.library = CallersLibrary::find(library, call.caller.return_address);
    return call.library != nullptr ? call.library->functions[index(call.api)] : nullptr;
  }
}

// What CUDA itself answers when the driver or the function is not there.
template <Library library>
constexpr int not_there = library == Library::driver    ? int{CUDA_ERROR_NOT_FOUND}
                          : library == Library::runtime ? int{cudaErrorInsufficientDriver}
                                                        : int{CUDA_ERROR_UNKNOWN};

class TimedCall {
 public:
  explicit TimedCall(std::atomic<int>& count) : count_(count) { ++count_; }
  ~TimedCall() { --count_; }
  TimedCall(const TimedCall&) = delete;
  TimedCall& operator=(const TimedCall&) = delete;

 private:
  std::atomic<int>& count_;
};

template <Api api, class Function, auto body>
struct Hook;

template <Api api, class Result, class... Arguments, auto body>
struct Hook<api, Result(Arguments...), body> {
  static constexpr Library library = library_of(api);
  static constexpr bool only_waits =
      library == Library::cupti || base_name(api).ends_with("Synchronize");

  template <Route route>
  static Result enter(Arguments... arguments) {
    Call<Result(Arguments...)> call{{api, GPUMEMTRACE_CALLER()}};
    return run(route, call, arguments...);
  }

  static Result run(Route route, Call<Result(Arguments...)>& call, Arguments... arguments) {
    call.real = reinterpret_cast<decltype(call.real)>(find_real<library>(call, route));
    if (call.real == nullptr) return static_cast<Result>(not_there<library>);
    if (this_thread.busy || (library == Library::runtime && this_thread.runtime_call != nullptr)) {
      return call.real(arguments...);
    }
    std::optional<TimedCall> timed;
    if (Session* session = Session::existing()) {
      call.ticket = session->ledger.ticket();
      if (!only_waits && session->times_calls.load(std::memory_order_relaxed)) {
        timed.emplace(session->timed_calls);
        call.start_ns = session->now_ns();
      }
    }
    if constexpr (library == Library::runtime) {
      const Scoped running(this_thread.runtime_call, &call);
      return body(call, arguments...);
    } else {
      const Scoped busy(this_thread.busy, true);
      return body(call, arguments...);
    }
  }
};

#define HOOK(name, body)                                                                          \
  constexpr auto name##_body = [](auto& call, auto... all) { return hooks::body(call, all...); }; \
  using name##_hook = Hook<Api::name, decltype(::name), name##_body>;
#include "preload/hook_table.inc"
#undef HOOK

}  // namespace

// An export is one jump to its wrapper, which saves writing each parameter list out again.
#if defined(__aarch64__)
#define JUMP(slot) "adrp x16, " slot "\nldr x16, [x16, :lo12:" slot "]\nbr x16\n"
#else
#define JUMP(slot) "endbr64\njmp *" slot "(%rip)\n"
#endif

extern "C" {
#define HOOK(name, body)                                                                     \
  __attribute__((used)) extern const auto gpumemtrace_slot_##name =                          \
      &name##_hook::enter<Route::exported>;                                                  \
  extern const char gpumemtrace_export_##name __attribute__((visibility("hidden")));         \
  asm(".pushsection .text\n.balign 16\n.globl " #name "\n.type " #name ", %function\n" #name \
      ":\ngpumemtrace_export_" #name                                                         \
      ":\n" JUMP("gpumemtrace_slot_" #name) ".size " #name ", . - " #name "\n.popsection");
#include "preload/hook_table.inc"
#undef HOOK
}

void* wrapper_of(Api api, Route route) {
  switch (api) {
#define HOOK(name, body)                                                                \
  case Api::name:                                                                       \
    if (route == Route::exported) return const_cast<char*>(&gpumemtrace_export_##name); \
    return reinterpret_cast<void*>(&name##_hook::enter<Route::looked_up>);
#include "preload/hook_table.inc"
#undef HOOK
  }
  return nullptr;
}

}  // namespace gpumemtrace::preload
