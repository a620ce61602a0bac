// Makes up a program, runs it past a ledger, and keeps both its report and what it really did.
#pragma once

#include "ledger/state/kinds.h"
#include "report/report.h"
#include "true_figures.h"

namespace gpumemtrace::generated {

enum class Naming : uint8_t { steady, numbered, words, none };

// What a program does. It loads, runs a loop of steps, solves one problem and evaluates.
struct Plan {
  explicit Plan(uint64_t seed);

  std::string name_of_step(uint64_t step) const;

  uint64_t seed;
  Naming naming;
  uint64_t steps;
  uint64_t growth_bytes;  // What each step keeps.
  uint64_t pool_depth;    // How many allocators nest.
  bool has_cache;         // The outermost of them is a framework's.
  bool has_threads;
  bool bypasses_hooks;
  bool has_two_devices;
  // In the solver, a pool nests in itself at one address, or announces a block after its contents.
  bool has_unclear_pool;
  bool frees_badly, has_idle_context, is_refused_once;
  uint64_t evaluation_bytes;
};

enum class End : uint8_t { exit, killed, running, out_of_memory };
enum class Route : uint8_t { memory, state_file, recording };

// What befalls one run of a program.
struct Fate {
  explicit Fate(uint64_t seed);

  End end;
  uint64_t last_step;  // Of a run that does not exit by itself.
  bool exits_on_failure;
  bool has_small_tables;
  bool has_short_memory;  // The history and the queue of bytes in use are short.
  bool has_full_card;     // The card has no room for the margin of a dry run.
  ledger::Bounds bounds;
  Route route;
};

struct Run {
  report::Report report;
  Truth whole;  // Of the program, if nothing had stopped it.
  Truth seen;   // Of the part that the profiler saw.
  bool has_unclear_ranges;
};

Run run(const Plan& plan, const Fate& fate);

}  // namespace gpumemtrace::generated
