#include "report/query/evidence.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/sizes.h"
#include "report/query/figures.h"
#include "report/query/nccl_threads.h"
#include "report/query/patterns.h"
#include "report/query/workspaces.h"
#include "report/symbols/symbols.h"

namespace gpumemtrace::report {
namespace {

using ledger::set_of;

// A doubt's text is a sentence, and a finding uses it as a clause.
std::string as_clause(std::string text) {
  if (text.ends_with('.')) text.pop_back();
  const auto is_capital = [](char letter) { return letter >= 'A' && letter <= 'Z'; };
  if (text.size() > 1 && is_capital(text[0]) && !is_capital(text[1]))
    text[0] = static_cast<char>(text[0] - 'A' + 'a');
  return text;
}

}  // namespace

void Reading::raise_to(const Reading& other) {
  if (other.at_most > at_most) doubt = other.doubt;
  at_least = std::max(at_least, other.at_least);
  at_most = std::max(at_most, other.at_most);
}

const Failure* fatal_shortage(const Report& report) {
  const Process& process = report.process;
  if ((process.ended == Ending::running && !process.is_snapshot) || process.exit_status == 0)
    return nullptr;
  // A report of an earlier release has no exit status.
  const bool ended_badly = process.ended == Ending::killed || process.exit_status;
  const auto found = std::ranges::find_if(report.failures, [&](const Failure& it) {
    // Where no plan is left, PyTorch raises an exception. That ends no process by a kill.
    if (process.ended == Ending::killed && is_spared_workspace(it)) return false;
    return it.out_of_memory && (ended_badly || !it.recovered);
  });
  return found != report.failures.end() ? &*found : nullptr;
}

Evidence::Evidence(const Report& report) : report(report), doubts_(report.doubts) {
  const auto add = [&](std::string_view cause, uint32_t figures, std::string text) {
    doubts_.push_back(make_doubt(cause, figures, std::move(text)));
  };
  if (!report.complete) add("incomplete", set_of(Figure::all), "The report is incomplete.");
  // A snapshot is all that there will be of its run.
  if (report.process.ended == Ending::running && !report.process.is_snapshot)
    add("running", set_of(Figure::all), "The process is still running.");
  if (const Failure* failure = fatal_shortage(report)) {
    add("out_of_memory", set_of(Figure::peak, Figure::regions, Figure::growth),
        fmt::format("The process ran out of memory when it asked for {}, and {}.",
                    format_size(failure->bytes),
                    failure->recovered ? "later failed or was killed" : "did not recover"));
  }
  if (report.sources.cupti.added > report.sources.cupti.unexplained) {
    add("bypassed", set_of(Figure::growth),
        "CUPTI alone saw some of the allocations, and those are not watched for growth.");
  }
}

std::string Evidence::doubt(Figure figure) const {
  const auto found =
      std::ranges::find_if(doubts_, [&](const Doubt& it) { return touches(it, figure); });
  if (found == doubts_.end()) return "";
  return as_clause(found->text.empty() ? "the report has the doubt " + found->cause : found->text);
}

Reading Evidence::read(Figure figure, uint64_t value) const {
  std::string why = doubt(figure);
  return {value, why.empty() ? value : unbounded, std::move(why)};
}

std::string Evidence::why_unfinished() const {
  if (report.process.is_snapshot) return "a snapshot does not show the end of its process";
  switch (report.process.ended) {
    case Ending::killed: return "the process was killed before it could free its memory";
    case Ending::running: return "the process is still running";
    default: return "";
  }
}

std::string Evidence::why_rules_may_miss(const Holding& leak) const {
  if (is_on_nccls_thread(leak) && std::ranges::any_of(report.suppressed_leaks, is_nccls))
    return "NCCL allocated it on a thread of its own, perhaps for a communicator that is "
           "suppressed";
  for (const SuppressionUse& use : report.suppressions) {
    if (use.builtin) continue;
    if (leak.api == ledger::overflow_site_name) return "the leak's site is not listed";
    constexpr std::string_view by_region = "region:";
    if (use.rule.starts_with(by_region)) {
      if (may_be_within(std::string_view(use.rule).substr(by_region.size()), leak))
        return "the leak's range was counted together with others";
      continue;
    }
    if (leak.stack.empty() && has_doubt(report, ledger::Cause::stacks_full))
      return "the limit on stacks was reached, so the leak has none";
    for (const std::string& warning : report.warnings) {
      if (!warning.ends_with(nameless_warning_end)) continue;
      if (std::ranges::any_of(leak.stack, [&](const auto& frame) {
            return frame->function.empty() &&
                   warning.find('/' + frame->module + ' ') != warning.npos;
          }))
        return as_clause(warning);
    }
  }
  return "";
}

Reading Evidence::leaked() const {
  if (std::string why = why_unfinished(); !why.empty()) return {0, unbounded, std::move(why)};
  uint64_t listed_bytes = 0;
  for (const Holding& leak : report.leaks) add_to(listed_bytes, leak.bytes);
  Reading reading = read(Figure::leaks, std::max(report.totals.leaked_bytes, listed_bytes));
  for (const Holding& leak : report.leaks) {
    const std::string why = why_rules_may_miss(leak);
    if (why.empty()) continue;
    reading.at_least = minus_or_zero(reading.at_least, leak.bytes);
    if (reading.doubt.empty()) reading.doubt = "a suppression may have missed a leak: " + why;
  }
  return reading;
}

Reading Evidence::peak(const Device& device) const {
  Reading reading = read(Figure::peak, device.peak_bytes);
  if (device.peak.exact) return reading;
  // A free that came late makes the peak too high, and an allocation that came late too low.
  reading.at_least = std::min(device.live_bytes, device.peak_bytes);
  for (const Site& site : report.sites) {
    if (site.device != device.ordinal || !is_device_memory(site.kind)) continue;
    if (site.source == Source::cupti) {
      add_to(reading.at_most, site.peak_bytes);
    } else {
      reading.at_least = std::max(reading.at_least, std::min(site.peak_bytes, device.peak_bytes));
    }
  }
  if (reading.doubt.empty()) reading.doubt = "some of CUPTI's records came too late to be placed";
  return reading;
}

Reading Evidence::handles() const {
  Reading reading = read(Figure::handles, live_handles(report));
  if (report.process.is_snapshot) return {0, unbounded, "a snapshot has no handles"};
  if (report.process.ended != Ending::exit) {
    reading.at_least = 0;
    if (reading.doubt.empty())
      reading.doubt = "the process was killed before it could destroy them";
  }
  return reading;
}

Reading Evidence::region_peak(const PeakBounds& bounds) const {
  Reading reading{bounds.least_bytes, bounds.most_bytes};
  if (bounds.least_bytes < bounds.most_bytes) {
    constexpr std::array reasons{
        "there were too many ranges, so some were counted together",
        "some of its memory is a pool's, and does not count in its bytes in use",
        "it made a pool grow, and how much of that it used cannot be seen"};
    reading.doubt = reasons.at(static_cast<size_t>(bounds.why));
  }
  Reading whole = read(Figure::peak, 0);
  for (const Device& device : report.devices)
    whole.raise_to(read(Figure::peak, std::max(device.peak_bytes, device.peak_in_use_bytes)));
  if (std::string why = doubt(Figure::regions); !why.empty())
    reading.raise_to({0, whole.at_most, std::move(why)});
  return reading;
}

}  // namespace gpumemtrace::report
