// Turns the simulated GPU's remarks into the report's account of a dry run.
#include <fmt/format.h>

#include "base/text.h"
#include "report/from_state/builder.h"
#include "report/query/describe.h"
#include "report/query/doubts.h"
#include "report/query/user_code.h"

namespace gpumemtrace::report {
namespace {

using RemarkType = ledger::RemarkRow::Type;

// The stack starts inside the simulator, which is of no interest.
Stack programs_part(Stack stack) {
  if (has_python(stack)) {
    std::erase_if(stack, [](auto& frame) {
      return !frame->python || frame->file.find("/gpumemtrace_dry_run/") != std::string::npos;
    });
  }
  const auto first = std::ranges::find_if(
      stack, [](auto& frame) { return role_of(frame->module) != Role::driver; });
  return {first, stack.end()};
}

void add_guess(DryRun& run, Guess guess) {
  const auto same = std::ranges::find(run.guesses, guess.stack, &Guess::stack);
  if (same == run.guesses.end()) return run.guesses.push_back(std::move(guess));
  same->count += guess.count;
  same->steers = same->steers || guess.steers;
}

void add_dry_run_doubts(const DryRun& run, Report& report) {
  using ledger::set_of;
  if (!run.refused.empty()) {
    report.complete = false;
    report.warnings.push_back(
        fmt::format("The simulated GPU refused {}, so the program may have left out work that it "
                    "does on a real one.",
                    join(run.refused, ", ")));
    report.doubts.push_back(make_doubt("refused", set_of(Figure::all), report.warnings.back()));
  }
  if (run.guesses.empty() || !run.guesses.front().steers) return;
  report.doubts.push_back(make_doubt(
      "guessed", set_of(Figure::peak, Figure::regions, Figure::growth),
      fmt::format("The program's course depended on a value that the dry run did not compute ({}).",
                  describe_line({.stack = run.guesses.front().stack}))));
}

}  // namespace

void add_dry_run(const Builder& from, Report& report) {
  // An earlier release did not listen to the simulator, so nothing is known of its dry runs.
  if (from.image.summary.hears_remarks == 0) return;
  DryRun& run = report.dry_run.emplace();
  for (const ledger::RemarkRow& row : from.image.remarks.filled()) {
    const std::string text = from.image.text(row.text);
    if (row.type == RemarkType::refusal && std::ranges::count(run.refused, text) == 0)
      run.refused.push_back(text);
    if (row.type == RemarkType::estimate && std::ranges::count(run.estimated, text) == 0)
      run.estimated.push_back(text);
    if (row.type != RemarkType::guess && row.type != RemarkType::read_back) continue;
    add_guess(run, {row.count, row.type == RemarkType::guess,
                    programs_part(from.origins.stack_from_call(row.stack))});
  }
  sort_largest_first(run.guesses, &Guess::steers);
  add_dry_run_doubts(run, report);
}

}  // namespace gpumemtrace::report
