// The checks of --fail-on, which have no budget.
#include <fmt/format.h>

#include "base/sizes.h"
#include "report/gate/checks.h"
#include "report/gate/wording.h"
#include "report/query/describe.h"
#include "report/query/figures.h"

namespace gpumemtrace::report {
namespace {

// What was found of one fault.
struct Cases {
  std::string if_none;
  std::string if_any;
  std::vector<std::string> lines;
  bool is_judged_at_exit = false;
  std::string doubt;
};

Cases shortages_in(const Report& report) {
  Cases cases{"the process did not run out of memory", "the process ran out of memory"};
  for (const Failure& failure : report.failures) {
    if (!failure.out_of_memory) continue;
    if (failure.recovered) {
      cases.if_none = fmt::format("a request for {} was refused, but the program allocated again",
                                  format_size(failure.bytes));
      continue;
    }
    cases.lines.push_back(blame_line("a request for " + format_size(failure.bytes), failure));
  }
  if (fatal_shortage(report) != nullptr)
    cases.doubt = "the process ran out of memory, allocated again, and later failed or was killed";
  return cases;
}

Cases bad_frees_in(const Report& report) {
  Cases cases{"no free was given a bad pointer", "a free was given a pointer to no live block"};
  for (const Failure& failure : report.failures) {
    if (!is_bad_free(failure)) continue;
    std::string line =
        blame_line(failure.count == 1 ? failure.error
                                      : fmt::format("{}, {} times,", failure.error, failure.count),
                   failure);
    if (failure.block) line += ". " + describe_double_free(failure);
    cases.lines.push_back(std::move(line));
  }
  return cases;
}

Cases idle_contexts_in(const Report& report) {
  Cases cases{"no context was made on an unused device",
              "a context was made on a device where nothing was allocated",
              {},
              true};
  for (const Origin& context : report.idle_contexts)
    cases.lines.push_back(blame_line("a context", context));
  return cases;
}

Cases left_behind(const Report& report, Kind kind, Cases cases, uint64_t known_bytes) {
  std::vector<Holding> holdings;
  uint64_t bytes = 0;
  for (const Site& site : report.sites) {
    if (site.kind != kind || site.live_bytes == 0) continue;
    holdings.push_back({site, site.live_bytes, site.live_count});
    add_to(bytes, site.live_bytes);
  }
  for (const Holding& holding : join_numbered(holdings))
    cases.lines.push_back(holding_line(holding));
  // A merged report keeps only a few sites of each process.
  if (known_bytes > bytes)
    cases.lines.push_back(format_size(known_bytes - bytes) + " from other sites");
  cases.if_any = format_size(std::max(bytes, known_bytes)) + cases.if_any;
  cases.is_judged_at_exit = true;
  return cases;
}

Cases cases_of(const Report& report, Fault fault) {
  switch (fault) {
    case Fault::oom: return shortages_in(report);
    case Fault::bad_free: return bad_frees_in(report);
    case Fault::idle_context: return idle_contexts_in(report);
    case Fault::registered:
      return left_behind(
          report, Kind::registered,
          {"no host memory is still registered", " of host memory is still registered"},
          report.registered.live_bytes);
    default:
      return left_behind(
          report, Kind::custom,
          {"every announced block was given back", " of announced blocks were never given back"},
          0);
  }
}

}  // namespace

Finding check_fault(const Evidence& from, Fault fault) {
  const std::string check = fault_names.at(static_cast<size_t>(fault));
  const Cases cases = cases_of(from.report, fault);
  const Process& process = from.report.process;
  const bool is_running = process.ended == Ending::running && !process.is_snapshot;
  // A process that goes on may still recover, or give back what it holds.
  if ((cases.is_judged_at_exit || (is_running && fault == Fault::oom)) &&
      !from.why_unfinished().empty())
    return {Outcome::cannot_vouch, check, from.why_unfinished()};
  if (!cases.lines.empty())
    return blaming({Outcome::failed, check, cases.if_any}, cases.lines, std::identity(), 20);
  for (const std::string& doubt : {cases.doubt, from.doubt(Figure::faults)}) {
    if (!doubt.empty()) return {Outcome::cannot_vouch, check, doubt};
  }
  return {Outcome::passed, check, cases.if_none};
}

}  // namespace gpumemtrace::report
