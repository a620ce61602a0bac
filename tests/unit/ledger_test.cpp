// The ledger against a model that keeps every event and recounts from scratch.
#include "ledger/ledger.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <map>

#include "report/from_state/build.h"

namespace gpumemtrace {
namespace {

using ledger::Kind;
using ledger::Space;
using Path = std::vector<std::string>;

struct Step {
  enum Type { allocate, release, push, pop } type;
  uint64_t slot;
  uint64_t size_bytes;
  bool late;
};

void showValue(const Step& step, std::ostream& out) {
  out << step.type << ':' << step.slot << ':' << step.size_bytes << (step.late ? " late" : "");
}

rc::Gen<std::vector<Step>> steps() {
  const auto number = [](int end) { return rc::gen::resize(100, rc::gen::inRange(0, end)); };
  return rc::gen::container<std::vector<Step>>(rc::gen::apply(
      [](int type, int slot, int size, bool late) {
        return Step{static_cast<Step::Type>(type), static_cast<uint64_t>(slot),
                    static_cast<uint64_t>(size) + 1, late};
      },
      number(4), number(8), number(1000), rc::gen::arbitrary<bool>()));
}

struct Model {
  struct Block {
    uint64_t size_bytes;
    Path path;
    bool late;
  };
  std::map<uint64_t, Block> live;
  std::map<Path, report::RegionUsage> regions;
  std::map<Path, uint64_t> at_peak;
  Path open;
  uint64_t peak_bytes = 0;

  uint64_t live_bytes(const Path& under = {}) const {
    uint64_t bytes = 0;
    for (const auto& [slot, block] : live) {
      if (block.path.size() >= under.size() &&
          std::equal(under.begin(), under.end(), block.path.begin())) {
        bytes += block.size_bytes;
      }
    }
    return bytes;
  }

  void recount(uint64_t allocated_bytes) {
    for (auto& [path, usage] : regions) {
      usage.live_bytes = live_bytes(path);
      usage.peak_bytes = std::max(usage.peak_bytes, usage.live_bytes);
    }
    for (Path path = open; !path.empty(); path.pop_back()) {
      report::RegionUsage& usage = regions[path];
      usage.allocated_bytes += allocated_bytes;
      usage.device_peak_bytes = std::max(usage.device_peak_bytes, live_bytes());
      usage.after_bytes = live_bytes();
    }
    if (live_bytes() <= peak_bytes) return;
    peak_bytes = live_bytes();
    at_peak.clear();
    for (const auto& [slot, block] : live) at_peak[block.path] += block.size_bytes;
  }
};

// Late blocks reach the ledger only at the end, and in reverse.
report::Report play(const std::vector<Step>& program, bool any_late, Model& model) {
  ledger::Ledger books;
  books.history.enable();
  books.accounts.account(Kind::device, 0);
  ledger::ThreadRanges thread;
  std::vector<ledger::LateEvent> late;
  uint64_t now_ns = 0;
  for (const Step& step : program) {
    now_ns += 1000;
    const uint64_t address = 0x1000 * (step.slot + 1);
    const auto held = model.live.find(step.slot);
    uint64_t allocated_bytes = 0;
    if (step.type == Step::allocate && held == model.live.end()) {
      allocated_bytes = step.size_bytes;
      model.live[step.slot] = {step.size_bytes, model.open, any_late && step.late};
      if (any_late && step.late) {
        late.push_back({now_ns,
                        address,
                        step.size_bytes,
                        {.device = 0, .source = ledger::Source::cupti},
                        ledger::LateEvent::Type::allocation});
      } else {
        books.allocate(Space::address, address, step.size_bytes,
                       {.device = 0, .scope = books.ranges.scope(&thread)}, {}, now_ns);
      }
    } else if (step.type == Step::release && held != model.live.end()) {
      if (held->second.late) {
        late.push_back({now_ns, address, 0, {}, ledger::LateEvent::Type::release});
      } else {
        books.free(Space::address, address, now_ns);
      }
      model.live.erase(held);
    } else if (step.type == Step::push) {
      model.open.emplace_back(1, static_cast<char>('a' + step.slot % 3));
      model.regions.try_emplace(model.open,
                                report::RegionUsage{.before_bytes = model.live_bytes()});
      books.ranges.push(thread, {}, model.open.back(), now_ns);
    } else if (step.type == Step::pop) {
      if (!model.open.empty()) model.open.pop_back();
      books.ranges.pop(thread, {}, now_ns);
    }
    model.recount(allocated_bytes);
  }
  books.merge_late({late.rbegin(), late.rend()}, now_ns + 1);
  books.store.summary().latest_ns = now_ns + 1;
  books.store.summary().exited = 1;
  return report::build_report(books.store.image());
}

auto figures(const report::RegionUsage& usage) {
  return std::vector{usage.allocated_bytes,   usage.live_bytes,   usage.peak_bytes,
                     usage.device_peak_bytes, usage.before_bytes, usage.after_bytes};
}

void check_against_model(bool any_late) {
  Model model;
  const report::Report report = play(*steps(), any_late, model);
  const report::Device& device = report.devices.at(0);
  RC_ASSERT(device.live_bytes == model.live_bytes());
  RC_ASSERT(report.totals.leaked_bytes == model.live_bytes());
  RC_ASSERT(device.peak_bytes == model.peak_bytes);
  RC_ASSERT(device.peak.exact);
  const auto& timeline = device.timeline.peak_bytes;
  RC_ASSERT(*std::max_element(timeline.begin(), timeline.end()) == model.peak_bytes);
  RC_ASSERT(report.regions.size() == model.regions.size());
  for (const report::Region& region : report.regions) {
    RC_ASSERT(figures(region.devices.at(0)) == figures(model.regions.at(region.path)));
  }
  std::map<Path, uint64_t> at_peak;
  for (const report::Site& site : report.sites) {
    if (site.at_peak_bytes > 0) at_peak[site.region] += site.at_peak_bytes;
  }
  // Of two moments with equal peaks, a late event may have made the earlier one.
  uint64_t held_bytes = 0;
  for (const auto& [path, bytes] : at_peak) held_bytes += bytes;
  RC_ASSERT(held_bytes == model.peak_bytes);
  if (!any_late) RC_ASSERT(at_peak == model.at_peak);
}

RC_GTEST_PROP(Ledger, EqualsTheModel, ()) { check_against_model(false); }
RC_GTEST_PROP(Ledger, EqualsTheModelWhenEventsComeLate, ()) { check_against_model(true); }

TEST(Ledger, ASlowFreeLeavesTheNextBlockAtItsAddressAlone) {
  ledger::Ledger books;
  books.allocate(Space::address, 0x1000, 100, {.device = 0}, {}, 1);
  const ledger::Ticket slow = books.ticket();
  books.allocate(Space::address, 0x1000, 30, {.device = 0}, {}, 2);
  EXPECT_EQ(books.free(Space::address, 0x1000, 3, slow), ledger::Freed::already);
  const ledger::AccountRow& device = books.accounts.find(Kind::device, 0);
  EXPECT_EQ(device.live_bytes, 30U);
  EXPECT_EQ(device.peak_bytes, 100U);
  EXPECT_EQ(books.free(Space::address, 0x1000, 4, books.ticket()), ledger::Freed::yes);
  EXPECT_EQ(device.frees, 2U);
}

TEST(Ledger, TotalsStayExactPastTheLimitOnSites) {
  ledger::Ledger books;
  const uint64_t count = ledger::limits::sites + 1000;
  for (uint64_t at = 1; at <= count; ++at) {
    books.allocate(Space::address, at, 2,
                   {.device = 0, .name = books.catalog.text(std::to_string(at))}, {}, at);
  }
  EXPECT_EQ(books.accounts.find(Kind::device, 0).live_bytes, 2 * count);
  const ledger::SiteRow& rest = books.store.sites.rows().back();
  EXPECT_EQ(books.store.text(rest.api), ledger::overflow_site_name);
  EXPECT_EQ(rest.live_count, 1000U);
}

}  // namespace
}  // namespace gpumemtrace
