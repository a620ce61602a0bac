#include "report/query/doubts.h"

#include <algorithm>

#include "base/range_names.h"
#include "report/query/regions.h"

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
    const auto warning = std::ranges::find_if(
        report.warnings, [&](const std::string& it) { return it.starts_with(traits.warning); });
    report.doubts.push_back(
        make_doubt(traits.name, traits.figures,
                   warning != report.warnings.end() ? *warning : std::string(traits.warning)));
  }
}

void infer_doubts(Report& report) {
  if (!report.doubts.empty()) return;
  for (const std::string& warning : report.warnings) add_doubts(report, ledger::causes_in(warning));
  const auto bound = [&](const RegionPath& path, auto& row) {
    if (row.peak_in_use_bytes > 0 &&
        std::ranges::any_of(path, [&](auto& name) { return is_stand_in(report, name); }))
      row.peak_bounds = {0, bounds_of(row).most_bytes};
  };
  for (Region& region : report.regions) {
    for (RegionDevice& row : region.devices) bound(region.path, row);
  }
  for (BriefRegion& row : report.brief_regions) bound(row.name->path, row);
}

bool touches(const Doubt& doubt, Figure figure) {
  const auto& names = ledger::figure_names;
  return std::ranges::any_of(doubt.figures, [&](const std::string& name) {
    return name == names.at(static_cast<size_t>(figure)) || name == names.back() ||
           std::ranges::find(names, name) == names.end();
  });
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
