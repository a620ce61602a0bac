// Makes the storage files, and hands out ranges of them in sizes that are powers of two.
#include "driver/storage_files.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <bit>
#include <cstdio>
#include <cstring>
#include <map>
#include <string>
#include <utility>

#include "common/machine.h"
#include "common/text.h"
#include "driver/call.h"
#include "driver/heap.h"

namespace sim {
namespace {

// Small blocks are written often, which is faster in RAM. PyTorch keeps its small tensors in
// blocks of this size.
constexpr size_t kSmallBytes = 2 * kMiB;
constexpr size_t kMostInRamBytes = 256 * kMiB;

// File systems limit a file's length, holes included: ext4 to 16 TiB, and some to 2 TiB.
constexpr size_t kFileBytes = 1024 * kGiB;

struct Files {
  Bytes next_in_ram;
  Bytes next_on_disk;
  Bytes next_mappable;
  std::map<size_t, std::vector<Bytes>> idle;  // by the size of the range
  std::map<int, std::string> folders;         // of the files that are on disk
};

auto& files = *new Files;

int file_in_ram() {
  const int file = memfd_create("simulated-gpu", MFD_CLOEXEC);
  require(file >= 0, CUDA_ERROR_OPERATING_SYSTEM);
  return file;
}

// Without holes, clearing a block would write all its zeros out.
bool is_sparse_and_on_disk(int file) {
  struct statfs system {};
  return fstatfs(file, &system) == 0 && system.f_type != TMPFS_MAGIC &&
         system.f_type != RAMFS_MAGIC &&
         fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 1) == 0;
}

// The file has no name, so it goes with the process. It is in RAM if no folder is suitable.
int file_on_disk() {
  for (const std::string_view folder : {setting("TMPDIR"), {"/var/tmp"}, {"/tmp"}}) {
    std::string path = std::string{folder} + "/simulated-gpu-XXXXXX";
    const int file = folder.empty() ? -1 : mkostemp(path.data(), O_CLOEXEC);
    if (file < 0) continue;
    unlink(path.c_str());
    if (is_sparse_and_on_disk(file)) {
      posix_fadvise(file, 0, 0, POSIX_FADV_RANDOM);  // or a small read would cache many zeros
      files.folders[file] = folder;
      return file;
    }
    close(file);
  }
  return file_in_ram();
}

Bytes extend(Bytes& next, size_t size_bytes, int (*make_file)()) {
  next.offset = round_up(next.offset, std::min(size_bytes, 64 * kKiB));  // whole pages can be freed
  if (next.file == kHostMemory || next.offset + size_bytes > kFileBytes) next = {make_file(), 0};
  return std::exchange(next, next + size_bytes);
}

size_t range_bytes_for(size_t size_bytes) {
  return std::bit_ceil(std::max<size_t>(size_bytes, 512));
}

}  // namespace

Bytes take_storage(size_t size_bytes) {
  require(size_bytes <= kMaxDeviceBytes, CUDA_ERROR_OUT_OF_MEMORY);
  const size_t range_bytes = range_bytes_for(size_bytes);
  if (std::vector<Bytes>& idle = files.idle[range_bytes]; !idle.empty()) {
    const Bytes bytes = idle.back();
    idle.pop_back();
    return bytes;
  }
  const bool in_ram = range_bytes <= kSmallBytes && files.next_in_ram.offset < kMostInRamBytes;
  return in_ram ? extend(files.next_in_ram, range_bytes, file_in_ram)
                : extend(files.next_on_disk, range_bytes, file_on_disk);
}

void give_back_storage(Bytes bytes, size_t size_bytes) {
  files.idle[range_bytes_for(size_bytes)].push_back(bytes);
}

Bytes mappable_storage(size_t size_bytes) {
  if (files.next_mappable.file == kHostMemory) files.next_mappable = {file_in_ram(), 0};
  const Bytes end = files.next_mappable + size_bytes;
  // The host would fault past the end of the file.
  require(ftruncate(end.file, static_cast<off_t>(end.offset)) == 0, CUDA_ERROR_OUT_OF_MEMORY);
  return std::exchange(files.next_mappable, end);
}

int foreign_storage(int pid, int file) {
  static auto& opened = *new std::map<std::string, int>;
  const std::string path = "/proc/" + std::to_string(pid) + "/fd/" + std::to_string(file);
  if (const auto found = opened.find(path); found != opened.end()) return found->second;
  const int storage = open(path.c_str(), O_RDWR | O_CLOEXEC);
  require(storage >= 0, CUDA_ERROR_INVALID_HANDLE);
  return opened[path] = storage;
}

void fail_to_store(int file, int error) {
  static bool has_explained = false;
  if (!std::exchange(has_explained, true)) {
    const auto folder = files.folders.find(file);
    std::fprintf(
        stderr,
        "simulated GPU: this machine cannot keep the bytes copied to the device in %s: %s. "
        "The GPU itself is not full. Set TMPDIR to a folder on a disk with more room.\n",
        folder == files.folders.end() ? "a temporary file" : folder->second.c_str(),
        std::strerror(error));
  }
  throw Failure{CUDA_ERROR_OPERATING_SYSTEM};
}

}  // namespace sim
