// Whatever the bytes, a parser gives an Error or something from which a report can be built, and
// the JSON of that report can be read again.
//
// usage: fuzzer --target=NAME [--write-seeds=FOLDER] [libFuzzer's options] CORPUS_FOLDER_OR_FILE
#include <fmt/format.h>

#include "base/files.h"
#include "ledger/playback.h"
#include "report/json/json.h"
#include "report/snapshot/snapshot.h"
#include "report/snapshot/trace.h"
#include "report/snapshot/trace_file.h"
#include "report/summary/summary.h"
#include "report/suppress/suppressions.h"
#include "tests/fuzz/mutators.h"
#include "tests/fuzz/scenes.h"
#include "tests/fuzz/seeds.h"

namespace gpumemtrace::fuzz {
namespace {

using report::Report;

Report from_state(std::string_view bytes) {
  return report::build_report(ledger::parse_state(bytes));
}

ledger::ReadMore reader_of(std::string_view bytes) {
  return [bytes](char* to, size_t most_bytes) mutable {
    const size_t copied = bytes.copy(to, most_bytes);
    bytes.remove_prefix(copied);
    return copied;
  };
}

// The small capacity makes the cache give memory back.
void replay_all(const report::CacheTrace& trace) {
  for (const int device : trace.devices()) {
    report::replay(trace, device, {}, 64 << 20);
    report::replay(trace, device, "expandable_segments:True", 64 << 20);
  }
}

Report from_recording(std::string_view bytes) {
  report::CacheTrace trace;
  ledger::read_recording(reader_of(bytes), [&](const auto& it) { add_event(trace, it.event); });
  replay_all(trace);
  return report::build_report(ledger::play_recording(bytes));
}

Report from_snapshot(std::string_view bytes) {
  const report::snapshot::Pickle pickle = report::snapshot::read_pickle(reader_of(bytes));
  report::CacheTrace trace;
  read_trace(pickle, [&](const auto& event, uint64_t, uint32_t) { add_event(trace, event); });
  replay_all(trace);
  return report::report_from_snapshot(pickle);
}

Report from_suppressions(std::string_view bytes) {
  static const Report leaking = [] {
    Books books;
    play(leaks, books);
    return books.report();
  }();
  const report::Suppressions suppressions{report::parse_suppressions(bytes, "rules"), false};
  Report suppressed = leaking;
  report::suppress(suppressed, suppressions);
  return suppressed;
}

Report from_report(std::string_view bytes) {
  report::Document document = report::from_json(bytes);
  if (!std::holds_alternative<Report>(document)) throw Error("this is a merged report");
  return std::get<Report>(std::move(document));
}

struct Target {
  std::string_view name;
  Report (*read)(std::string_view bytes);
  void (*mutate)(Mutation&);
  Seeds (*seeds)();
};

constexpr auto targets = std::to_array<Target>({
    {"state1", from_state, mutate_version1, version1_seeds},
    {"state2", from_state, mutate_version2, version2_seeds},
    {"recording", from_recording, mutate_recording, recording_seeds},
    // Python writes the seeds of this one.
    {"snapshot", from_snapshot, mutate_snapshot, [] { return Seeds(); }},
    {"suppressions", from_suppressions, mutate_bytes, suppression_seeds},
    {"report", from_report, mutate_json, report_seeds},
});

const Target* target = nullptr;
uint64_t runs = 0;
uint64_t accepted_runs = 0;
bool has_mutated = false;

// Printing a report and reading it again takes many times as long as the rest of a run. It is done
// for each input that is given as a file, and for one in this many of the others.
constexpr uint64_t inputs_per_printing = 256;

void run(std::string_view bytes) {
  ++runs;
  Report built;
  try {
    built = target->read(bytes);
  } catch (const Error&) {
    return;
  }
  if (++accepted_runs % inputs_per_printing != 0 && has_mutated) return;
  report::to_table(built, {.full = true});
  report::from_json(report::to_json(built));
}

std::string_view option(std::span<char*> arguments, std::string_view prefix) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(prefix)) return argument.substr(prefix.size());
  }
  return {};
}

void start(std::span<char*> arguments) {
  target = std::ranges::find(targets, option(arguments, "--target="), &Target::name);
  if (target == targets.end()) throw Error("--target names no target");
  if (const std::string_view folder = option(arguments, "--write-seeds="); !folder.empty()) {
    int number = 0;
    for (const std::string& seed : target->seeds()) {
      target->read(seed);  // A seed that is refused would leave the fuzzer with nothing to find.
      write_file(fmt::format("{}/seed-{}", folder, ++number), seed);
    }
  }
  std::atexit([] { fmt::print(stderr, "stat::accepted_units: {} of {}\n", accepted_runs, runs); });
}

}  // namespace
}  // namespace gpumemtrace::fuzz

// A run is too short to be worth a stack for each allocation, or a large quarantine. The last
// option keeps LeakSanitizer from crashing in a process that has loaded libdw.
extern "C" __attribute__((visibility("default"))) const char* __asan_default_options() {
  return "malloc_context_size=0:quarantine_size_mb=8:intercept_tls_get_addr=0";
}

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  gpumemtrace::fuzz::start({*arguments, static_cast<size_t>(*count)});
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  gpumemtrace::fuzz::run({reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  using namespace gpumemtrace::fuzz;
  has_mutated = true;
  Mutation mutation{data, size, max_size, std::minstd_rand(seed)};
  target->mutate(mutation);
  return mutation.size_bytes;
}
