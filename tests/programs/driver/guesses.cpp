// A program that reads what a kernel would have written. Each argument is one thing that it does.
#include <string>
#include <vector>

#include "gpu.h"

namespace {

CUmodule launch_named(const std::string& name) {
  const std::string ptx = ".version 8.0 .global .b8 table[64]; .entry " + name + "() {}";
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  CHECK(cuModuleLoadData(&module, ptx.c_str()));
  CHECK(cuModuleGetFunction(&kernel, module, name.c_str()));
  CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
  return module;
}

class Reader {
 public:
  void follow(const std::string& word) {
    if (word == "new") blocks_.push_back(allocate(4 * MiB));
    if (word == "managed")
      CHECK(cuMemAllocManaged(&blocks_.emplace_back(), 4 * MiB, CU_MEM_ATTACH_GLOBAL));
    if (word == "sized") blocks_.push_back(allocate_async(value_, nullptr));
    if (word == "free") {
      CHECK(cuMemFree(blocks_.back()));
      blocks_.pop_back();
    }
    if (word == "pin") CHECK(cuMemAllocHost(&pinned_, sizeof value_));
    if (word == "unpin") CHECK(cuMemFreeHost(pinned_));
    if (CUdeviceptr address = 0; word == "map")
      CHECK(cuMemHostGetDevicePointer(&address, pinned_, 0));
    if (word == "unload") CHECK(cuModuleUnload(module_));
    if (word == "launch") module_ = launch_named("work");
    if (word == "select") module_ = launch_named("_ZN3cub23DeviceSelectSweepKernelEv");
    if (word == "read") CHECK(cuMemcpyDtoH(&value_, blocks_[0], sizeof value_));
    if (word == "read_pinned") CHECK(cuMemcpyDtoH(pinned_, blocks_[0], sizeof value_));
    if (word == "send") CHECK(cuMemcpyDtoHAsync(pinned_, blocks_[0], sizeof value_, nullptr));
    if (word == "wait") CHECK(cuCtxSynchronize());
    if (word.starts_with("push=")) nvtxRangePushA(word.substr(5).c_str());
    if (word == "pop") nvtxRangePop();
    if (word == "probe") {
      const void* table = nullptr;
      const CUuuid unknown{};
      EXPECT(CUDA_ERROR_NOT_SUPPORTED, cuGetExportTable(&table, &unknown));
    }
    if (word == "fail") std::exit(1);
  }

 private:
  std::vector<CUdeviceptr> blocks_;
  CUmodule module_ = nullptr;
  void* pinned_ = nullptr;
  size_t value_ = 0;
};

}  // namespace

SCENARIO(reads_results) {
  use_device(0);
  Reader reader;
  for (int at = 0; at < argument_count(); ++at) reader.follow(argument(at));
}
