// Builds the report's devices.
#include "ledger/state/timeline.h"
#include "report/from_state/builder.h"

namespace gpumemtrace::report {
namespace {

using ledger::AccountRow;
using ledger::Kind;

constexpr size_t most_peak_holders = 20;

Peak peak_of(const Builder& from, const AccountRow& account) {
  const ledger::RegionId region = from.image.sites[account.peak_site].region;
  Peak peak{seconds(account.peak_ns), account.peak_inexact == 0,
            from.image.text(from.image.regions[region].domain), from.origins.path(region)};
  std::vector<const Origins::Joined*> holders;
  for (const auto& site : from.origins.sites()) {
    if (from.is_in(account, site.sum.account) && site.sum.at_peak_bytes > 0)
      holders.push_back(&site);
  }
  sort_largest_first(holders, [](auto* site) { return site->sum.at_peak_bytes; });
  holders.resize(std::min(holders.size(), most_peak_holders));
  for (const auto* site : holders) {
    peak.holders.push_back(
        from.holding(site->first, site->sum.at_peak_bytes, site->sum.at_peak_count));
  }
  return peak;
}

Timeline timeline_of(const Builder& from, AccountRow account) {
  if (account.first_bucket == 0) return {};
  const auto* first = &from.image.buckets[account.first_bucket];
  std::vector<ledger::BucketRow> buckets(first, first + ledger::timeline_buckets);
  advance_timeline(account, buckets.data(), from.end_ns);
  buckets.resize(account.current_bucket + 1);

  Timeline timeline{seconds(uint64_t{1} << account.bucket_shift)};
  for (const auto& bucket : buckets) timeline.peak_bytes.push_back(bucket.peak_bytes);
  for (size_t owner = 0; owner < ledger::owner_count; ++owner) {
    Timeline::Layer layer{std::string(ledger::owner_names[owner])};
    for (const auto& bucket : buckets) layer.bytes.push_back(bucket.owner_bytes[owner]);
    if (*std::max_element(layer.bytes.begin(), layer.bytes.end()) > 0) {
      timeline.owners.push_back(std::move(layer));
    }
  }
  return timeline;
}

std::vector<Owner> owners_of(const Builder& from, const AccountRow& account) {
  std::vector<Owner> owners;
  for (const auto& site : from.origins.sites()) {
    if (!from.is_in(account, site.sum.account) || site.sum.allocations == 0) continue;
    const std::string& name = from.origins.owner(site.first);
    auto owner =
        std::find_if(owners.begin(), owners.end(), [&](auto& it) { return it.name == name; });
    if (owner == owners.end()) owner = owners.insert(owner, {name});
    owner->live_bytes += site.sum.live_bytes;
    owner->at_peak_bytes += site.sum.at_peak_bytes;
    owner->leaked_bytes += from.leaked_bytes(site);
  }
  sort_largest_first(owners, &Owner::at_peak_bytes);
  return owners;
}

std::optional<Balance> balance_of(const ledger::DeviceRow& row) {
  if (row.balance_used_bytes == 0) return {};
  Balance balance{seconds(row.balance_ns), row.balance_used_bytes, row.balance_tracked_bytes,
                  row.balance_idle_bytes};
  uint64_t rest_bytes =
      balance.used_bytes -
      std::min(balance.used_bytes, balance.tracked_bytes + balance.pool_idle_bytes);
  if (row.balance_context_bytes != 0) {
    balance.context_estimate_bytes = std::min(rest_bytes, row.balance_context_bytes);
    rest_bytes -= *balance.context_estimate_bytes;
  }
  balance.untracked_or_other_processes_bytes = rest_bytes;
  return balance;
}

Device device_of(const Builder& from, const ledger::DeviceRow& row) {
  const AccountRow& account = from.account(Kind::device, row.ordinal);
  Device device{from.usage(account)};
  device.ordinal = row.ordinal;
  device.uuid = from.image.text(row.uuid);
  device.name = from.image.text(row.name);
  device.total_bytes = row.total_bytes;
  device.reserved_bytes = account.live_bytes + account.idle_bytes;
  device.peak_reserved_bytes = std::max(account.peak_reserved_bytes, account.peak_bytes);
  device.static_bytes = from.account(Kind::static_variable, row.ordinal).peak_bytes;
  device.ballast_bytes = from.account(Kind::ballast, row.ordinal).peak_bytes;
  device.limit_bytes = row.limit_bytes;
  device.peak = peak_of(from, account);
  for (const ledger::PoolRow& pool : from.image.pools) {
    const bool matters = pool.peak_reserved_bytes > 0 || pool.type == ledger::PoolType::created;
    if (from.is_in(account, pool.account) && matters) device.pools.push_back(pool_of(pool));
  }
  device.owners = owners_of(from, account);
  device.balance = balance_of(row);
  device.timeline = timeline_of(from, account);
  if (const AccountRow& tensors = from.account(Kind::tensor, row.ordinal);
      tensors.allocations > 0) {
    device.framework = {from.image.text(from.image.summary.framework),
                        tensors.live_bytes,
                        tensors.peak_bytes,
                        row.framework_reserved_bytes,
                        peak_of(from, tensors),
                        timeline_of(from, tensors)};
  }
  return device;
}

}  // namespace

Pool pool_of(const ledger::PoolRow& row) {
  return {ledger::pool_type_names.at(static_cast<size_t>(row.type)),
          row.used_bytes,
          row.peak_used_bytes,
          row.reserved_bytes,
          row.peak_reserved_bytes,
          row.release_threshold_bytes,
          row.trims,
          row.destroyed != 0};
}

std::vector<Device> Builder::devices() const {
  std::vector<Device> devices;
  for (const ledger::DeviceRow& row : image.devices.filled())
    devices.push_back(device_of(*this, row));
  sort_largest_first(devices, [](const Device& device) { return -device.ordinal; });
  return devices;
}

}  // namespace gpumemtrace::report
