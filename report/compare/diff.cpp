// Compares two merged reports, figure by figure and function by function.
#include "report/compare/diff.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/sizes.h"
#include "report/query/describe.h"
#include "report/query/figures.h"
#include "report/query/in_use.h"
#include "report/query/leak_doubts.h"
#include "report/query/naming.h"
#include "report/query/site_keys.h"

namespace gpumemtrace::report {
namespace {

struct NamedFigure {
  const char* name;
  Unit unit;
  uint64_t SiteFigures::*member;
};

// A changed site is headed by the first of these that rose, or else by the first that fell.
constexpr auto site_figures = std::to_array<NamedFigure>({
    {"leaked", Unit::bytes, &SiteFigures::leaked_bytes},
    {"growth per call", Unit::bytes, &SiteFigures::growth_bytes_per_call},
    {"peak", Unit::bytes, &SiteFigures::peak_bytes},
    {"held at the peak", Unit::bytes, &SiteFigures::at_peak_bytes},
    {"live handles", Unit::handles, &SiteFigures::live_handles},
});

struct Side {
  std::optional<Origin> origin;
  SiteFigures figures;
};
using Sides = std::map<std::string, Side>;

Sides sites_of(const MergedReport& merged, WrapperMarker& marker) {
  Sides sites;
  const auto at = [&](Origin origin) -> SiteFigures& {
    marker.mark(origin.stack);
    Side& side = sites[function_key(origin)];
    if (!side.origin) side.origin = std::move(origin);
    return side.figures;
  };
  for (const Holding& leak : merged.leaks) add_to(at(leak).leaked_bytes, leak.bytes);
  for (const Growth& growth : merged.growth) {
    add_to(at(growth).growth_bytes_per_call, growth.bytes_per_call);
  }
  for (const MergedSite& site : merged.sites) {
    if (site.carved) continue;  // Whoever first needed a segment is not to blame for its size.
    SiteFigures& figures = at(site);
    add_to(figures.at_peak_bytes,
           counts_in_use(site) ? site.highest_at_peak_in_use_bytes : site.highest_at_peak_bytes);
    // The lines' own peaks may come at different times, but what they held at one peak adds up.
    figures.peak_bytes =
        std::max({figures.peak_bytes, site.highest_peak_bytes, figures.at_peak_bytes});
  }
  for (const Report& report : merged.ranks) {
    for (const Handles& handles : report.handles) {
      for (const HandleSite& site : handles.sites) {
        if (is_programs_own(site)) add_to(at(site).live_handles, site.live);
      }
    }
  }
  return sites;
}

void add_site(Diff& diff, const Side& before, const Side& after) {
  const auto first_where = [&](auto&& differs) {
    return std::ranges::find_if(site_figures, [&](const NamedFigure& figure) {
      return differs(before.figures.*figure.member, after.figures.*figure.member);
    });
  };
  const NamedFigure* figure = first_where(std::less());
  const bool rose = figure != site_figures.end();
  if (!rose) figure = first_where(std::greater());
  if (figure == site_figures.end()) {
    ++diff.unchanged_sites;
    return;
  }
  const std::optional<Origin>& origin = after.origin ? after.origin : before.origin;
  if (!origin) return;
  const Change status = rose ? (before.origin ? Change::grown : Change::added)
                             : (after.origin ? Change::shrunk : Change::gone);
  diff.sites.push_back({*origin,
                        status,
                        before.figures,
                        after.figures,
                        {figure->name, figure->unit, before.figures.*figure->member,
                         after.figures.*figure->member}});
}

std::vector<FigureChange> figures_of(const MergedReport& before, const MergedReport& after) {
  std::vector<FigureChange> changes;
  for (const FigurePair& pair :
       pair_figures(RunFigures(reports_of(before), JudgedAs::baseline),
                    RunFigures(reports_of(after), JudgedAs::run), GoneRegions::needed)) {
    const uint64_t old_value = pair.before.value;
    const uint64_t value = pair.after.value;
    if (pair.is_region ? value != old_value : value + old_value != 0 || pair.name == leaked_figure)
      changes.push_back({pair.name, pair.unit, old_value, value});
  }
  return changes;
}

std::vector<std::string> diff_warnings(const MergedReport& before, const MergedReport& after) {
  std::vector<std::string> warnings;
  for (const auto& [name, merged] : {std::pair("old", &before), std::pair("new", &after)}) {
    if (const std::string doubt = doubt_about(*merged); !doubt.empty()) {
      warnings.push_back(fmt::format("The {} run {}.", name, doubt));
      continue;
    }
    for (const Report& report : merged->ranks) {
      const std::string why = doubt_about_leaks(report);
      if (why.empty()) continue;
      warnings.push_back(fmt::format("The {} run's leaks are in doubt, since {}.", name, why));
      break;
    }
  }
  if (before.simulated != after.simulated) warnings.emplace_back("Only one run was simulated.");
  if (before.ranks.size() != after.ranks.size()) {
    warnings.push_back(fmt::format("The number of processes went from {} to {}.",
                                   before.ranks.size(), after.ranks.size()));
  }
  return warnings;
}

}  // namespace

Diff diff(const MergedReport& before, const MergedReport& after) {
  Diff result{diff_warnings(before, after), figures_of(before, after)};
  // A wrapper that only one run knew of would otherwise make every site behind it a new one.
  Wrappers wrappers = wrappers_of(before);
  add_wrappers(wrappers, wrappers_of(after));
  WrapperMarker marker(std::move(wrappers));
  Sides old_sites = sites_of(before, marker);
  Sides new_sites = sites_of(after, marker);
  // Each entry stands for all the lines of its functions, so its callers are named without lines.
  std::vector<Origin*> origins;
  for (Sides* sides : {&old_sites, &new_sites}) {
    for (auto& [key, side] : *sides) {
      if (std::optional<Origin>& origin = side.origin) origins.push_back(&*origin);
    }
  }
  tell_apart(origins, CallerBy::function);
  for (const auto& [key, side] : old_sites) new_sites[key];
  for (const auto& [key, side] : new_sites) add_site(result, old_sites[key], side);
  std::ranges::stable_sort(result.sites, {}, [](const SiteChange& site) {
    const auto [low, high] = std::minmax(site.headline.before, site.headline.after);
    return std::pair(site.status, UINT64_MAX - (high - low));
  });
  return result;
}

std::string format_change(const FigureChange& change) {
  if (change.before == change.after) return "0";
  const auto [low, high] = std::minmax(change.before, change.after);
  return (change.after > change.before ? "+" : "-") + format_amount(high - low, change.unit);
}

}  // namespace gpumemtrace::report
