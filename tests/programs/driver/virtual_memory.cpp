// Physical memory behind cuMemCreate. A range marks each stage, so a test can read its live bytes.
#include "gpu.h"

SCENARIO(released_while_mapped) {
  use_device(0);
  const auto handle = create_physical(4 * MiB, on_device(0));
  const CUdeviceptr first = map_anywhere(handle, 4 * MiB);
  const CUdeviceptr second = map_anywhere(handle, 4 * MiB);
  stage("mapped twice");
  CHECK(cuMemRelease(handle));
  CHECK(cuMemUnmap(first, 4 * MiB));
  stage("one mapping left");
  CHECK(cuMemUnmap(second, 4 * MiB));
  stage("gone");
}

// How NCCL frees a buffer.
SCENARIO(retain_release_unmap_release) {
  use_device(0);
  const CUdeviceptr address = map_anywhere(create_physical(4 * MiB, on_device(0)), 4 * MiB);
  CUmemGenericAllocationHandle handle = 0;
  CHECK(cuMemRetainAllocationHandle(&handle, reinterpret_cast<void*>(address + MiB)));
  CHECK(cuMemRelease(handle));
  CHECK(cuMemUnmap(address, 4 * MiB));
  stage("one reference left");
  CHECK(cuMemRelease(handle));
  stage("gone");
}

// How llama.cpp frees its pool.
SCENARIO(one_unmap_for_many_mappings) {
  use_device(0);
  const CUdeviceptr base = reserve_addresses(64 * MiB);
  for (size_t i = 0; i < 4; ++i) {
    const auto handle = create_physical(2 * MiB, on_device(0));
    CHECK(cuMemMap(base + i * 2 * MiB, 2 * MiB, 0, handle, 0));
    CHECK(cuMemRelease(handle));
  }
  stage("four mapped");
  CHECK(cuMemUnmap(base, 6 * MiB));
  stage("one left");
  CHECK(cuMemUnmap(base + 6 * MiB, 2 * MiB));
  stage("gone");
}

static void open_and_close_buffer() {
  const auto handle = create_physical(32 * MiB, on_device(0));  // Never released.
  const CUdeviceptr address = map_anywhere(handle, 32 * MiB);
  CHECK(cuMemUnmap(address, 32 * MiB));
  CHECK(cuMemAddressFree(address, 32 * MiB));
}

SCENARIO(unmapped_but_not_released) {
  use_device(0);
  for (int i = 0; i < 3; ++i) open_and_close_buffer();
}

SCENARIO(physical_memory_without_context) {
  CHECK(cuInit(0));
  CUmemAllocationProp host = on_device(0);
  host.location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA;
  create_physical(2 * MiB, host);
  create_physical(4 * MiB, on_device(0));
}

SCENARIO(physical_memory_of_other_device) {
  use_device(0);
  create_physical(4 * MiB, on_device(1));
}

SCENARIO(physical_memory_survives_reset) {
  use_device(0);
  const auto handle = create_physical(4 * MiB, on_device(0));
  CHECK(cuDevicePrimaryCtxReset(0));
  stage("after reset");
  use_device(0);
  CHECK(cuMemRelease(handle));
  stage("gone");
}

SCENARIO(export_and_import) {
  use_device(0);
  const auto [handle, imported] = create_shared_physical(4 * MiB, 0);
  const CUdeviceptr address = map_anywhere(imported, 4 * MiB);
  stage("imported");
  CHECK(cuMemUnmap(address, 4 * MiB));
  CHECK(cuMemRelease(imported));
  stage("import released");
  CHECK(cuMemRelease(handle));
  stage("gone");
}

// The driver may give a later import the value of an earlier one's handle.
SCENARIO(import_after_a_released_import) {
  use_device(0);
  SharedPhysical earlier[8];
  for (SharedPhysical& memory : earlier) memory = create_shared_physical(2 * MiB, 0);
  for (const SharedPhysical& memory : earlier) CHECK(cuMemRelease(memory.imported));
  for (int later = 0; later < 8; ++later) create_shared_physical(4 * MiB, 0);
  for (const SharedPhysical& memory : earlier) CHECK(cuMemRelease(memory.exported));
}
