// Creating, ending and switching contexts, primary or not, in every ABI generation.
#include "driver/context.h"

#include "driver/allocation.h"
#include "driver/array.h"
#include "driver/capture.h"
#include "driver/event.h"
#include "driver/module.h"
#include "driver/pool.h"
#include "driver/registry.h"
#include "driver/results.h"
#include "driver/texture.h"
#include "driver/tools.h"

namespace sim {
namespace {

// Never erased: an ended context may still be current on other threads.
auto& contexts = *new Registry<CUcontext, Context>;

Context& find(CUcontext handle) { return contexts.get(handle, CUDA_ERROR_INVALID_CONTEXT); }
Context& given_or_current(CUcontext handle) {
  return handle == nullptr ? current_context() : get_context(handle);
}

void activate(Context& context) {
  static uint32_t last_id = 0;
  Device& device = *context.device;
  require(device.model.context_bytes <= device.free_bytes(), CUDA_ERROR_OUT_OF_MEMORY);
  device.accounts().context_bytes += device.model.context_bytes;
  device.active_contexts.push_back(&context);
  books().contexts.add(1);
  context.id = ++last_id;
  context.active = true;
  if (!tools_are_listening()) return;
  announce_allocations(context);
  // The address is one that no heap hands out.
  post({.action = Notice::Action::allocated,
        .drivers_own = true,
        .address = (uint64_t{1} << 60) + context.id * kPageBytes,
        .size_bytes = kPageBytes,
        .device = static_cast<uint32_t>(device.ordinal),
        .context_id = context.id});
}

void end(Context& context) {
  if (!context.active) return;
  reclaim_modules(context);
  reclaim_textures(context);
  reclaim_arrays(context);
  reclaim_allocations(context);
  reclaim_events(context);
  reclaim_streams(context);
  Device& device = *context.device;
  device.accounts().context_bytes -= device.model.context_bytes + context.settings.limit_bytes;
  context.settings = {};
  std::erase(device.active_contexts, &context);
  books().contexts.remove(1, Cause::program);
  context.peers.clear();
  context.active = false;
}

void create_context(CUcontext* handle, unsigned flags, CUdevice device) {
  require(handle != nullptr);
  Context& context = contexts.add({.device = &get_device(device), .flags = flags});
  activate(context);
  this_thread().contexts.push_back(&context);
  *handle = handle_of(&context);
}

void create_v3(CUcontext* handle, CUexecAffinityParam*, int, unsigned flags, CUdevice device) {
  create_context(handle, flags, device);
}

void create_v4(CUcontext* handle, CUctxCreateParams*, unsigned flags, CUdevice device) {
  create_context(handle, flags, device);
}

void destroy_context(CUcontext handle) {
  Context& context = get_context(handle);
  require(&context != context.device->primary_context, CUDA_ERROR_INVALID_CONTEXT);
  end(context);
  auto& stack = this_thread().contexts;
  if (!stack.empty() && stack.back() == &context) stack.pop_back();
}

Context& primary(CUdevice ordinal) {
  Device& device = get_device(ordinal);
  if (device.primary_context == nullptr) device.primary_context = &contexts.add({&device});
  return *device.primary_context;
}

void retain_primary(CUcontext* handle, CUdevice device) {
  require(handle != nullptr);
  Context& context = primary(device);
  if (!context.active) activate(context);
  ++context.references;
  *handle = handle_of(&context);
}

void release_primary(CUdevice device) {
  Context& context = primary(device);
  require(context.references > 0, CUDA_ERROR_INVALID_CONTEXT);
  if (--context.references == 0) end(context);
}

void reset_primary(CUdevice device) { end(primary(device)); }
void set_primary_flags(CUdevice device, unsigned flags) { primary(device).flags = flags; }

void get_primary_state(CUdevice device, unsigned* flags, int* active) {
  deref(flags) = primary(device).flags;
  deref(active) = primary(device).active;
}

void push(CUcontext handle) { this_thread().contexts.push_back(&find(handle)); }

void pop(CUcontext* handle) {
  auto& stack = this_thread().contexts;
  require(!stack.empty(), CUDA_ERROR_INVALID_CONTEXT);
  set_if_given(handle, handle_of(stack.back()));
  stack.pop_back();
}

void set_current(CUcontext handle) {
  Context* context = handle == nullptr ? nullptr : &find(handle);
  auto& stack = this_thread().contexts;
  if (!stack.empty()) stack.pop_back();
  if (context != nullptr) stack.push_back(context);
}

// The lock costs two system calls, and PyTorch asks this several times for each tensor.
CUresult get_current(CUcontext* handle) {
  if (const CUresult status = begin_call(); status != CUDA_SUCCESS) return status;
  if (handle == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const auto& stack = this_thread().contexts;
  *handle = stack.empty() ? nullptr : handle_of(stack.back());
  return CUDA_SUCCESS;
}

void get_ordinal(CUdevice* device, CUcontext handle) {
  deref(device) = given_or_current(handle).device->ordinal;
}

void get_id(CUcontext handle, unsigned long long* id) { deref(id) = given_or_current(handle).id; }
void get_flags(unsigned* flags) { deref(flags) = current_context().flags; }

void get_api_version(CUcontext handle, unsigned* version) {
  given_or_current(handle);
  deref(version) = 3020;
}

void synchronize(CUcontext handle) {
  forbid_if_capturing_in(given_or_current(handle));
  note_wait();
  release_idle_pool_memory();
}

void enable_peer(CUcontext handle, unsigned flags) {
  Context& context = current_context();
  const Context& peer = get_context(handle);
  require(flags == 0);
  require(peer.device != context.device, CUDA_ERROR_INVALID_DEVICE);
  require(std::ranges::count(context.peers, &peer) == 0, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  context.peers.push_back(&peer);
}

void disable_peer(CUcontext handle) {
  require(std::erase(current_context().peers, &find(handle)) != 0,
          CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
}

}  // namespace

Context& current_context() {
  const auto& stack = this_thread().contexts;
  require(!stack.empty(), CUDA_ERROR_INVALID_CONTEXT);
  require(stack.back()->active, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return *stack.back();
}

Context& get_context(CUcontext handle) {
  Context& context = find(handle);
  require(context.active, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return context;
}

}  // namespace sim

using namespace sim;
SIM_EXPORT(cuCtxCreate, , 2000, 3, create_context);
SIM_EXPORT(cuCtxCreate, _v2, 3020, 3, create_context);
SIM_EXPORT(cuCtxCreate, _v3, 11040, 5, create_v3);
SIM_EXPORT(cuCtxCreate, _v4, 12050, 4, create_v4);
SIM_EXPORT(cuCtxDestroy, , 2000, 1, destroy_context);
SIM_EXPORT(cuCtxDestroy, _v2, 4000, 1, destroy_context);
SIM_EXPORT(cuCtxDetach, , 2000, 1, destroy_context);
SIM_EXPORT(cuDevicePrimaryCtxRetain, , 7000, 2, retain_primary);
SIM_EXPORT(cuDevicePrimaryCtxRelease, , 7000, 1, release_primary);
SIM_EXPORT(cuDevicePrimaryCtxRelease, _v2, 11000, 1, release_primary);
SIM_EXPORT(cuDevicePrimaryCtxReset, , 7000, 1, reset_primary);
SIM_EXPORT(cuDevicePrimaryCtxReset, _v2, 11000, 1, reset_primary);
SIM_EXPORT(cuDevicePrimaryCtxSetFlags, , 7000, 2, set_primary_flags);
SIM_EXPORT(cuDevicePrimaryCtxSetFlags, _v2, 11000, 2, set_primary_flags);
SIM_EXPORT(cuDevicePrimaryCtxGetState, , 7000, 3, get_primary_state);
SIM_EXPORT(cuCtxPushCurrent, , 2000, 1, push);
SIM_EXPORT(cuCtxPushCurrent, _v2, 4000, 1, push);
SIM_EXPORT(cuCtxPopCurrent, , 2000, 1, pop);
SIM_EXPORT(cuCtxPopCurrent, _v2, 4000, 1, pop);
SIM_EXPORT(cuCtxSetCurrent, , 4000, 1, set_current);
SIM_EXPORT_EARLY(cuCtxGetCurrent, , 4000, 1, get_current);
SIM_EXPORT(cuCtxGetDevice, , 2000, 1, [](CUdevice* device) { get_ordinal(device, nullptr); });
SIM_EXPORT(cuCtxGetDevice, _v2, 13000, 2, get_ordinal);
SIM_EXPORT(cuCtxGetId, , 12000, 2, get_id);
SIM_EXPORT(cuCtxGetFlags, , 7000, 1, get_flags);
SIM_EXPORT(cuCtxSetFlags, , 12010, 1, [](unsigned flags) { current_context().flags = flags; });
SIM_EXPORT(cuCtxGetApiVersion, , 3020, 2, get_api_version);
SIM_EXPORT(cuCtxSynchronize, , 2000, 0, [] { synchronize(nullptr); });
SIM_EXPORT(cuCtxSynchronize, _v2, 13000, 1, synchronize);
SIM_EXPORT(cuCtxEnablePeerAccess, , 4000, 2, enable_peer);
SIM_EXPORT(cuCtxDisablePeerAccess, , 4000, 1, disable_peer);
