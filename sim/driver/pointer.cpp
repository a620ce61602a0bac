// Questions about an address, and hints about managed memory.
#include <cstring>

#include "driver/pool.h"
#include "driver/results.h"
#include "driver/stream.h"

namespace sim {
namespace {

const Allocation& holding(CUdeviceptr address, CUresult status = CUDA_ERROR_INVALID_VALUE) {
  const Allocation* block = allocation_holding(address);
  require(block != nullptr, status);
  return *block;
}

// `block` is null for an address that CUDA does not know, whose attributes have defaults.
void write_attribute(void* value, CUpointer_attribute attribute, const Allocation* block,
                     CUdeviceptr address) {
  const auto write = [&](auto known, decltype(known) otherwise = {}) {
    require(value != nullptr);
    std::memcpy(value, block != nullptr ? &known : &otherwise, sizeof(known));
  };
  const Allocation unknown;
  const Allocation& it = block != nullptr ? *block : unknown;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: return write(as_address(it.context));
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return write(it.place == Place::pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return write(address);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return write(it.place == Place::device ? 0 : address, address);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: return write(it.id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: return write(unsigned{it.place == Place::managed});
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return write(it.device != nullptr ? it.device->ordinal : 0, CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return write(it.address);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return write(it.size_bytes);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return write(it.origin == Origin::graph ? 0 : as_address(it.pool));
    default: throw Failure{CUDA_ERROR_NOT_SUPPORTED};
  }
}

void get_attribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  write_attribute(value, attribute, &holding(address), address);
}

void get_attributes(unsigned count, CUpointer_attribute* attributes, void** values,
                    CUdeviceptr address) {
  require(attributes != nullptr && values != nullptr);
  for (unsigned i = 0; i < count; ++i) {
    write_attribute(values[i], attributes[i], allocation_holding(address), address);
  }
}

template <class Address, class Size>
void get_range(Address* start, Size* size_bytes, Address address) {
  const Allocation& block = holding(address, CUDA_ERROR_NOT_FOUND);
  set_if_given(start, block.address);
  set_if_given(size_bytes, block.size_bytes);
}

template <class Address>
void get_device_pointer(Address* address, void* pointer, unsigned flags) {
  require(flags == 0 && holding(as_address(pointer)).place != Place::device);
  require(as_address(pointer) <= ~Address{0});
  deref(address) = as_address(pointer);
  share_with_host(*allocation_holding(as_address(pointer)));
}

void get_host_flags(unsigned* flags, void* pointer) {
  const Allocation& block = holding(as_address(pointer));
  require(block.place == Place::pinned);
  deref(flags) = block.flags;
}

// Managed memory stays on the host, so a hint is only checked.
constexpr auto advise = [](CUdeviceptr address, size_t size_bytes, auto...) {
  const Allocation& block = holding(address);
  require(block.place == Place::managed &&
          size_bytes <= block.size_bytes - (address - block.address));
};

void prefetch(CUdeviceptr address, size_t size_bytes, CUdevice, CUstream stream) {
  use_stream(stream);
  advise(address, size_bytes);
}

void prefetch_v2(CUdeviceptr address, size_t size_bytes, CUmemLocation location, unsigned,
                 CUstream stream) {
  prefetch(address, size_bytes, location.id, stream);
}

constexpr auto advise_batch = [](const CUdeviceptr* addresses, const size_t* sizes, size_t count,
                                 auto... /*hints*/) {
  require(addresses != nullptr && sizes != nullptr);
  for (size_t i = 0; i < count; ++i) advise(addresses[i], sizes[i]);
};

}  // namespace
}  // namespace sim

using namespace sim;
SIM_EXPORT(cuPointerGetAttribute, , 4000, 3, get_attribute);
SIM_EXPORT(cuPointerGetAttributes, , 7000, 4, get_attributes);
SIM_EXPORT(cuMemGetAddressRange, , 2000, 3, get_range<unsigned, unsigned>);
SIM_EXPORT(cuMemGetAddressRange, _v2, 3020, 3, get_range<CUdeviceptr, size_t>);
SIM_EXPORT(cuMemHostGetDevicePointer, , 2020, 3, get_device_pointer<unsigned>);
SIM_EXPORT(cuMemHostGetDevicePointer, _v2, 3020, 3, get_device_pointer<CUdeviceptr>);
SIM_EXPORT(cuMemHostGetFlags, , 2030, 2, get_host_flags);
SIM_EXPORT(cuMemAdvise, , 8000, 4, advise);
SIM_EXPORT(cuMemAdvise, _v2, 12020, 4, advise);
SIM_EXPORT_TWINS(cuMemPrefetchAsync, , _ptsz, 8000, 4, prefetch);
SIM_EXPORT_TWINS(cuMemPrefetchAsync, _v2, _ptsz, 12020, 5, prefetch_v2);
SIM_EXPORT_TWINS(cuMemPrefetchBatchAsync, , _ptsz, 13000, 8, advise_batch);
SIM_EXPORT_TWINS(cuMemDiscardBatchAsync, , _ptsz, 13000, 5, advise_batch);
SIM_EXPORT_TWINS(cuMemDiscardAndPrefetchBatchAsync, , _ptsz, 13000, 8, advise_batch);
