// A framework's tensors and segments as they were at one moment.
#pragma once

#include <set>

#include "report/from_state/builder.h"

namespace gpumemtrace::report {

using Pieces = std::vector<const ledger::PieceRow*>;

struct Moment {
  Moment(const Builder& from, int device, const ledger::MomentRow& row);

  // A tensor that was never checked is taken for what those of the same origin turned out to be.
  Use use_of(const ledger::PieceRow& tensor) const {
    if (workspace_sites.contains(tensor.site)) return Use::other;
    return row.is_checked == 0 || tensor.born_tick <= row.step_start_tick ? tensor.expected_use
                                                                          : tensor.use;
  }

  // The innermost module of the tensor's that has a name, or else the outermost.
  ledger::PartId part_of(const ledger::PieceRow& tensor) const;

  // These tensors by line and kind, largest first. `indices` gets the group of each tensor.
  std::vector<TensorGroup> groups_of(const Pieces& some,
                                     std::vector<size_t>* indices = nullptr) const;

  Contents contents() const;

  const Builder& from;
  const ledger::MomentRow& row;
  bool knows_uses;
  Pieces tensors;   // By address.
  Pieces segments;  // By address.
  // A forward pass may make cuBLAS's workspace, which is no activation.
  std::set<ledger::SiteId> workspace_sites;
};

// One device at its tensors' peak, and at its latest failure.
struct DeviceMoments {
  const ledger::TensorsRow& row;
  Moment peak;
  Moment failure;
};
using Moments = std::vector<DeviceMoments>;
Moments moments_of(const Builder& from);

// Adds the contents of each device at its tensors' peak and latest failure, and its history.
void add_tensors(const Builder& from, const Moments& moments, Report& report);

// The labels of each joined site's tensors at their device's peak.
std::map<size_t, std::vector<Label>> labels_by_site(const Builder& from, const Moments& moments);

void add_diagnoses(const Builder& from, const Moments& moments, Report& report);

// The report's entry for the failure at this moment, or null.
Failure* failure_at(Report& report, int device, const ledger::MomentRow& row);

}  // namespace gpumemtrace::report
