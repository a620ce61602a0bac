// The hook bodies that enforce a cap. Each goes on to the plain body, which records a refusal like
// any other failure.
#pragma once

#include "preload/hooks/object_hooks.h"

namespace gpumemtrace::preload::hooks {

// Reserves room under the cap for the length of the call.
class Admission {
 public:
  Admission() = default;
  ~Admission() {
    if (admitted_)
      with_session([&](Session& session) { session.part<Caps>().settle(session, demand_); });
  }
  Admission(const Admission&) = delete;
  Admission& operator=(const Admission&) = delete;

  bool ask(Session& session, const Demand& demand) {
    demand_ = demand;
    return admitted_ = session.part<Caps>().admit(session, demand);
  }

 private:
  Demand demand_;
  bool admitted_ = false;
};

template <class... Arguments>
void refuse(Call<CUresult(Arguments...)>& call) {
  call.real = [](Arguments...) { return CUDA_ERROR_OUT_OF_MEMORY; };
}

CUresult within_cap(auto& call, auto&& demand_of, auto&& body) {
  if (!Caps::any_possible()) [[likely]]
    return body();
  Admission admission;
  record(call, [&](Recorder& recorder) {
    if (!admission.ask(recorder.session, demand_of(recorder))) refuse(call);
  });
  return body();
}

// With no context or nowhere to put the result, the driver has an error of its own to give.
inline Demand here(Recorder& recorder, const void* output, uint64_t size_bytes) {
  if (output == nullptr) return {};
  const Place place = recorder.current_place();
  if (place.context == nullptr && Driver::get().cuCtxGetCurrent != nullptr) return {};
  return {place.device, size_bytes};
}

CUresult capped_alloc(auto& call, auto* address, auto size_bytes) {
  return within_cap(
      call, [&](Recorder& recorder) { return here(recorder, address, size_bytes); },
      [&] { return mem_alloc<Kind::device>(call, address, size_bytes); });
}

CUresult capped_alloc_pitch(auto& call, auto* address, auto* pitch, auto width_bytes, auto height,
                            unsigned element_bytes) {
  const auto demand_of = [&](Recorder& recorder) {
    // The pitch is known only after the call, so rows are taken to be rounded up to this.
    constexpr uint64_t step_bytes = 512;
    const uint64_t row_bytes = (uint64_t{width_bytes} + step_bytes - 1) / step_bytes * step_bytes;
    return here(recorder, address, row_bytes * height);
  };
  return within_cap(call, demand_of, [&] {
    return mem_alloc_pitch(call, address, pitch, width_bytes, height, element_bytes);
  });
}

CUresult capped_array(auto& call, auto* handle, const auto* given, auto... levels) {
  return within_cap(
      call, [&](Recorder& recorder) { return here(recorder, handle, size_of(given, levels...)); },
      [&] { return array_create(call, handle, given, levels...); });
}

inline Demand from_pool(Recorder& recorder, uint64_t size_bytes, CUmemoryPool pool,
                        CUstream given) {
  CUstream stream = recorder.call.stream(given);
  // A captured allocation takes nothing until its graph is launched.
  if (recorder.cuda.graphs.is_capturing(recorder, stream)) return {};
  const auto [kind, device, part] = recorder.cuda.pools.location_of(recorder, pool, stream);
  return kind == Kind::pool ? Demand{device, size_bytes, true} : Demand{};
}

inline Demand from_pool(Recorder& recorder, uint64_t size_bytes, CUstream stream) {
  return from_pool(recorder, size_bytes, nullptr, stream);
}

CUresult capped_alloc_async(auto& call, CUdeviceptr* address, size_t size_bytes, auto... where) {
  return within_cap(
      call, [&](Recorder& recorder) { return from_pool(recorder, size_bytes, where...); },
      [&] { return mem_alloc_async(call, address, size_bytes, where...); });
}

CUresult capped_physical(auto& call, CUmemGenericAllocationHandle* handle, size_t size_bytes,
                         const CUmemAllocationProp* properties, unsigned long long flags) {
  const auto demand_of = [&](Recorder&) {
    if (properties == nullptr) return Demand{};
    const auto [kind, device, part] =
        locate(properties->location, properties->type, Kind::virtual_memory);
    return kind == Kind::virtual_memory ? Demand{device, size_bytes} : Demand{};
  };
  return within_cap(call, demand_of,
                    [&] { return physical_create(call, handle, size_bytes, properties, flags); });
}

CUresult capped_launch(auto& call, CUgraphExec executable, CUstream stream) {
  if (!Caps::any_possible()) return graph_launch(call, executable, stream);
  std::map<int, Admission> admissions;
  record(call, [&](Recorder& recorder) {
    Session& session = recorder.session;
    for (const auto& [device, size_bytes] :
         cuda_of(session).graphs.launch_rise(recorder, executable)) {
      if (!admissions[device].ask(session, {device, size_bytes, true})) return refuse(call);
    }
  });
  return graph_launch(call, executable, stream);
}

// Lowers the free and total bytes to fit the cap. Either pointer may be null. In the oldest ABI
// they are 32 bits wide, which is safe since the figures only get smaller.
template <class Size>
void show_cap(Recorder& recorder, int device, Size* free_bytes, Size* total_bytes) {
  const FreeAndTotal real(free_bytes ? *free_bytes : 0, total_bytes ? *total_bytes : 0);
  const auto capped =
      recorder.session.part<Caps>().apply(recorder.session, device, real).value_or(real);
  if (free_bytes != nullptr) *free_bytes = static_cast<Size>(capped.first);
  if (total_bytes != nullptr) *total_bytes = static_cast<Size>(capped.second);
}

CUresult mem_get_info(auto& call, auto* free_bytes, auto* total_bytes) {
  if (!Caps::any_possible()) return call.real(free_bytes, total_bytes);
  const auto note = [&](Recorder& recorder, Session&) {
    show_cap(recorder, recorder.current_place().device, free_bytes, total_bytes);
  };
  return on_success(call, note, free_bytes, total_bytes);
}

CUresult device_total_mem(auto& call, auto* total_bytes, CUdevice device) {
  if (!Caps::any_possible()) return call.real(total_bytes, device);
  const auto note = [&](Recorder& recorder, Session&) {
    show_cap(recorder, device, decltype(total_bytes){}, total_bytes);
  };
  return on_success(call, note, total_bytes, device);
}

// A runtime may have saved the device's size before the cap was set, so its answer is corrected
// too. The field has the same offset in CUDA 12 and 13.
cudaError_t device_properties(auto& call, cudaDeviceProp* properties, int device) {
  const cudaError_t status = call.real(properties, device);
  if (status != cudaSuccess || !Caps::any_possible()) return status;
  record(call, [&](Recorder& recorder) {
    show_cap<size_t>(recorder, device, nullptr, &properties->totalGlobalMem);
  });
  return status;
}

}  // namespace gpumemtrace::preload::hooks
