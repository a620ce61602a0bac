// Turns the calls of any allocator into events.
#include "preload/allocators/allocator.h"

#include "base/range_names.h"
#include "preload/allocators/nested_pools.h"

namespace gpumemtrace::preload {
namespace {

// The allocator of the latest block, which saves most blocks the look-up of its name.
struct LatestAllocator {
  std::string name;
  std::string call;
  Kind kind = Kind::unknown;
  Recorder::CalledAllocator ids{};
  uint64_t key_offset = 0;

  bool is(const Allocator& allocator) const {
    return kind == allocator.kind && name == allocator.name && call == allocator.call;
  }
};

[[gnu::noinline]] const LatestAllocator& define_anew(const Access& access,
                                                     const Allocator& allocator) {
  auto& latest = access.session.part<LatestAllocator>();
  const ledger::AllocatorId id = access.apply(event::Allocator{allocator.name, allocator.kind});
  // The allocators past the limit share one row, and may have blocks at the same address.
  const ledger::StateStore& state = access->state();
  const bool is_shared = state.text(state.allocators[id].name) != allocator.name;
  return latest = {std::string(allocator.name),
                   std::string(allocator.call),
                   allocator.kind,
                   {id, access.apply(event::Text{allocator.call})},
                   is_shared ? std::hash<std::string_view>()(allocator.name) : 0};
}

[[gnu::always_inline]] inline const LatestAllocator& define(const Access& access,
                                                            const Allocator& allocator) {
  const auto& latest = access.session.part<LatestAllocator>();
  return latest.is(allocator) ? latest : define_anew(access, allocator);
}

// Each name makes a site, so a program that numbers its names must not be let fill the table.
std::string_view within_limits(const Access& access, std::string_view name, std::string& storage) {
  const ledger::StateStore& state = access->state();
  if (state.sites.size() < state.bounds.sites_before_folding) return name;
  return storage = without_ids(name);
}

void record_request(const BlockRequest& request, auto&& work) {
  if (this_thread.busy || !is_ordinal(request.device)) return;
  CallInfo call{.caller = request.caller};
  record(call, work);
}

}  // namespace

void add_block(Recorder& recorder, const Allocator& allocator, uint64_t address,
               const BlockRequest& request) {
  recorder.allocator.emplace();
  recorder.describe_device(request.device);
  recorder.capture_stack();
  const Access access(recorder.session);
  std::string storage;
  const LatestAllocator& known =
      allocator.kind == Kind::custom
          ? define(access,
                   level_for_new_block(access, allocator, address, request.size_bytes, storage))
          : define(access, allocator);
  recorder.allocator = known.ids;
  access->prefetch(space_of(known.ids.id), address + known.key_offset);
  // The site comes first, so that its rows are being fetched during the next call.
  const ledger::SiteId site = recorder.site(access, allocator.kind, request.device);
  if (allocator.before_request != nullptr) allocator.before_request(access, recorder.stack());
  access.apply(event::Allocation{space_of(known.ids.id), address + known.key_offset,
                                 request.size_bytes, site});
}

Placed place_block(Recorder& recorder, const Access& access, const Allocator& allocator,
                   const NewBlock& block) {
  const ledger::Segments& segments = access->segments();
  const auto device = segments.device_at(block.address, block.size_bytes);
  if (!device) return Placed::nowhere;
  Recorder::CalledAllocator ids = define(access, allocator).ids;
  const ledger::Space space = space_of(ids.id);
  for (const uint64_t other : segments.blocks_touching(ids.id, block.address, block.size_bytes)) {
    if (!access->find(space, other)->parent.is_segment()) {
      access.apply(event::BlockLost{space, other});  // Its memory was freed under it.
    } else if (allocator.kind == Kind::pool_block) {
      return Placed::on_another;
    } else {
      access.apply(event::Free{space, other});  // A library knows best what it has got back.
    }
  }
  std::string storage;
  if (!block.name.empty())
    ids.label = access.apply(event::Text{within_limits(access, block.name, storage)});
  recorder.allocator = ids;
  access.apply(event::Allocation{space, block.address, block.size_bytes,
                                 recorder.site(access, allocator.kind, *device)});
  return Placed::yes;
}

void name_block(const Access& access, ledger::AllocatorId allocator, uint64_t address,
                std::string_view name) {
  std::string storage;
  access.apply(
      event::BlockName{space_of(allocator), address, within_limits(access, name, storage)});
}

ledger::SiteId first_site_of(const Access& access, ledger::SiteId id) {
  ledger::Origin origin = origin_of(access->state().sites[id]);
  origin.segment_of = {};
  origin.standing = ledger::Standing::in_use;
  return access.apply(event::Site{origin});
}

ledger::Freed remove_block(Session& session, const Allocator& named, uint64_t address) {
  const Access access(session);
  std::string storage;
  const Allocator allocator =
      named.kind == Kind::custom ? level_of_live_block(access, named, address, storage) : named;
  const auto& known = session.part<LatestAllocator>();
  if (!known.is(allocator)) {
    if (access->accounts().find_allocator(allocator.name, allocator.kind) ==
        ledger::AllocatorId::none)
      return ledger::Freed::unknown;
    define_anew(access, allocator);
  }
  access->prefetch(space_of(known.ids.id), address + known.key_offset);
  if (allocator.before_free != nullptr) allocator.before_free(access, address);
  return access.apply(event::Free{space_of(known.ids.id), address + known.key_offset});
}

void block_allocated(const Allocator& allocator, uint64_t address, const BlockRequest& request) {
  record_request(request,
                 [&](Recorder& recorder) { add_block(recorder, allocator, address, request); });
}

void block_freed(const Allocator& allocator, uint64_t address) {
  if (!this_thread.busy && uses_cuda())
    with_session([&](Session& session) { remove_block(session, allocator, address); });
}

void block_refused(const Allocator& allocator, const BlockRequest& request) {
  record_request(request, [&](Recorder& recorder) {
    {
      const Access access(recorder.session);
      recorder.allocator = define(access, allocator).ids;
      if (allocator.before_request != nullptr) allocator.before_request(access, {});
    }
    recorder.failed(CUDA_ERROR_OUT_OF_MEMORY, allocator.kind, request.device, request.size_bytes);
  });
}

}  // namespace gpumemtrace::preload
