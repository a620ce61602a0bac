// Compares two jobs, figure by figure and function by function.
#include "report/compare/diff.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/sizes.h"
#include "report/query/describe.h"
#include "report/query/figures.h"
#include "report/query/site_keys.h"

namespace gpumemtrace::report {
namespace {

struct Measure {
  const char* name;
  const char* unit;
  uint64_t SiteFigures::*figure;
};

// Most telling first.
constexpr auto measures = std::to_array<Measure>({
    {"leaked", "bytes", &SiteFigures::leaked_bytes},
    {"growth per call", "bytes", &SiteFigures::growth_bytes_per_call},
    {"peak", "bytes", &SiteFigures::peak_bytes},
    {"held at the peak", "bytes", &SiteFigures::at_peak_bytes},
    {"live handles", "handles", &SiteFigures::live_handles},
});

constexpr auto statuses = std::to_array<std::string_view>({"new", "grown", "shrunk", "gone"});

struct Side {
  const Origin* origin = nullptr;
  SiteFigures figures;
};
using Sides = std::map<std::string, Side>;

Sides sites_of(const Job& job) {
  Sides sites;
  const auto at = [&](const Origin& origin) -> SiteFigures& {
    return sites.try_emplace(function_key(origin), Side{&origin}).first->second.figures;
  };
  for (const Holding& leak : job.leaks) add_to(at(leak).leaked_bytes, leak.bytes);
  for (const Growth& growth : job.growth) {
    add_to(at(growth).growth_bytes_per_call, growth.bytes_per_call);
  }
  for (const JobSite& site : job.sites) {
    SiteFigures& figures = at(site);
    add_to(figures.at_peak_bytes, site.highest_at_peak_bytes);
    figures.peak_bytes = std::max(figures.peak_bytes, site.highest_peak_bytes);
  }
  for (const Report& report : job.ranks) {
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
    return std::ranges::find_if(measures, [&](const Measure& measure) {
      return differs(before.figures.*measure.figure, after.figures.*measure.figure);
    });
  };
  const Measure* measure = first_where(std::less());
  const bool rose = measure != measures.end();
  if (!rose) measure = first_where(std::greater());
  if (measure == measures.end()) {
    ++diff.unchanged_sites;
    return;
  }
  const char* status =
      rose ? (before.origin ? "grown" : "new") : (after.origin ? "shrunk" : "gone");
  diff.sites.push_back({*(after.origin ? after.origin : before.origin),
                        status,
                        before.figures,
                        after.figures,
                        {measure->name, measure->unit, before.figures.*measure->figure,
                         after.figures.*measure->figure}});
}

std::vector<FigureChange> figures_of(const Job& before, const Job& after) {
  Figures old_figures;
  Figures new_figures;
  for (const Report& report : before.ranks) old_figures.raise_to(report);
  for (const Report& report : after.ranks) new_figures.raise_to(report);
  std::vector<FigureChange> changes;
  for (const auto& [name, value] : new_figures.whole) {
    const uint64_t old_value = old_figures.whole[name];
    if (value == 0 && old_value == 0 && name != leaked_figure) continue;
    changes.push_back({name, name == handles_figure ? "handles" : "bytes", old_value, value});
  }
  for (const auto& [name, value] : old_figures.region_peaks) new_figures.region_peaks[name];
  for (const auto& [name, value] : new_figures.region_peaks) {
    const uint64_t old_value = old_figures.region_peaks[name];
    if (value != old_value) changes.push_back({"peak of " + name, "bytes", old_value, value});
  }
  return changes;
}

std::vector<std::string> diff_warnings(const Job& before, const Job& after) {
  std::vector<std::string> warnings;
  for (const auto& [name, job] : {std::pair("old", &before), std::pair("new", &after)}) {
    if (const std::string doubt = doubt_about(*job); !doubt.empty()) {
      warnings.push_back(fmt::format("The {} run {}.", name, doubt));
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

Diff diff(const Job& before, const Job& after) {
  Diff result{diff_warnings(before, after), figures_of(before, after)};
  Sides old_sites = sites_of(before);
  Sides new_sites = sites_of(after);
  for (const auto& [key, side] : old_sites) new_sites[key];
  for (const auto& [key, side] : new_sites) add_site(result, old_sites[key], side);
  std::ranges::stable_sort(result.sites, {}, [](const SiteChange& site) {
    const auto [low, high] = std::minmax(site.headline.before, site.headline.after);
    return std::pair(std::ranges::find(statuses, site.status), UINT64_MAX - (high - low));
  });
  return result;
}

std::string format_amount(uint64_t amount, std::string_view unit) {
  return unit == "bytes" ? format_size(amount) : std::to_string(amount);
}

std::string format_change(const FigureChange& change) {
  if (change.before == change.after) return "0";
  const auto [low, high] = std::minmax(change.before, change.after);
  return (change.after > change.before ? "+" : "-") + format_amount(high - low, change.unit);
}

}  // namespace gpumemtrace::report
