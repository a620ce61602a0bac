// The summary's verdict, devices, peak, leaks, growth and handles.
#include "report/summary/summary.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/sizes.h"
#include "base/text.h"
#include "report/query/describe.h"
#include "report/summary/terminal_text.h"
#include "report/suppress/suppressions.h"

namespace gpumemtrace::report {
namespace {

using Tone = Page::Tone;

bool has_exited(const Report& report) { return report.process.ended == "exit"; }

void add_verdict(Page& page, const Report& report) {
  const Totals& totals = report.totals;
  if (!has_exited(report)) {
    page.paragraph(report.process.ended == "running"
                       ? "The process is still running."
                       : "The process was killed, so what it held is shown as live, not as leaked.",
                   Tone::caution);
  } else if (totals.leaked_bytes > 0) {
    page.line(fmt::format("Leaked {} in {}.", format_size(totals.leaked_bytes),
                          count_of(totals.leaked_allocations, "allocation")),
              Tone::bad);
  } else if (!traced_something(report)) {
    page.line(report.complete ? "No GPU memory was allocated." : "No allocation was seen.",
              Tone::caution);
  } else {
    const char* clean = report.suppressed_leaks.empty() ? "No leaks." : "No unsuppressed leaks.";
    page.line(report.complete ? clean : "No leaks were seen.",
              report.complete ? Tone::good : Tone::caution);
  }
  if (!report.complete)
    page.line("This report is incomplete: the numbers may be too low.", Tone::caution);
  for (const std::string& warning : report.warnings)
    page.paragraph("Warning: " + warning, Tone::caution);
}

void add_balance(Page& page, const Device& device) {
  if (!device.balance) return;
  const Balance& balance = *device.balance;
  std::string parts = format_size(balance.tracked_bytes) + " tracked here, ";
  if (balance.pool_idle_bytes) parts += format_size(balance.pool_idle_bytes) + " idle in pools, ";
  if (balance.context_estimate_bytes) {
    parts += "about " + format_size(*balance.context_estimate_bytes) + " for contexts, ";
  }
  page.paragraph(
      fmt::format("  At {:.2f} s the device had {} in use: {}{} untracked or other processes'.",
                  balance.time_s, format_size(balance.used_bytes), parts,
                  format_size(balance.untracked_or_other_processes_bytes)),
      Tone::quiet);
}

void add_peaks(Page& page, const Report& report) {
  std::vector<const Device*> devices;
  for (const Device& device : report.devices) {
    if (device.peak_bytes > 0) devices.push_back(&device);
  }
  std::stable_sort(devices.begin(), devices.end(),
                   [](auto* a, auto* b) { return a->peak_bytes > b->peak_bytes; });
  devices.resize(std::min(devices.size(), page.most(1)));
  for (const Device* device : devices) {
    const auto& framework = device->framework;
    const Peak& peak = framework ? framework->peak : device->peak;
    page.heading(fmt::format(
        "Held at the peak of {}GPU {} ({}{})", framework ? "tensors on " : "", device->ordinal,
        format_size(framework ? framework->peak_allocated_bytes : device->peak_bytes),
        peak.region.empty() ? "" : ", in " + region_label(peak.domain, peak.region)));
    std::vector<Holding> holders;
    for (const Site& site : report.sites) {
      if (site.device == device->ordinal && site.at_peak_bytes > 0 &&
          counts_in_peak(site, framework.has_value())) {
        holders.push_back({site, site.at_peak_bytes, site.at_peak_count});
      }
    }
    page.holdings(holders.empty() ? peak.holders : holders, 3);
    std::vector<std::string> owners;
    for (const Owner& owner : device->owners) {
      if (owner.at_peak_bytes)
        owners.push_back(owner.name + " " + format_size(owner.at_peak_bytes));
    }
    if (owners.size() > 1) page.paragraph("  By owner: " + join(owners, ", "));
    add_balance(page, *device);
  }
}

void add_leaks(Page& page, const Report& report) {
  std::vector<Holding> live;
  for (const Site& site : report.sites) {
    if (!has_exited(report) && site.live_bytes > 0 && site.kind != "static" &&
        !site.kind.ends_with("segment")) {
      live.push_back({site, site.live_bytes, site.live_count});
    }
  }
  const std::vector<Holding>& listed = has_exited(report) ? report.leaks : live;
  if (listed.empty()) return;
  page.heading(has_exited(report) ? "Leaks" : "Live");
  page.holdings(listed, 5);
  const std::vector<std::string> rules = rules_for(report, page.most(5));
  if (rules.empty()) return;
  page.line("  To accept a leak, put its line in a file for --suppressions:", Tone::quiet);
  for (const std::string& rule : rules) {
    page.verbatim("    " + rule);
  }
}

void add_unexplained(Page& page, const Report& report) {
  if (report.sources.cupti.unexplained == 0) return;
  std::vector<Holding> live;
  for (const Site& site : report.sites) {
    if (site.source == "cupti" && site.kind != "static" && site.live_bytes > 0)
      live.push_back({site, site.live_bytes, site.live_count});
  }
  if (live.empty()) return;
  page.heading("Live, but seen by CUPTI alone and not counted as leaks");
  page.holdings(live, 3);
}

void add_suppressions(Page& page, const Report& report) {
  if (report.suppressions.empty()) return;
  std::vector<SuppressionUse> uses = report.suppressions;
  std::ranges::stable_sort(uses, std::greater(), &SuppressionUse::bytes);
  page.heading("Suppressions");
  const size_t shown = std::min(uses.size(), page.most(8));
  for (size_t at = 0; at < shown; ++at) page.line("  " + describe(uses[at]));
  page.more(uses.size() - shown, "rule");
}

// Their blocks lie inside memory that is counted above.
void add_custom_pools(Page& page, const Report& report) {
  std::vector<Holding> at_peak;
  std::vector<Holding> live;
  for (const Site& site : report.sites) {
    if (site.kind != "custom") continue;
    if (site.at_peak_bytes > 0) at_peak.push_back({site, site.at_peak_bytes, site.at_peak_count});
    if (site.live_bytes > 0) live.push_back({site, site.live_bytes, site.live_count});
  }
  if (at_peak.empty()) return;
  page.heading("Blocks inside custom pools, at their peak");
  page.holdings(at_peak, 3);
  if (live.empty() || !has_exited(report)) return;
  page.heading("Blocks inside custom pools, never returned");
  page.holdings(live, 3);
}

void add_growth(Page& page, const Report& report) {
  if (report.growth.empty()) return;
  page.heading("Growth");
  const size_t shown = std::min(report.growth.size(), page.most(3));
  for (size_t at = 0; at < shown; ++at) {
    const Growth& growth = report.growth[at];
    const bool is_memory = growth.handles_per_call == 0;
    page.site(is_memory ? format_size(growth.bytes_per_call)
                        : fmt::format("{:.3g}", growth.handles_per_call),
              fmt::format("{}per call over {}, {}", is_memory ? "" : growth.kind + " ",
                          count_of(growth.calls, "call"), describe_call(growth)),
              growth);
  }
  page.more(report.growth.size() - shown, "site");
}

void add_handles(Page& page, const Report& report, bool full) {
  // Every program ends with a context and a few modules, which would only be noise here.
  constexpr uint64_t noteworthy = 16;
  std::vector<std::vector<std::string>> rows{{"Handles", "Created", "Peak", "Live"}};
  std::vector<const HandleSite*> sites;
  for (const Handles& handles : report.handles) {
    const bool stands_out = handles.live >= (handles.type == "ipc_mapping" ? 1 : noteworthy);
    if (!full && !stands_out) continue;
    rows.push_back({handles.type, std::to_string(handles.created), std::to_string(handles.peak),
                    std::to_string(handles.live)});
    for (size_t at = 0; stands_out && at < std::min(handles.sites.size(), page.most(1)); ++at) {
      if (handles.sites[at].live > 0) sites.push_back(&handles.sites[at]);
    }
  }
  if (rows.size() > 1) page.table(rows);
  for (const HandleSite* site : sites)
    page.site(fmt::format("{} live", site->live), describe_call(*site), *site);

  if (report.idle_contexts.empty() || !traced_something(report)) return;
  page.heading("Contexts on devices where this process allocated nothing");
  for (size_t at = 0; at < std::min(report.idle_contexts.size(), page.most(3)); ++at) {
    const Origin& context = report.idle_contexts[at];
    page.site(fmt::format("GPU {}", context.device.value_or(0)),
              context.api + " on " + context.name, context);
  }
}

}  // namespace

void add_title(Page& page, const Report& report) {
  const Process& process = report.process;
  std::string facts = fmt::format("pid {}", process.pid);
  if (process.rank) facts += fmt::format(", rank {}", *process.rank);
  facts +=
      fmt::format(", {:.2f} s{}", process.elapsed_s, report.simulated ? ", simulated GPU" : "");
  const size_t room = terminal_columns - std::min<size_t>(facts.size() + 16, 80);
  page.line(
      fmt::format("gpumemtrace: {} ({})", fit(printable(join(process.command, " ")), room), facts),
      Tone::heading);
}

void add_devices(Page& page, const Report& report) {
  std::vector<std::vector<std::string>> rows{
      {"Memory", "Peak", "Capacity", "Live", "Leaked", "Allocations", "Frees"}};
  const auto add = [&](const std::string& name, const Usage& usage, const std::string& capacity,
                       bool exact = true) {
    rows.push_back({name, (exact ? "" : "~") + format_size(usage.peak_bytes), capacity,
                    format_size(usage.live_bytes),
                    has_exited(report) ? format_size(usage.leaked_bytes) : "-",
                    std::to_string(usage.allocations), std::to_string(usage.frees)});
  };
  for (const Device& device : report.devices) {
    const uint64_t capacity_bytes = device.limit_bytes ? device.limit_bytes : device.total_bytes;
    add(fmt::format("GPU {} {}", device.ordinal, device.name), device,
        capacity_bytes ? format_size(capacity_bytes) : "?", device.peak.exact);
    if (const auto& framework = device.framework) {
      rows.push_back({"  " + framework->name + " tensors",
                      format_size(framework->peak_allocated_bytes), "",
                      format_size(framework->allocated_bytes)});
    }
    if (device.peak_reserved_bytes > device.peak_bytes) {
      rows.push_back({"  with what pools hold idle", format_size(device.peak_reserved_bytes), "",
                      format_size(device.reserved_bytes)});
    }
    if (device.static_bytes)
      rows.push_back({"  static variables, apart", format_size(device.static_bytes)});
    if (device.ballast_bytes)
      rows.push_back({"  ballast, apart", format_size(device.ballast_bytes)});
  }
  if (report.pinned.peak_bytes) add("Pinned host", report.pinned, "");
  if (report.managed.peak_bytes) add("Managed", report.managed, "");
  if (report.registered.peak_bytes) add("Registered host", report.registered, "");
  if (rows.size() > 1) page.table(rows);
}

std::string to_table(const Report& report, const TableOptions& options) {
  Page page(options);
  add_title(page, report);
  add_fatal_failure(page, report);
  add_verdict(page, report);
  add_devices(page, report);
  add_regions(page, report);
  add_peaks(page, report);
  add_leaks(page, report);
  add_unexplained(page, report);
  add_suppressions(page, report);
  add_custom_pools(page, report);
  add_growth(page, report);
  add_handles(page, report, options.full);
  add_other_failures(page, report);
  if (!options.path.empty()) {
    const std::string command = "gpumemtrace report " + shell_quoted(options.path);
    page.gap();
    page.verbatim(options.full ? "For charts: " + command + " -o report.html"
                               : "For stacks: " + command);
  }
  return page.take();
}

}  // namespace gpumemtrace::report
