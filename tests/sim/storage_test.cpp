// Where the contents of device memory are kept, and what they cost the host.
#include <cuda_runtime_api.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <csignal>
#include <filesystem>
#include <vector>

#include "support.h"

namespace {

bool is_in_ram(const char* path) {
  struct statfs system {};
  return statfs(path, &system) != 0 || system.f_type == TMPFS_MAGIC;
}

// The room that the simulator's files take, either in RAM or on disk.
size_t stored_bytes(bool in_ram) {
  size_t bytes = 0;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd"}) {
    std::error_code closed;
    const std::string target = std::filesystem::read_symlink(entry, closed);
    struct stat status {};
    if (target.find("simulated-gpu") != target.npos && is_in_ram(entry.path().c_str()) == in_ram &&
        stat(entry.path().c_str(), &status) == 0) {
      bytes += status.st_blocks * 512;
    }
  }
  return bytes;
}

char* uploaded(const void* data, size_t size_bytes) {
  void* block = nullptr;
  EXPECT_EQ(cudaMalloc(&block, size_bytes), cudaSuccess);
  EXPECT_EQ(cudaMemcpy(block, data, size_bytes, cudaMemcpyDefault), cudaSuccess);
  return static_cast<char*>(block);
}

TEST(Storage, ALargeBlockIsOnDiskUntilItIsFreed) {
  if (is_in_ram("/var/tmp")) GTEST_SKIP() << "/var/tmp is not on a disk";
  in_process({{"TMPDIR", "/dev/shm"}}, [] {
    std::vector<char> data(4 * kMiB);
    for (size_t i = 0; i < data.size(); ++i) data[i] = static_cast<char>(i % 251);
    uploaded(data.data(), kMiB);
    char* large = uploaded(data.data(), data.size());
    EXPECT_EQ(stored_bytes(true), kMiB);
    EXPECT_GE(stored_bytes(false), data.size());

    std::vector<char> back(data.size(), 1);
    ASSERT_OK(cudaMemset(large, 0, kMiB + 5));
    std::fill_n(data.begin(), kMiB + 5, 0);
    ASSERT_OK(cudaMemcpy(back.data(), large, back.size(), cudaMemcpyDefault));
    EXPECT_TRUE(back == data);
    ASSERT_OK(cudaFree(large));
    EXPECT_LT(stored_bytes(false), kMiB);
  });
}

TEST(Storage, DevicesMayHoldMoreThanOneFileCan) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "TSan leaves a program too little address space for this";
#endif
  in_process({{"GPUMEMTRACE_SIM", "20xh100:1100GiB"}}, [] {
    std::vector<void*> blocks(20);
    for (int device = 0; device < 20; ++device) {
      ASSERT_OK(cudaSetDevice(device));
      ASSERT_OK(cudaMalloc(&blocks[device], 1000 * kGiB));
      ASSERT_OK(cudaMemcpy(blocks[device], &device, sizeof(device), cudaMemcpyDefault));
    }
    for (int device = 0, word = -1; device < 20; ++device) {
      ASSERT_OK(cudaMemcpy(&word, blocks[device], sizeof(word), cudaMemcpyDefault));
      EXPECT_EQ(word, device);
    }
  });
}

SIM_TEST(Storage, AFullDiskIsNotAFullGpu) {
  void* block = nullptr;
  ASSERT_OK(cudaMalloc(&block, 8 * kMiB));
  rlimit usual{};
  ASSERT_OK(getrlimit(RLIMIT_FSIZE, &usual));
  const rlimit small_files{kMiB, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  testing::internal::CaptureStderr();
  ASSERT_OK(setrlimit(RLIMIT_FSIZE, &small_files));
  const cudaError_t first = cudaMemset(block, 1, 8 * kMiB);
  const cudaError_t second = cudaMemset(block, 1, 8 * kMiB);
  ASSERT_OK(setrlimit(RLIMIT_FSIZE, &usual));
  const std::string text = testing::internal::GetCapturedStderr();
  EXPECT_EQ(first, cudaErrorOperatingSystem);
  EXPECT_EQ(second, cudaErrorOperatingSystem);
  EXPECT_EQ(std::ranges::count(text, '\n'), 1);
  EXPECT_NE(text.find("Set TMPDIR"), text.npos) << text;
  ASSERT_OK(cudaFree(block));
}

bool is_resident(const char* address) {
  uint64_t entry = 0;
  const int pagemap = open("/proc/self/pagemap", O_RDONLY);
  const auto page = reinterpret_cast<off_t>(address) / sysconf(_SC_PAGESIZE);
  EXPECT_EQ(pread(pagemap, &entry, sizeof(entry), page * 8), sizeof(entry));
  close(pagemap);
  return entry >> 63 != 0;
}

SIM_TEST(Storage, AMappedFileLeavesTheResidentSetUnlessItWasChanged) {
  if (access("/proc/self/pagemap", R_OK) != 0) return;
  const std::vector<char> data(kMiB, 7);
  const int file = memfd_create("checkpoint", 0);
  ASSERT_EQ(write(file, data.data(), kMiB), kMiB);
  auto* mapped =
      static_cast<char*>(mmap(nullptr, kMiB, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0));
  uploaded(mapped, kMiB);
  EXPECT_FALSE(is_resident(mapped));
  EXPECT_EQ(mapped[0], 7);

  mapped[kMiB / 2] = 8;
  uploaded(mapped, kMiB);
  EXPECT_TRUE(is_resident(mapped));
  EXPECT_EQ(mapped[kMiB / 2], 8);
}

}  // namespace
