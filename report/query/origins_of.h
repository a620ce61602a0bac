// Visits every origin that a report holds.
#pragma once

#include "report/report.h"

namespace gpumemtrace::report {

// Those that stand for one stack each.
void for_each_site(auto& report, auto&& visit) {
  const auto each = [&](auto& origins) {
    for (auto& origin : origins) visit(origin);
  };
  each(report.leaks), each(report.suppressed_leaks), each(report.idle_contexts);
  each(report.failures), each(report.growth), each(report.set_up), each(report.sites);
  each(report.possible_growth), each(report.suppressed_growth);
  if (report.step_ranges) each(report.step_ranges->sites);
  for (auto& failure : report.failures) {
    each(failure.holders);
    if (failure.block) visit(*failure.block);
  }
  if (report.sharing) each(report.sharing->exports), each(report.sharing->imports);
  for (auto& handles : report.handles) each(handles.sites);
  for (auto& device : report.devices) {
    each(device.peak.holders);
    if (device.framework) each(device.framework->peak.holders);
    if (device.in_use) each(device.in_use->peak.holders);
  }
}

// Those that sum up the sites of one line, and have the stack of any one of them.
void for_each_group(auto& report, auto&& visit) {
  const auto each = [&](auto& origins) {
    for (auto& origin : origins) visit(origin);
  };
  each(report.diagnoses);
  for (auto& failure : report.failures) each(failure.contents.tensors);
  for (auto& device : report.devices) {
    for (auto& allocator : device.allocators) each(allocator.peak.contents.tensors);
  }
}

// The stacks that belong to no origin.
void for_each_bare_stack(auto& report, auto&& visit) {
  for (auto& failure : report.failures) visit(failure.first_free);
  if (!report.dry_run) return;
  for (auto& guess : report.dry_run->guesses) visit(guess.stack);
}

}  // namespace gpumemtrace::report
