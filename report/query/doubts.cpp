#include "report/query/doubts.h"

#include <algorithm>

#include "base/range_names.h"

namespace gpumemtrace::report {

Doubt make_doubt(std::string_view cause, uint32_t figures, std::string text) {
  Doubt doubt{std::string(cause), {}, std::move(text)};
  for (size_t figure = 0; figure < ledger::figure_names.size(); ++figure) {
    if ((figures & ledger::set_of(figure)) != 0)
      doubt.figures.emplace_back(ledger::figure_names.at(figure));
  }
  return doubt;
}

void add_doubts(Report& report, uint32_t causes) {
  for (size_t cause = 0; cause < ledger::cause_traits.size(); ++cause) {
    if ((causes & ledger::set_of(cause)) == 0 ||
        has_doubt(report, static_cast<ledger::Cause>(cause)))
      continue;
    const ledger::CauseTraits& traits = ledger::cause_traits.at(cause);
    report.doubts.push_back(
        make_doubt(traits.name, traits.figures, std::string(traits.warning) += traits.way_out));
  }
}

void ignore_guesses(Report& report) {
  std::erase_if(report.doubts, [](const Doubt& it) { return it.cause == guessed_cause; });
}

bool touches(const Doubt& doubt, uint32_t figures) {
  const auto& names = ledger::figure_names;
  return std::ranges::any_of(doubt.figures, [&](const std::string& name) {
    const auto figure = static_cast<Figure>(std::ranges::find(names, name) - names.begin());
    return figure >= Figure::all || (figures & ledger::set_of(figure)) != 0;
  });
}

const char* reason_for(PeakBounds::Why why) {
  constexpr std::array reasons{
      "there were too many ranges, so some were counted together",
      "some of its memory is a pool's, and does not count in its bytes in use",
      "it made a pool grow, and how much of that it used cannot be seen",
      "CUPTI's records of some blocks came too late to be placed. Reach the driver without "
      "RTLD_DEEPBIND or dlvsym, so that the hooks see every call",
      "a thread with no range of its own allocated while several threads had ranges open. Push "
      "the range on that thread too, or give that thread a range of its own",
      "some memory may be a pool's segment, and so may never have been in use. Announce a block as "
      "soon as its pool has the memory, and give a pool inside another a name of its own"};
  return reasons.at(static_cast<size_t>(why));
}

bool has_doubt(const Report& report, ledger::Cause cause) {
  return std::ranges::find(report.doubts, traits_of(cause).name, &Doubt::cause) !=
         report.doubts.end();
}

bool is_stand_in(const Report& report, std::string_view name) {
  return name == ledger::overflow_region_name
             ? has_doubt(report, ledger::Cause::ranges_full)
             : is_folded(name) && has_doubt(report, ledger::Cause::names_folded);
}

}  // namespace gpumemtrace::report
