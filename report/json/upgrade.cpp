// The texts here are those that the earlier releases wrote, and never change.
#include "report/json/upgrade.h"

#include <algorithm>

#include "base/text.h"
#include "report/query/doubts.h"
#include "report/query/regions.h"

namespace gpumemtrace::report {
namespace {

void infer_nameless_modules(Report& report) {
  for (const std::string& warning : report.warnings) {
    for (const std::string_view end : {" has changed since the run, so its frames have no names.",
                                       " cannot be read, so its frames have no names."}) {
      if (!warning.ends_with(end)) continue;
      const auto path = std::string_view(warning).substr(0, warning.size() - end.size());
      report.nameless_modules.push_back({std::string(file_name(path)), warning});
    }
  }
}

// The first release listed no doubts.
void infer_losses(Report& report) {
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

}  // namespace

void infer_doubts(Report& report) {
  if (report.doubts.empty()) infer_losses(report);
  if (report.nameless_modules.empty()) infer_nameless_modules(report);
}

}  // namespace gpumemtrace::report
