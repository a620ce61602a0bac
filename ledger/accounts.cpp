// Applies one change to every counter that it touches.
#include "ledger/accounts.h"

#include <algorithm>

#include "ledger/state/timeline.h"

namespace gpumemtrace::ledger {
namespace {

constexpr size_t most_leaves = size_t{4} << 20;

int account_device(Kind kind, int device) {
  return is_handle(kind) || is_host_side(kind) ? no_device : device;
}

auto& account_slot(auto& accounts, Kind kind, int device) {
  return accounts[static_cast<size_t>(account_kind(kind))].at(account_device(kind, device) + 1);
}

std::array<uint64_t, 3> site_key(const Origin& origin) {
  const auto type = static_cast<uint32_t>(origin.kind) << 8 |
                    static_cast<uint32_t>(origin.source) << 1 |
                    static_cast<uint32_t>(origin.cached);
  return {pack(origin.stack, origin.scope), pack(origin.api, origin.name),
          pack(origin.device, type)};
}

void sample_trend(TrendRow& trend, uint64_t call) {
  trend.last_call = call;
  while (((call - 1) >> trend.step_shift) >= trend_steps) {
    for (size_t at = 0; at < trend_steps / 2; ++at) {
      const TrendRow::Step early = trend.steps[2 * at];
      const TrendRow::Step late = trend.steps[2 * at + 1];
      const bool late_is_lower = late.call != 0 && late.floor_bytes < early.floor_bytes;
      trend.steps[at] = early.call == 0 || late_is_lower ? late : early;
    }
    std::fill(trend.steps.begin() + trend_steps / 2, trend.steps.end(), TrendRow::Step{});
    ++trend.step_shift;
  }
  TrendRow::Step& step = trend.steps[(call - 1) >> trend.step_shift];
  if (step.call == 0 || trend.live_bytes < step.floor_bytes) step = {trend.live_bytes, call};
}

}  // namespace

const AccountRow& Accounts::find(Kind kind, int device) const {
  return store_.accounts[account_slot(accounts_, kind, device)];
}

AccountId Accounts::account(Kind kind, int device) {
  AccountId& id = account_slot(accounts_, kind, device);
  if (id != AccountId::none) return id;
  AccountRow row{.bucket_shift = first_bucket_shift,
                 .device = account_device(kind, device),
                 .kind = account_kind(kind)};
  const bool on_device =
      row.device != no_device && (row.kind == Kind::device || row.kind == Kind::tensor);
  if (on_device) row.first_bucket = store_.buckets.append(std::vector<BucketRow>(timeline_buckets));
  if (row.device != no_device) this->device(row.device);
  id = AccountId{store_.accounts.append(row)};
  if (on_device || kind == Kind::pinned || kind == Kind::managed) regions_.track(id);
  return id;
}

const DeviceRow& Accounts::find_device(int ordinal) const {
  for (uint32_t id = 1; id < store_.devices.size(); ++id) {
    if (store_.devices[id].ordinal == ordinal) return store_.devices[id];
  }
  return store_.devices[0U];
}

DeviceRow& Accounts::device(int ordinal) {
  for (DeviceRow& row : store_.devices.rows().subspan(1)) {
    if (row.ordinal == ordinal) return row;
  }
  return store_.devices[store_.devices.append({.ordinal = ordinal})];
}

SiteId Accounts::site(const Origin& origin) {
  if (const auto found = sites_.find(site_key(origin)); found != sites_.end()) return found->second;
  const bool is_full = store_.sites.size() > limits::sites || leaves_.size() > most_leaves;
  if (!is_full) return add_site(origin);
  catalog_.warn("The limit on sites was reached: the excess is counted as \"(other sites)\".");
  // Region figures stay exact for as long as there is room for an entry per scope.
  Origin rest{origin.kind, origin.device, catalog_.text(overflow_site_name), {}, origin.scope};
  rest.cached = origin.cached;
  if (const auto found = sites_.find(site_key(rest)); found != sites_.end()) return found->second;
  return store_.sites.has_room(4096) ? add_site(rest) : overflow_site(origin);
}

SiteId Accounts::overflow_site(const Origin& origin) {
  const Origin rest{.kind = origin.kind,
                    .device = origin.device,
                    .api = catalog_.text(overflow_site_name),
                    .cached = origin.cached};
  const auto found = sites_.find(site_key(rest));
  return found != sites_.end() ? found->second : add_site(rest);
}

SiteId Accounts::add_site(const Origin& origin) {
  if (origin.cached || origin.kind == Kind::tensor) peaks.watch();
  const std::vector<RegionId> regions = ranges_.leaves(origin.scope);
  SiteRow row{.account = account(origin.kind, origin.device),
              .stack = origin.stack,
              .region = regions.empty() ? RegionId::none : regions.front(),
              .api = origin.api,
              .name = origin.name,
              .first_leaf = static_cast<uint32_t>(leaves_.size()),
              .device = static_cast<int16_t>(origin.device),
              .kind = origin.kind,
              .source = origin.source,
              .owner = origin.cached ? Owner::framework : store_.stacks[origin.stack].owner,
              .estimated = origin.kind == Kind::array,
              .cached = origin.cached};
  row.at_peak_serial = store_.accounts[row.account].peak_serial;
  for (const RegionId region : regions) {
    if (const UseId use = regions_.use(region, row.account); use != UseId::none) {
      leaves_.push_back(use);
      ++row.leaf_count;
    }
  }
  const SiteId id{store_.sites.append(row)};
  store_.sites[id].trend = trend_of(row, id);
  return sites_[site_key(origin)] = id;
}

TrendId Accounts::trend_of(const SiteRow& site, SiteId id) {
  // A late event has no place among the calls, which have moved on.
  if (site.source != Source::hooks) return TrendId::none;
  const FamilyId family = store_.regions[site.region].family;
  const std::array key{pack(site.stack, family), pack(site.account, site.api)};
  if (const auto found = trends_.find(key); found != trends_.end()) return found->second;
  if (!store_.trends.has_room()) {
    catalog_.warn("The limit on sites watched for growth was reached: later ones are not watched.");
    return TrendId::none;
  }
  return trends_[key] = TrendId{store_.trends.append({.site = id})};
}

void Accounts::for_each_use(const SiteRow& site, auto&& visit) {
  for (uint32_t leaf = site.first_leaf; leaf < site.first_leaf + site.leaf_count; ++leaf) {
    for (UseId at = leaves_[leaf]; at != UseId::none; at = store_.uses[at].parent) {
      visit(store_.uses[at]);
    }
  }
}

inline AccountRow& Accounts::prepare_change(SiteRow& site, uint64_t time_ns) {
  AccountRow& account = store_.accounts[site.account];
  if (site.at_peak_serial != account.peak_serial) {
    site.at_peak_bytes = site.live_bytes;
    site.at_peak_count = site.live_count;
    site.at_peak_serial = account.peak_serial;
  }
  if (account.first_bucket != 0) {
    advance_timeline(account, &store_.buckets[account.first_bucket], time_ns);
  }
  account.last_event_ns = std::max(account.last_event_ns, time_ns);
  return account;
}

void Accounts::rise(SiteId id, uint64_t size_bytes, uint64_t time_ns, bool sets_peaks) {
  SiteRow& site = store_.sites[id];
  AccountRow& account = prepare_change(site, time_ns);
  site.live_bytes += size_bytes;
  ++site.live_count;
  account.live_bytes += size_bytes;
  account.owner_bytes[static_cast<size_t>(site.owner)] += size_bytes;
  for_each_use(site, [&](UseRow& use) {
    use.live_bytes += size_bytes;
    if (sets_peaks) use.peak_bytes = std::max(use.peak_bytes, use.live_bytes);
  });
  if (!sets_peaks) return;
  site.peak_bytes = std::max(site.peak_bytes, site.live_bytes);
  if (account.live_bytes > account.peak_bytes) {
    account.peak_bytes = account.live_bytes;
    account.peak_ns = time_ns;
    account.peak_site = id;
    ++account.peak_serial;
  }
  if (account.live_bytes > account.lowest_open_peak_bytes) regions_.raise_open(site.account);
  if (account.first_bucket != 0) {
    raise_bucket(store_.buckets[account.first_bucket + account.current_bucket], account);
  }
}

void Accounts::fall(SiteId id, uint64_t size_bytes, uint64_t time_ns) {
  SiteRow& site = store_.sites[id];
  AccountRow& account = prepare_change(site, time_ns);
  site.live_bytes -= size_bytes;
  --site.live_count;
  account.live_bytes -= size_bytes;
  account.owner_bytes[static_cast<size_t>(site.owner)] -= size_bytes;
  for_each_use(site, [&](UseRow& use) { use.live_bytes -= size_bytes; });
}

void Accounts::count_allocation(SiteId id, uint64_t size_bytes, uint64_t time_ns) {
  SiteRow& site = store_.sites[id];
  AccountRow& account = store_.accounts[site.account];
  ++site.allocations;
  site.allocated_bytes += size_bytes;
  ++account.allocations;
  if (is_segment(site)) device(site.device).framework_reserved_bytes += size_bytes;
  for_each_use(site, [&](UseRow& use) { use.allocated_bytes += size_bytes; });
  if (site.trend == TrendId::none) return;
  TrendRow& trend = store_.trends[site.trend];
  // A trend counts its own allocations until its region turns out to be one that repeats.
  if (trend.family == FamilyId::none && site.region != RegionId::none) {
    const FamilyId family = store_.regions[site.region].family;
    if (store_.families[family].calls > 1) {
      trend = {.live_bytes = trend.live_bytes,
               .peak_bytes = trend.peak_bytes,
               .site = trend.site,
               .family = family};
    }
  }
  const uint64_t call =
      trend.family == FamilyId::none ? trend.last_call + 1 : store_.families[trend.family].calls;
  if (trend.last_call == 0) trend.first_ns = time_ns;
  if (call != trend.last_call) sample_trend(trend, call);
  trend.live_bytes += size_bytes;
  trend.peak_bytes = std::max(trend.peak_bytes, trend.live_bytes);
  trend.last_ns = time_ns;
  trend.account_allocations = account.allocations;
}

void Accounts::count_end(SiteId id, uint64_t size_bytes, bool freed) {
  SiteRow& site = store_.sites[id];
  if (site.trend != TrendId::none) store_.trends[site.trend].live_bytes -= size_bytes;
  if (is_segment(site)) device(site.device).framework_reserved_bytes -= size_bytes;
  if (freed) {
    ++store_.accounts[site.account].frees;
  } else {
    site.reclaimed_bytes += size_bytes;
    ++site.reclaimed_count;
  }
}

PoolId Accounts::add_pool(Kind kind, int device, PoolType type) {
  const AccountId owner = account(kind, device);
  if (store_.pools.has_room()) return PoolId{store_.pools.append({.account = owner, .type = type})};
  for (PoolRow& row : store_.pools.rows()) {
    if (row.destroyed && row.used_bytes == 0) {
      row = {.account = owner, .type = type};
      return PoolId{static_cast<uint32_t>(&row - store_.pools.rows().data())};
    }
  }
  catalog_.warn("The limit on pools was reached: what later ones hold idle is not known.");
  return PoolId::none;
}

void Accounts::set_pool(PoolId id, uint64_t used_bytes, uint64_t reserved_bytes) {
  if (id == PoolId::none) return;
  PoolRow& pool = store_.pools[id];
  // The driver lets go of a destroyed pool with its last block.
  reserved_bytes = pool.destroyed && used_bytes == 0 ? 0 : std::max(reserved_bytes, used_bytes);
  store_.accounts[pool.account].idle_bytes +=
      (reserved_bytes - used_bytes) - (pool.reserved_bytes - pool.used_bytes);
  pool.used_bytes = used_bytes;
  pool.reserved_bytes = reserved_bytes;
  pool.peak_used_bytes = std::max(pool.peak_used_bytes, used_bytes);
  pool.peak_reserved_bytes = std::max(pool.peak_reserved_bytes, reserved_bytes);
}

void Accounts::raise_reserved(AccountId id) {
  AccountRow& account = store_.accounts[id];
  account.peak_reserved_bytes =
      std::max(account.peak_reserved_bytes, account.live_bytes + account.idle_bytes);
  if (peaks.watching() && (account.kind == Kind::device || account.kind == Kind::tensor)) {
    peaks.raise(account.device);
  }
}

}  // namespace gpumemtrace::ledger
