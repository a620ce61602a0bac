// Every return address is really read on every call; only the rules are remembered. They come from
// the thread's latest stack where that has the same address at the same depth, and else from a
// table that is read without a lock.
#include "preload/stacks/unwinder.h"

#include <unwind.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <mutex>

#include "base/hash.h"
#include "base/prefetch.h"
#include "preload/host/dynamic_symbols.h"
#include "preload/host/process_state.h"

namespace gpumemtrace::preload {
namespace {

struct Entry {
  std::atomic<uintptr_t> return_address;
  std::atomic<FrameRule> rule;
};

constexpr unsigned table_bits = 17;
constexpr size_t most_probes = 8;
constexpr size_t most_known_entries = 1 << 18;  // For each thread. That is some 4,000 stacks.
constinit std::array<Entry, size_t{1} << table_bits> table;
constinit bool table_is_used = false;
constinit uint64_t generations = 1;
constinit int unloads_in_progress = 0;

// Neighbouring code stays in neighbouring entries, so a small program touches few pages.
Entry& entry_for(uintptr_t address, size_t probe) {
  const uint64_t region = (address >> 12) * 0x9e3779b97f4a7c15 >> (64 - table_bits);
  return table[(region + ((address & 0xFFF) >> 4) + probe) % table.size()];
}

[[gnu::noinline]] FrameRule learn_rule(uintptr_t address) {
  FrameRule rule;
  // Generated code can be replaced with no dlclose, so its rules are never kept.
  if (learn_code_at(address - 1)) {
    const LoaderWalk walk;
    rule = read_frame_rule(address);
  }
  const std::lock_guard lock(process_state().tables_lock);
  Entry* entry = &entry_for(address, address % most_probes);
  for (size_t probe = most_probes; probe-- > 0;) {
    if (entry_for(address, probe).return_address.load() == 0) entry = &entry_for(address, probe);
  }
  // Pairs with the two loads of the address in rule_for().
  entry->return_address.store(1);
  entry->rule.store(rule);
  entry->return_address.store(address);
  table_is_used = true;
  return rule;
}

// This must not be `always_inline`. Under ASan, GCC would then mark its variables in the frame of
// walk(), which is not instrumented and never clears the marks.
inline FrameRule rule_for(uintptr_t address) {
  for (size_t probe = 0; probe < most_probes; ++probe) {
    const Entry& entry = entry_for(address, probe);
    if (entry.return_address.load(std::memory_order_acquire) != address) continue;
    const FrameRule rule = entry.rule.load(std::memory_order_acquire);
    if (entry.return_address.load(std::memory_order_relaxed) == address) return rule;
  }
  return learn_rule(address);
}

// The terms do not depend on each other, so hashing adds nothing to the walk's critical path.
inline uint64_t hash_term(size_t depth, uintptr_t address) {
  return mix(depth * 0xd6e8feb86659fd93, address);
}

inline int slot_of_return_address(FrameRule rule) {
#if defined(__aarch64__)
  return rule.frame_pointer_slot + rule.return_address_slot;
#else
  return rule.return_address_slot;
#endif
}

}  // namespace

void begin_unload() {
  const std::lock_guard lock(process_state().tables_lock);
  ++unloads_in_progress;
  current_generation = 0;
}

void end_unload(bool unloaded) {
  const std::lock_guard lock(process_state().tables_lock);
  if (unloaded) {
    for (size_t at = 0; table_is_used && at < table.size(); ++at) {
      if (table[at].return_address.load() != 0) table[at].return_address.store(0);
    }
    table_is_used = false;
    ++generations;
  }
  if (--unloads_in_progress == 0) current_generation = generations;
}

[[gnu::noinline]] void Unwinder::start_anew(uint64_t generation, size_t most_frames,
                                            CodeRange last) {
  if (std::exchange(generation_, generation) != generation) forget_known();
  last_start_ = last.start;
  latest_.assign(std::max(latest_.size(), most_frames), {});
  shortcuts_.assign(latest_.size(), {});
}

[[gnu::noinline]] void Unwinder::add_shortcut(size_t depth) {
  const uintptr_t address = latest_[depth].return_address;
  const FrameRule rule = latest_[depth].rule;
  const auto offset = [&](int slot) { return rule.cfa_offset + slot * intptr_t{sizeof address}; };
  const bool saves_frame_pointer = rule.frame_pointer_slot != 0;
  if (saves_frame_pointer && offset(rule.frame_pointer_slot) < 0) return;
  shortcuts_[depth] = {address, hash_term(depth, address), rule.cfa_offset,
                       offset(slot_of_return_address(rule)),
                       saves_frame_pointer ? offset(rule.frame_pointer_slot) : -1};
}

__attribute__((no_sanitize("address", "thread"))) std::span<const Unwinder::Frame> Unwinder::walk(
    const Caller& caller, size_t most_frames, CodeRange last, auto&& depends_on) {
  const uint64_t now = code_generation();
  if (now == 0) return {};
  if (generation_ != now || latest_.size() < most_frames || last_start_ != last.start)
    start_anew(now, most_frames, last);

  const auto word_at = [](uintptr_t place) { return reinterpret_cast<const uintptr_t*>(place); };
  uintptr_t address = caller.return_address;
  uintptr_t stack = caller.stack_pointer;
  callers_frame_pointer_ = caller.frame_pointer;
  const uintptr_t* frame_pointer = &callers_frame_pointer_;
  Frame* const frames = latest_.data();
  Shortcut* shortcut = shortcuts_.data();
  uint64_t hash = 0;
  size_t depth = 0;
  for (; depth < most_frames; ++depth, ++shortcut) {
    const uintptr_t* source = nullptr;
    if (shortcut->return_address == address) [[likely]] {
      hash += shortcut->hash_term;
      if (shortcut->frame_pointer_offset >= 0)
        frame_pointer = word_at(stack + shortcut->frame_pointer_offset);
      source = word_at(stack + shortcut->return_address_offset);
      stack += shortcut->size_bytes;
    } else {
      if (address == 0) break;
      const bool is_repeated = frames[depth].return_address == address;
      if (!is_repeated) {
        frames[depth] = {address, rule_for(address)};
        shortcut->return_address = Shortcut::none;
      }
      hash += hash_term(depth, address);
      const FrameRule rule = frames[depth].rule;
      if (rule.type == FrameRule::Type::outermost || last.contains(address)) {
        ++depth;
        break;
      }
      const bool uses_frame_pointer = rule.type == FrameRule::Type::from_frame_pointer;
      if (uses_frame_pointer) depends_on(Word{frame_pointer, *frame_pointer});
      const uintptr_t above = (uses_frame_pointer ? *frame_pointer : stack) + rule.cfa_offset;
      if (rule.type == FrameRule::Type::unusual || above <= stack) return {};
      if (is_repeated && !uses_frame_pointer) add_shortcut(depth);
      stack = above;
      if (rule.frame_pointer_slot != 0) frame_pointer = word_at(stack) + rule.frame_pointer_slot;
      source = word_at(stack) + slot_of_return_address(rule);
    }
    address = *source;
    depends_on(Word{source, address});
  }
  hash_ = hash;
  return {frames, depth};
}

[[gnu::flatten]] std::span<const Unwinder::Frame> Unwinder::unwind(const Caller& caller,
                                                                   size_t most_frames) {
  const auto frames = walk(caller, most_frames, {}, [](Word) {});
  return frames.empty() ? unwind_plainly(caller, most_frames) : frames;
}

__attribute__((no_sanitize("address", "thread"))) std::span<const Unwinder::Frame>
Unwinder::recognise(const Caller& caller, size_t most_frames, CodeRange last, uint64_t hint) {
  uint64_t key = mix(mix(mix(hint, caller.stack_pointer), caller.return_address),
                     mix(mix(0, most_frames), last.start));
  callers_frame_pointer_ = caller.frame_pointer;
  for (size_t at = 0; generation_ == code_generation(); ++at) {
    const auto found = known_.find(key);
    if (found == known_.end()) break;
    const Known& known = found->second;
    const Word* const words = known_words_.data() + known.first_word;
    for (size_t ahead = at; ahead < known.words; ahead += 64 / sizeof(Word))
      fetch_early(words + ahead);
    // Up to the first difference, these are the very words that a walk would read, so all exist.
    while (at < known.words && *words[at].address == words[at].value) ++at;
    if (at >= known.words) {
      hash_ = known.hash;
      return {known_frames_.data() + known.first_frame, known.depth};
    }
    // A stack that first differs from this one in this way is kept under a key of its own.
    key = mix(mix(key, at), *words[at].address);
  }
  return learn(caller, most_frames, last, key);
}

[[gnu::noinline]] std::span<const Unwinder::Frame> Unwinder::learn(const Caller& caller,
                                                                   size_t most_frames,
                                                                   CodeRange last, uint64_t key) {
  if (known_words_.size() + known_frames_.size() > most_known_entries) forget_known();
  latest_words_.clear();
  const auto frames =
      walk(caller, most_frames, last, [&](Word it) { latest_words_.push_back(it); });
  if (frames.empty()) return unwind_plainly(caller, most_frames, last);
  const auto narrow = [](size_t count) { return static_cast<uint32_t>(count); };
  const Known known{hash_, narrow(known_words_.size()), narrow(known_frames_.size()),
                    narrow(latest_words_.size()), narrow(frames.size())};
  known_words_.insert(known_words_.end(), latest_words_.begin(), latest_words_.end());
  known_frames_.insert(known_frames_.end(), frames.begin(), frames.end());
  known_[key] = known;
  return frames;
}

void Unwinder::forget_known() {
  known_.clear();
  known_words_.clear();
  known_frames_.clear();
}

[[gnu::noinline]] std::span<const Unwinder::Frame> Unwinder::unwind_plainly(const Caller& caller,
                                                                            size_t most_frames,
                                                                            CodeRange last) {
  struct Walk {
    const Caller& caller;
    size_t most_frames;
    std::vector<Frame>& frames;
  } walk{caller, most_frames, frames_};
  frames_.clear();
  frames_.reserve(most_frames + 1);
  const auto on_frame = [](_Unwind_Context* context, void* state) {
    auto& [from, most, frames] = *static_cast<Walk*>(state);
    int was_interrupted = 0;
    const uintptr_t address = _Unwind_GetIPInfo(context, &was_interrupted);
    if (frames.empty() &&
        (address != from.return_address || _Unwind_GetCFA(context) != from.stack_pointer)) {
      return _URC_NO_REASON;
    }
    if (address == 0 || frames.size() == most) return _URC_END_OF_STACK;
    // A signal stops at an instruction, where a call returns to the one after.
    frames.push_back({address + static_cast<uintptr_t>(was_interrupted)});
    return _URC_NO_REASON;
  };
  {
    const LoaderWalk walks;
    _Unwind_Backtrace(on_frame, &walk);
  }
  if (frames_.empty()) frames_.push_back({caller.return_address});
  const auto in_last = std::ranges::find_if(
      frames_, [&](const Frame& it) { return last.contains(it.return_address); });
  if (in_last != frames_.end()) frames_.erase(in_last + 1, frames_.end());
  hash_ = 0;
  for (size_t depth = 0; depth < frames_.size(); ++depth) {
    learn_code_at(frames_[depth].return_address - 1);
    hash_ += hash_term(depth, frames_[depth].return_address);
  }
  return frames_;
}

bool is_called_by(const void* function) {
  const auto visit = [](_Unwind_Context* context, void* wanted) {
    auto& start = *static_cast<uintptr_t*>(wanted);
    if (_Unwind_GetRegionStart(context) == start) start = 0;
    return start == 0 ? _URC_END_OF_STACK : _URC_NO_REASON;
  };
  auto wanted = reinterpret_cast<uintptr_t>(function);
  const LoaderWalk walk;
  _Unwind_Backtrace(visit, &wanted);
  return function != nullptr && wanted == 0;
}

bool is_exiting() {
  const auto libc = module_with(Role::c_library);
  return libc && is_called_by(DynamicSymbols(*libc).exported("exit"));
}

bool is_in_signal_handler() {
  // Only a frame that a signal interrupted resumes at its own instruction, and not after a call.
  const auto visit = [](_Unwind_Context* context, void* found) {
    _Unwind_GetIPInfo(context, static_cast<int*>(found));
    return *static_cast<int*>(found) != 0 ? _URC_END_OF_STACK : _URC_NO_REASON;
  };
  int found = 0;
  const LoaderWalk walks;
  _Unwind_Backtrace(visit, &found);
  return found != 0;
}

}  // namespace gpumemtrace::preload
