// Turns the calls of any allocator into events.
#include "preload/allocators/allocator.h"

namespace gpumemtrace::preload {
namespace {

// The allocator of the latest block, which saves most blocks the look-up of its name.
struct LatestAllocator {
  std::string name;
  Kind kind = Kind::unknown;
  Recorder::CalledAllocator ids{};
  uint64_t key_offset = 0;

  bool is(const Allocator& allocator) const {
    return kind == allocator.kind && name == allocator.name;
  }
};

const LatestAllocator& define(const Access& access, const Allocator& allocator) {
  auto& latest = access.session.part<LatestAllocator>();
  if (latest.is(allocator)) return latest;
  const ledger::AllocatorId id = access.apply(event::Allocator{allocator.name, allocator.kind});
  // The allocators past the limit share one row, and may have blocks at the same address.
  const ledger::StateStore& state = access->state();
  const bool is_shared = state.text(state.allocators[id].name) != allocator.name;
  return latest = {std::string(allocator.name),
                   allocator.kind,
                   {id, access.apply(event::Text{allocator.call})},
                   is_shared ? std::hash<std::string_view>()(allocator.name) : 0};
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
  const LatestAllocator& known = define(access, allocator);
  recorder.allocator = known.ids;
  // The site comes first, so that its rows are being fetched during the next call.
  const ledger::SiteId site = recorder.site(access, allocator.kind, request.device);
  if (allocator.before_request != nullptr) allocator.before_request(access, recorder.stack());
  access.apply(event::Allocation{space_of(known.ids.id), address + known.key_offset,
                                 request.size_bytes, site});
}

ledger::Freed remove_block(Session& session, const Allocator& allocator, uint64_t address) {
  const Access access(session);
  if (!session.part<LatestAllocator>().is(allocator) &&
      access->accounts().find_allocator(allocator.name, allocator.kind) ==
          ledger::AllocatorId::none) {
    return ledger::Freed::unknown;
  }
  const LatestAllocator& known = define(access, allocator);
  if (allocator.before_free != nullptr) allocator.before_free(access, address);
  return access.apply(event::Free{space_of(known.ids.id), address + known.key_offset});
}

void block_allocated(const Allocator& allocator, uint64_t address, const BlockRequest& request) {
  record_request(request,
                 [&](Recorder& recorder) { add_block(recorder, allocator, address, request); });
}

void block_freed(const Allocator& allocator, uint64_t address) {
  if (!this_thread.busy)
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
