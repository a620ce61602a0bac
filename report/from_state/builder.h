// What the parts of build_report() share.
#pragma once

#include <algorithm>

#include "report/from_state/origins.h"

namespace gpumemtrace::report {

struct Builder {
  const ledger::StateImage& image;  // It has been settled.
  const Origins& origins;
  uint64_t end_ns;
  bool exited;
  bool cupti_alone_can_leak;  // There is evidence that the program bypassed the hooks.

  // A blank row where there is none.
  const ledger::AccountRow& account(Kind kind, int device = ledger::no_device) const;
  bool is_in(const ledger::AccountRow& account, ledger::AccountId id) const {
    return &image.accounts[id] == &account && id != ledger::AccountId::none;
  }
  // These are 0 where the blocks are no leaks. They include the leaked blocks inside a segment.
  uint64_t leaked_bytes(const Origins::Joined& site) const;
  uint64_t leaked_bytes_in(const ledger::AccountRow& account) const;
  Holding holding(ledger::SiteId site, uint64_t bytes, uint64_t count) const;
  Usage usage(const ledger::AccountRow& account) const;

  std::vector<Device> devices() const;
  std::vector<Region> regions() const;
};

inline double seconds(uint64_t time_ns) { return static_cast<double>(time_ns) / 1e9; }
std::vector<std::string> notes_of(const ledger::StateImage& image, ledger::NoteRow::Type type);
void add_warnings(const Builder& from, Report& report);
// Adds the sites that keep rising, and those that rose only while the program set something up.
void add_growth(const Builder& from, Report& report);
void add_leaks(const Builder& from, Report& report);
void add_opaque_pools(const Builder& from, Report& report);
void add_dry_run(const Builder& from, Report& report);
// Adds the doubts about what the process has done since this time, and reads no symbols.
void add_dry_run_doubts(const ledger::StateImage& image, uint64_t since_ns, Report& report);
void add_sharing(const Builder& from, Report& report);
// The bytes behind the mappings of each of Origins::sites() that has any, by its index.
std::map<size_t, Mapped> mapped_by_site(const Builder& from);
Pool pool_of(const ledger::PoolRow& row);

template <class Row>
void sort_largest_first(std::vector<Row>& rows, auto&& size) {
  std::stable_sort(rows.begin(), rows.end(), [&](const Row& a, const Row& b) {
    return std::invoke(size, a) > std::invoke(size, b);
  });
}

}  // namespace gpumemtrace::report
