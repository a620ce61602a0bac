// A snapshot has the allocator's final state, and a trace that may begin in the middle of the run.
// The state at the start of the trace is found by undoing the trace from its end.
#include "report/snapshot/snapshot.h"

#include <algorithm>
#include <map>
#include <memory>
#include <unordered_map>

#include "ledger/ledger.h"
#include "report/from_state/build.h"
#include "report/from_state/masking.h"
#include "report/query/doubts.h"
#include "report/snapshot/growth_filter.h"

namespace gpumemtrace::report {
namespace {

namespace event = ledger::event;
using snapshot::FramesId;
using snapshot::Pickle;
using snapshot::Record;

enum class Action : uint8_t {
  other,
  alloc,
  free,
  segment_alloc,
  segment_free,
  map,
  unmap,
  oom,
  in_use
};

Action action_named(std::string_view word) {
  static const std::unordered_map<std::string_view, Action> actions{
      {"alloc", Action::alloc},
      {"free_requested", Action::free},
      {"segment_alloc", Action::segment_alloc},
      {"segment_free", Action::segment_free},
      {"segment_map", Action::map},
      {"segment_unmap", Action::unmap},
      {"oom", Action::oom},
      {"active_allocated", Action::in_use}};
  const auto found = actions.find(word);
  return found != actions.end() ? found->second : Action::other;
}

struct Stretch {
  uint64_t size_bytes;
  FramesId frames;
};
using Stretches = std::map<uint64_t, Stretch>;

// No device is this large, and sums of such sizes cannot wrap.
uint64_t plausible(uint64_t size_bytes) {
  if (size_bytes >= uint64_t{1} << 44) throw Error("damaged snapshot: a size is impossible");
  return size_bytes;
}

uint64_t end_of_stretch(uint64_t address, uint64_t size_bytes) {
  return address + std::min(size_bytes, UINT64_MAX - address);
}

// An expandable segment is mapped and unmapped in ranges that need not match. Calls
// removed(address) for each stretch that overlaps the range, and gives the parts of them that lie
// outside it.
Stretches cut_out(Stretches& stretches, uint64_t start, uint64_t end, auto&& removed) {
  Stretches rest;
  auto at = stretches.upper_bound(start);
  if (at != stretches.begin() &&
      end_of_stretch(std::prev(at)->first, std::prev(at)->second.size_bytes) > start)
    --at;
  for (; at != stretches.end() && at->first < end; at = stretches.erase(at)) {
    const auto [address, stretch] = *at;
    const uint64_t own_end = end_of_stretch(address, stretch.size_bytes);
    if (address < start) rest[address] = {start - address, stretch.frames};
    if (own_end > end) rest[end] = {own_end - end, stretch.frames};
    removed(address);
  }
  return rest;
}

class SnapshotPlayer {
 public:
  explicit SnapshotPlayer(const Pickle& pickle)
      : pickle_(pickle), rounds_(pickle), stacks_(pickle.frames.size()) {
    for (const std::string& text : pickle.texts) actions_.push_back(action_named(text));
    has_mappings_ =
        std::ranges::count(actions_, Action::map) + std::ranges::count(actions_, Action::unmap) > 0;
  }

  ledger::StateImage play(const Progress& progress) {
    read_final_state();
    std::vector<std::span<const uint32_t>> traces(devices_.size());
    size_t events = 0;
    for (size_t device = 0; device < std::min(pickle_.traces.size(), traces.size()); ++device) {
      events += (traces[device] = pickle_.lists[pickle_.traces[device]]).size();
      if (!traces[device].empty())
        start_us_ = std::min(start_us_, pickle_.records[traces[device].front()].detail);
    }
    apply(event::ProcessStart{.started_unix_ns = events > 0 ? start_us_ * 1000 : 0,
                              .rank = -1,
                              .stack_depth = ledger::limits::stack_depth});
    apply(event::CuptiChange{ledger::CuptiState::off, "a snapshot has only PyTorch's allocator"});
    apply(event::Note{ledger::NoteRow::Type::argument, "PyTorch memory snapshot"});
    apply(event::Warning{
        "A snapshot has only PyTorch's own allocator, with the sizes that were asked for. "
        "Its peaks are those of the time since the program began to record."});
    older_ = apply(event::Text{"before the trace"});
    allocator_ = apply(event::Allocator{"pytorch", Kind::tensor});
    for (size_t device = 0; device < traces.size(); ++device)
      start(static_cast<int>(device), traces[device]);
    // Where PyTorch keeps only the state, it still has room for one event.
    if (std::ranges::all_of(traces, [](auto& it) { return it.size() <= 1; })) gap_ = Gap::no_trace;
    // The devices' traces are played together, in the order of their times.
    std::vector<std::pair<int, std::span<const uint32_t>>> rest;
    for (size_t device = 0; device < traces.size(); ++device) {
      if (!traces[device].empty()) rest.emplace_back(device, traces[device]);
    }
    for (size_t done = 0; done < events; ++done) {
      const auto next = std::ranges::min_element(
          rest, {}, [&](const auto& it) { return pickle_.records[it.second.front()].detail; });
      play_event(next->first, next->second.front());
      if ((next->second = next->second.subspan(1)).empty()) rest.erase(next);
      if (progress && done % 65'536 == 0)
        progress(std::to_string(100 * done / events) + "% replayed");
    }
    if (has_steps_) apply(event::StepEnd{});
    ledger::StateImage image = ledger_.state().image();
    growth_.apply_to(image, older_, rounds_.has_seen_model());
    return image;
  }

  void add_doubts(Report& report) const {
    using ledger::set_of;
    const auto add = [&](const char* cause, uint32_t figures, std::string text) {
      report.doubts.push_back(
          make_doubt(cause, figures, report.warnings.emplace_back(std::move(text))));
    };
    const std::string call = "torch.cuda.memory._record_memory_history()";
    if (gap_ == Gap::no_trace) {
      report.complete = false;
      add("no_trace", set_of(Figure::all),
          "The snapshot has no trace of events, so it shows one moment. Call " + call +
              " with its default arguments before the first tensor is made.");
    } else if (gap_ == Gap::wrapped) {
      add("trace_wrapped", set_of(Figure::peak, Figure::growth),
          "The snapshot's trace has lost its oldest events. Give " + call +
              " a larger max_entries.");
    }
    if (gap_ != Gap::no_trace && !has_steps_ && growth_.is_blind()) {
      add("rounds_unseen", set_of(Figure::growth),
          "Tensors pile up, and the snapshot's stacks cannot tell the layers of one pass from the "
          "rounds of a loop. Use `gpumemtrace run`, which sees the rounds.");
    }
  }

 private:
  // What the trace lacks, in rising order.
  enum class Gap : uint8_t { none, wrapped, no_trace };

  struct State {
    Stretches segments;
    Stretches tensors;
  };

  template <class Event>
  auto apply(const Event& it) -> decltype(std::declval<ledger::Ledger&>().apply(it, 0)) {
    return ledger_.apply(it, now_ns_);
  }

  void read_final_state() {
    for (const uint32_t id : pickle_.lists[pickle_.segments]) {
      const Record& segment = pickle_.records[id];
      if (segment.extra >= devices_.size()) throw Error("damaged snapshot: a device is impossible");
      State& state = devices_[segment.extra];
      state.segments[segment.address] = {plausible(segment.size), segment.frames};
      uint64_t address = segment.address;
      for (const uint32_t member : pickle_.lists[segment.members]) {
        const Record& block = pickle_.records[member];
        // Before PyTorch 2.1, a block's request is the first entry of its history.
        const std::vector<uint32_t>& history = pickle_.lists[block.members];
        const Record& request = history.empty() ? block : pickle_.records[history.front()];
        if (actions_[block.word] == Action::in_use)
          state.tensors[address] = {plausible(request.detail != 0 ? request.detail : block.size),
                                    request.frames};
        address += block.size;
      }
    }
  }

  void undo(State& state, const Record& it) const {
    const Stretch unknown{plausible(it.size), 0};
    switch (actions_[it.word]) {
      case Action::alloc: state.tensors.erase(it.address); break;
      case Action::free: state.tensors[it.address] = unknown; break;
      case Action::segment_alloc:
      case Action::map:
        state.segments.merge(cut_out(state.segments, it.address,
                                     end_of_stretch(it.address, it.size), [](uint64_t) {}));
        break;
      case Action::segment_free:
      case Action::unmap: state.segments[it.address] = unknown; break;
      default: break;
    }
  }

  void start(int device, std::span<const uint32_t> trace) {
    State& state = devices_[device];
    for (size_t at = trace.size(); at-- > 0;) undo(state, pickle_.records[trace[at]]);
    // Whatever has a stack was made while PyTorch was recording, so the trace once had its event.
    const auto note_gap = [&](const Stretch& older) {
      if (!pickle_.frames[older.frames].empty()) gap_ = std::max(gap_, Gap::wrapped);
    };
    for (const auto& [address, segment] : std::exchange(state.segments, {})) {
      note_gap(segment);
      add_segment(device, address, segment);
    }
    for (const auto& [address, tensor] : std::exchange(state.tensors, {})) {
      note_gap(tensor);
      add_tensor(device, address, tensor, older_);
      growth_.add_older(tensor.size_bytes);
    }
  }

  // PyTorch's native frames have no modules, and would only bury the program's own.
  ledger::StackId stack_of(FramesId id) {
    std::optional<ledger::StackId>& known = stacks_[id];
    if (known) return *known;
    event::Stack stack;
    std::string_view node;
    for (const snapshot::RecordId member : pickle_.frames[id]) {
      const Record& frame = pickle_.records[member];
      const std::string_view function = pickle_.texts[frame.word];
      const std::string_view file = file_of(pickle_, frame);
      constexpr std::string_view nodes = "torch::autograd::generated::";
      if (const size_t end = function.find("::apply");
          function.starts_with(nodes) && end != function.npos && end > nodes.size())
        node = function.substr(nodes.size(), end - nodes.size());
      if (snapshot::is_python_file(file) && stack.frames.size() < ledger::limits::stack_depth)
        stack.frames.push_back(
            apply(event::TextFrame{function, file, static_cast<uint32_t>(frame.size)}));
    }
    if (!node.empty())
      stack.frames.push_back(apply(event::TextFrame{node, ledger::backward_file, 0}));
    return known.emplace(stack.frames.empty() ? ledger::StackId::none : apply(stack));
  }

  ledger::Origin origin_of_tensor(int device, FramesId frames) {
    return {
        .kind = Kind::tensor, .device = device, .stack = stack_of(frames), .allocator = allocator_};
  }

  void add_tensor(int device, uint64_t address, const Stretch& tensor, ledger::StringId api = {}) {
    ledger::Origin origin = origin_of_tensor(device, tensor.frames);
    origin.api = api;
    apply(event::Allocation{space_of(allocator_), address, tensor.size_bytes,
                            apply(event::Site{origin})});
  }

  void play_allocation(int device, const Record& it) {
    const snapshot::Rounds::Step step = rounds_.add(it);
    if (step.starts_round) apply(event::StepEnd{});
    has_steps_ = has_steps_ || step.starts_round;
    add_tensor(device, it.address, {it.size, it.frames});
    growth_.add(it, stack_of(it.frames), step);
  }

  // In a snapshot with expandable segments, every segment counts as a mapping. Each is known to be
  // the cache's, even one in which no tensor is ever seen.
  void add_segment(int device, uint64_t address, const Stretch& segment) {
    devices_[device].segments[address] = segment;
    const ledger::SiteId site =
        apply(event::Site{{.kind = has_mappings_ ? Kind::virtual_memory : Kind::device,
                           .device = device,
                           .stack = stack_of(segment.frames),
                           .segment_of = allocator_,
                           .standing = ledger::Standing::carved}});
    apply(event::Allocation{space_of_segments(), address, segment.size_bytes, site});
    if (has_mappings_) apply(event::Mapping{address, segment.size_bytes, address});
  }

  void remove_segments(int device, const Record& it) {
    const auto remove = [&](uint64_t address) {
      if (has_mappings_) apply(event::Unmapping{address});
      apply(event::Free{space_of_segments(), address});
    };
    for (const auto& [address, rest] : cut_out(devices_[device].segments, it.address,
                                               end_of_stretch(it.address, it.size), remove))
      add_segment(device, address, rest);
  }

  ledger::Space space_of_segments() const {
    return has_mappings_ ? ledger::Space::physical : ledger::Space::address;
  }

  void play_event(int device, snapshot::RecordId id) {
    const Record& it = pickle_.records[id];
    constexpr uint64_t longest_us = uint64_t{1} << 50;
    now_ns_ = std::max(now_ns_ + 1,
                       std::min(it.detail - std::min(it.detail, start_us_), longest_us) * 1000);
    switch (actions_[it.word]) {
      case Action::alloc: return play_allocation(device, it);
      case Action::free:
        growth_.remove(it);
        return static_cast<void>(apply(event::Free{space_of(allocator_), it.address}));
      case Action::segment_alloc:
      case Action::map: return add_segment(device, it.address, {it.size, it.frames});
      case Action::segment_free:
      case Action::unmap: return remove_segments(device, it);
      case Action::oom: {
        const auto free = std::ranges::lower_bound(pickle_.free_bytes, std::pair(id, uint64_t{0}));
        const bool is_known = free != pickle_.free_bytes.end() && free->first == id;
        return apply(event::Failure{.origin = origin_of_tensor(device, it.frames),
                                    .error = "out of memory (2)",
                                    .size_bytes = it.size,
                                    .free_bytes = is_known ? free->second : 0,
                                    .out_of_memory = true});
      }
      default: return;
    }
  }

  const Pickle& pickle_;
  snapshot::Rounds rounds_;
  snapshot::GrowthFilter growth_;
  std::vector<Action> actions_;  // By TextId.
  std::vector<std::optional<ledger::StackId>> stacks_;
  std::vector<State> devices_{ledger::limits::devices};
  ledger::Ledger ledger_;
  ledger::AllocatorId allocator_{};
  ledger::StringId older_{};  // As their call, it keeps the blocks from before the trace apart.
  Gap gap_ = Gap::none;
  bool has_steps_ = false;
  bool has_mappings_ = false;
  uint64_t start_us_ = UINT64_MAX;
  uint64_t now_ns_ = 0;
};

}  // namespace

Report report_from_snapshot(const Pickle& pickle, const Progress& progress,
                            const Wrappers& wrappers) {
  const auto player = std::make_unique<SnapshotPlayer>(pickle);
  ledger::StateImage image = player->play(progress);
  mask_secrets(image);
  Report report = build_report(std::move(image), progress, wrappers);
  player->add_doubts(report);
  report.process.is_snapshot = true;
  report.process.ended = Ending::running;
  return report;
}

}  // namespace gpumemtrace::report
