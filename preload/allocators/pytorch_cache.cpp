// PyTorch's allocator gives each entry of its trace to any tracker that is attached, whether or not
// it keeps a history. The trace lacks the program's calls, such as record_stream(), so the
// allocator gets a copy of its virtual table that leads those calls here. The table's order differs
// between releases, so its functions are found by their names in the file of libc10_cuda.
#include "preload/allocators/pytorch_cache.h"

#include <cmath>
#include <cstdlib>
#include <mutex>

#include "preload/allocators/allocator.h"
#include "preload/cuda/cuda_state.h"
#include "preload/host/loader.h"
#include "preload/host/original.h"
#include "report/symbols/elf_file.h"

// A mangled name has the types of the arguments, so a release that changes them is left alone.
// clang-format off
#define COUNT_DEVICES STANDS_IN_FOR("_ZN3c104cuda28device_count_ensure_non_zeroEv")
#define PARSE_SETTINGS STANDS_IN_FOR("_ZN3c1016CachingAllocator26AcceleratorAllocatorConfig9parseArgsERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE")
// clang-format on

namespace gpumemtrace::preload {
namespace {

using event::CacheAction;
using event::CacheUnknown;
using ledger::PrivatePool;

constexpr std::string_view cache_name = "pytorch";

// These have the first members of PyTorch's types of the same names.
struct TraceEntry {
  uint32_t action;
  int8_t device;
  uint64_t address;  // Of a refusal, the device's free bytes.
  std::shared_ptr<void> context;
  uint64_t stream;
  uint64_t size_bytes;
  PrivatePool pool;
};
struct DataPtr {
  void* data;
  std::unique_ptr<void, void (*)(void*)> owner;
};
struct CUDAStream {
  int8_t device_type;
  int8_t device;
  int64_t id;
};
struct CUDAAllocator {
  void** virtual_table;
};

// Functions of libc10_cuda. A class that one of them takes by value is passed as its address.
constinit struct {
  void (*attach_tracker)(CUDAAllocator*, std::function<void(const TraceEntry&)>);
  void (*init)(CUDAAllocator*, int devices);
  void (*record_stream)(CUDAAllocator*, const DataPtr&, CUDAStream);
  void (*empty_cache)(CUDAAllocator*, PrivatePool);
  void (*set_fraction)(CUDAAllocator*, double fraction, int8_t device);
  void (*create_pool)(CUDAAllocator*, int8_t device, PrivatePool, void* source);
  void (*begin_pool)(CUDAAllocator*, int8_t device, PrivatePool, void* filter);
  void (*end_pool)(CUDAAllocator*, int8_t device, PrivatePool);
  void (*release_pool)(CUDAAllocator*, int8_t device, PrivatePool);
  void (*delete_block)(void*);
  uint64_t (*handle_of)(const CUDAStream&);
  uint32_t release;
  int devices;
} c10_cuda{};
using C10Cuda = decltype(c10_cuda);

enum class TraceStage : uint8_t { before_cuda, before_init, tracing, off };
constinit std::atomic<TraceStage> trace_stage{TraceStage::before_cuda};
constinit std::atomic<bool> are_settings_seen{false};
// How many graphs and MemPools are now taking each device's requests.
constinit std::array<std::atomic<int>, ledger::limits::devices> open_pools{};

// The address and the size in this thread's latest allocation entry.
constinit thread_local std::pair<uint64_t, uint64_t> latest_traced
    __attribute__((tls_model("initial-exec"))){};

// Settings wait here for the trace to start, since the process that parsed them may fork first. The
// tables' lock guards them.
std::vector<std::string>& early_settings() {
  static constinit std::vector<std::string>* texts = nullptr;
  if (texts == nullptr) texts = new std::vector<std::string>;
  return *texts;
}

bool is_in_capture(Session& session, const CacheAction& it) {
  // Before 2.13, the allocator takes any open pool for a capture, on every stream of its device.
  if (c10_cuda.release < 213) return it.device != ledger::no_device && open_pools[it.device] > 0;
  // A graph is captured into a private pool, and never on the default stream.
  return (it.type == CacheAction::Type::emptying || (it.pool != PrivatePool{} && it.stream != 0)) &&
         cuda_of(session).graphs.any_capture();
}

template <class Event>
void add_to_trace(Event event) {
  if (trace_stage != TraceStage::tracing || this_thread.holds_ledger || only_inherits_cuda())
    return;
  with_session([&](Session& session) {
    if constexpr (std::is_same_v<Event, CacheAction>)
      event.is_in_capture = is_in_capture(session, event);
    Access(session).apply(event);
  });
}

void end_trace(std::string_view reason) {
  if (trace_stage.exchange(TraceStage::off) == TraceStage::off) return;
  with_session([&](Session& session) {
    Access(session).apply(CacheUnknown{cache_name, CacheUnknown::Facts::actions, reason});
  });
}

void track_entry(const TraceEntry& entry) {
  using enum CacheAction::Type;
  // This is the order of PyTorch's own numbers. The gap is the taking of a snapshot.
  static constexpr auto types = std::to_array<std::optional<CacheAction::Type>>(
      {allocation, free_requested, free_completed, segment_allocated, segment_freed, segment_mapped,
       segment_unmapped, std::nullopt, refusal});
  const auto type = entry.action < types.size() ? types[entry.action] : std::nullopt;
  if (!type || !is_ordinal(entry.device)) return;
  CacheAction action{cache_name,       *type,        entry.device, entry.address,
                     entry.size_bytes, entry.stream, entry.pool};
  if (type == refusal) std::swap(action.address, action.free_bytes);
  if (type == allocation) latest_traced = {entry.address, entry.size_bytes};
  add_to_trace(action);
}

// A tracker can be attached only once the allocator has its devices.
void init_cache(CUDAAllocator* cache, int devices) {
  c10_cuda.init(cache, devices);
  c10_cuda.devices = std::min<int>(devices, ledger::limits::devices);
  with_session([&](Session& session) {
    std::vector<std::string> settings;
    {
      const std::lock_guard lock(process_state().tables_lock);
      auto expected = TraceStage::before_init;
      if (!trace_stage.compare_exchange_strong(expected, TraceStage::tracing)) return;
      settings.swap(early_settings());
    }
    c10_cuda.attach_tracker(cache, track_entry);
    const Access access(session);
    for (const std::string& text : settings) access.apply(event::CacheSettings{cache_name, text});
    access.apply(event::CacheTraceStart{cache_name, c10_cuda.release});
  });
}

void record_stream(CUDAAllocator* cache, const DataPtr& tensor, CUDAStream stream) {
  c10_cuda.record_stream(cache, tensor, stream);
  // PyTorch ignores a tensor that only borrows its memory.
  if (tensor.data == nullptr || tensor.owner.get_deleter() != c10_cuda.delete_block) return;
  if (is_ordinal(stream.device))
    add_to_trace(CacheAction{cache_name, CacheAction::Type::stream_use, stream.device,
                             key_of(tensor.data), 0, c10_cuda.handle_of(stream)});
}

// The call comes first in the trace, and the frees that it causes follow.
void empty_cache(CUDAAllocator* cache, PrivatePool pool) {
  CacheAction call{.cache = cache_name, .type = CacheAction::Type::emptying, .pool = pool};
  if (std::ranges::any_of(open_pools, [](auto& count) { return count > 0; })) {
    // An open pool may bar the call on its own device alone.
    for (call.device = 0; call.device < c10_cuda.devices; ++call.device) add_to_trace(call);
  } else {
    add_to_trace(call);
  }
  c10_cuda.empty_cache(cache, pool);
}

void set_memory_fraction(CUDAAllocator* cache, double fraction, int8_t device) {
  c10_cuda.set_fraction(cache, fraction, device);
  const auto billionths = static_cast<uint64_t>(std::llround(fraction * 1e9));
  if (is_ordinal(device)) add_to_trace(event::CacheLimit{cache_name, device, billionths});
}

template <auto function, CacheAction::Type type, class... More>
void change_pool(CUDAAllocator* cache, int8_t device, PrivatePool pool, More... more) {
  (c10_cuda.*function)(cache, device, pool, more...);
  if (is_ordinal(device))
    add_to_trace(CacheAction{.cache = cache_name, .type = type, .device = device, .pool = pool});
}

void begin_pool(CUDAAllocator* cache, int8_t device, PrivatePool pool, void* filter) {
  change_pool<&C10Cuda::begin_pool, CacheAction::Type::pool_retained>(cache, device, pool, filter);
  if (is_ordinal(device)) ++open_pools[device];
}

void end_pool(CUDAAllocator* cache, int8_t device, PrivatePool pool) {
  c10_cuda.end_pool(cache, device, pool);
  if (is_ordinal(device)) --open_pools[device];
}

// The library does not state its release, so that is told by a function that each one added.
uint32_t release_of(const report::ElfFile& file, const std::string& native,
                    const std::string& method) {
  if (file.function_named(method + "16isCaptureContextEa")) return 216;
  if (file.function_named("_ZN3c104cuda20CUDACachingAllocator26getExpandableSegmentsCountEv"))
    return 215;
  if (file.function_named(method + "16markCaptureBeginEa")) return 213;
  return file.function_named(native +
                             "12_GLOBAL__N_1L34BlockComparatorRegistrationCounterEPKNS3_5BlockES6_")
             ? 212
             : 211;
}

bool find_cache_functions(const Module& module) {
  const report::ElfFile file(module.absolute_path());
  const auto find = [&]<class Function>(Function*& function, const std::string& name) {
    const Elf64_Sym* symbol = file.function_named(name);
    if (symbol != nullptr) function = reinterpret_cast<Function*>(module.bias + symbol->st_value);
    return symbol != nullptr;
  };
  const std::string native = "_ZN3c104cuda20CUDACachingAllocator6Native";
  const std::string method = native + "22NativeCachingAllocator";
  c10_cuda.release = release_of(file, native, method);
  return file.build_id() == module.build_id() &&
         find(c10_cuda.attach_tracker, method +
                                           "27attachAllocatorTraceTrackerESt8functionIFvRKNS_"
                                           "22CachingDeviceAllocator10TraceEntryEEE") &&
         find(c10_cuda.init, method + "4initEi") &&
         find(c10_cuda.record_stream, method + "12recordStreamERKNS_7DataPtrENS0_10CUDAStreamE") &&
         find(c10_cuda.empty_cache, method + "10emptyCacheESt4pairIyyE") &&
         find(c10_cuda.set_fraction, method + "17setMemoryFractionEda") &&
         find(c10_cuda.create_pool,
              method + "18createOrIncrefPoolEaSt4pairIyyESt10shared_ptrINS1_13CUDAAllocatorEE") &&
         find(c10_cuda.begin_pool,
              method + "19beginAllocateToPoolEaSt4pairIyyESt8functionIFbP11CUstream_stEE") &&
         find(c10_cuda.end_pool, method + "17endAllocateToPoolEaSt4pairIyyE") &&
         find(c10_cuda.release_pool, method + "11releasePoolEaSt4pairIyyE") &&
         find(c10_cuda.delete_block, native + "L16local_raw_deleteEPv") &&
         find(c10_cuda.handle_of, "_ZNK3c104cuda10CUDAStream6streamEv");
}

CUDAAllocator* current_allocator(const Module& module) {
  constexpr const char* name = "_ZN3c104cuda20CUDACachingAllocator9allocatorE";
  const DlerrorKeeper keeper;
  // A program that refers to the variable has its own copy, which the library then uses too.
  void* variable = first_symbol(name);
  if (variable == nullptr) variable = real_dlsym(open_if_loaded(module.path), name);
  return variable != nullptr ? static_cast<std::atomic<CUDAAllocator*>*>(variable)->load()
                             : nullptr;
}

// Returns false for an allocator of another class, and leaves that one as it is.
bool redirect_calls(CUDAAllocator& cache, const Module& module) {
  using enum CacheAction::Type;
  constexpr ptrdiff_t words_before_functions = 2;
  // No function of the table is null, so the copy has them all. Any words after them go unused.
  void** end = cache.virtual_table;
  while (module.contains(key_of(end)) && *end != nullptr) ++end;
  std::vector<void*> table(cache.virtual_table - words_before_functions, end);
  const auto redirect = [&]<class Function>(Function* from, std::type_identity_t<Function*> to) {
    const auto slot = std::ranges::find(table, reinterpret_cast<void*>(from));
    if (slot != table.end()) *slot = reinterpret_cast<void*>(to);
    return slot != table.end();
  };
  if (!redirect(c10_cuda.init, init_cache) || !redirect(c10_cuda.record_stream, record_stream) ||
      !redirect(c10_cuda.empty_cache, empty_cache) ||
      !redirect(c10_cuda.set_fraction, set_memory_fraction) ||
      !redirect(c10_cuda.create_pool, change_pool<&C10Cuda::create_pool, pool_retained>) ||
      !redirect(c10_cuda.begin_pool, begin_pool) || !redirect(c10_cuda.end_pool, end_pool) ||
      !redirect(c10_cuda.release_pool, change_pool<&C10Cuda::release_pool, pool_released>))
    return false;
  static constinit std::vector<void*>* kept_table;
  kept_table = new std::vector(std::move(table));
  std::atomic_ref(cache.virtual_table).store(kept_table->data() + words_before_functions);
  return true;
}

void prepare_trace(Session& session, uintptr_t inside_c10_cuda) {
  // The settings are read under the lock, since another thread may be opening the session.
  if (Access(session).session.recording_path.empty() && !session.settings.replay) {
    trace_stage = TraceStage::off;
    return;
  }
  const auto module = module_at(inside_c10_cuda);
  if (!module || !find_cache_functions(*module))
    return end_trace("libc10_cuda is stripped, or is of a release that is not known");
  CUDAAllocator* cache = current_allocator(*module);
  if (cache == nullptr || !redirect_calls(*cache, *module))
    end_trace("PyTorch's own caching allocator is not in use");
}

}  // namespace

void check_cache_trace(uint64_t address, uint64_t rounded_bytes) {
  if (trace_stage.load(std::memory_order_relaxed) == TraceStage::off || this_thread.busy) return;
  const auto [traced_address, asked_bytes] = std::exchange(latest_traced, {});
  if (traced_address != address || asked_bytes > rounded_bytes)
    end_trace("PyTorch made a tensor that its trace did not show");
  if (!are_settings_seen.exchange(true) && (std::getenv("PYTORCH_CUDA_ALLOC_CONF") != nullptr ||
                                            std::getenv("PYTORCH_ALLOC_CONF") != nullptr))
    add_to_trace(CacheUnknown{cache_name, CacheUnknown::Facts::settings,
                              "PyTorch was not seen to read its environment variable"});
}

EXPORTED int8_t count_devices() asm(COUNT_DEVICES);
EXPORTED void parse_settings(void* config, const std::string& text) asm(PARSE_SETTINGS);

// PyTorch calls this just before it initializes its allocator.
int8_t count_devices() {
  static constinit Original original(COUNT_DEVICES);
  auto* count = original.for_caller<decltype(count_devices)>(key_of(__builtin_return_address(0)));
  const int8_t devices = count();
  auto expected = TraceStage::before_cuda;
  if (!this_thread.busy && trace_stage.compare_exchange_strong(expected, TraceStage::before_init))
    with_session(
        [&](Session& session) { prepare_trace(session, reinterpret_cast<uintptr_t>(count)); });
  return devices;
}

// PyTorch parses its environment variable with this, and any settings that are given later.
void parse_settings(void* config, const std::string& text) {
  static constinit Original original(PARSE_SETTINGS);
  are_settings_seen = true;
  bool is_early = false;
  as_profiler([&] {
    const std::lock_guard lock(process_state().tables_lock);
    is_early = trace_stage < TraceStage::tracing;
    if (is_early) early_settings().push_back(text);
  });
  if (!is_early) add_to_trace(event::CacheSettings{cache_name, text});
  original.for_caller<decltype(parse_settings)>(key_of(__builtin_return_address(0)))(config, text);
}

}  // namespace gpumemtrace::preload
