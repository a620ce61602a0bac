// Reads and writes storage files by system calls: mapping them would spend RAM on mere reads.
#include "driver/storage.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <string>

#include "common/machine.h"
#include "driver/call.h"

namespace sim {
namespace {

constexpr size_t kChunkBytes = 256 * kKiB;
constexpr uint64_t kPastAllAddresses = uint64_t{1} << 52;

char* host_pointer(Bytes bytes) { return reinterpret_cast<char*>(bytes.offset); }
off_t position(Bytes bytes) { return static_cast<off_t>(bytes.offset); }

void read_file(char* to, Bytes from, size_t size_bytes) {
  for (size_t done = 0; done < size_bytes;) {
    const ssize_t count = pread(from.file, to + done, size_bytes - done, position(from + done));
    require(count >= 0);
    if (count == 0) {
      std::memset(to + done, 0, size_bytes - done);
      return;
    }
    done += count;
  }
}

void write_bytes(Bytes to, const char* from, size_t size_bytes) {
  if (to.file == kHostMemory) {
    std::memmove(host_pointer(to), from, size_bytes);
    return;
  }
  for (size_t done = 0; done < size_bytes;) {
    const ssize_t count = pwrite(to.file, from + done, size_bytes - done, position(to + done));
    if (count <= 0)
      throw Failure{errno == EFAULT ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_OUT_OF_MEMORY};
    done += count;
  }
}

// How many of the first `size_bytes` were never written.
size_t leading_hole_bytes(Bytes bytes, size_t size_bytes) {
  const off_t data = lseek(bytes.file, position(bytes), SEEK_DATA);
  if (data < 0) return errno == ENXIO ? size_bytes : 0;
  return std::min<size_t>(size_bytes, data - position(bytes));
}

void copy_between_files(Bytes to, Bytes from, size_t size_bytes) {
  std::vector<char> chunk(std::min(size_bytes, kChunkBytes));
  for (size_t done = 0; done < size_bytes;) {
    size_t count = leading_hole_bytes(from + done, size_bytes - done);
    if (count != 0) {
      clear_bytes(to + done, count);
    } else {
      count = std::min(chunk.size(), size_bytes - done);
      read_file(chunk.data(), from + done, count);
      write_bytes(to + done, chunk.data(), count);
    }
    done += count;
  }
}

}  // namespace

int own_storage() {
  static int file = -1;
  if (file < 0) file = memfd_create("simulated-gpu", MFD_CLOEXEC);
  require(file >= 0, CUDA_ERROR_OPERATING_SYSTEM);
  return file;
}

int foreign_storage(int pid, int file) {
  static auto& opened = *new std::map<int, int>;
  if (const auto found = opened.find(pid); found != opened.end()) return found->second;
  const std::string path = "/proc/" + std::to_string(pid) + "/fd/" + std::to_string(file);
  const int storage = open(path.c_str(), O_RDWR | O_CLOEXEC);
  require(storage >= 0, CUDA_ERROR_INVALID_HANDLE);
  return opened[pid] = storage;
}

Bytes fresh_storage(size_t size_bytes) {
  static uint64_t next_offset = kPastAllAddresses;
  const Bytes bytes{own_storage(), next_offset};
  next_offset += size_bytes;
  // The host maps some of this storage, and would fault past the end of the file.
  require(ftruncate(bytes.file, position(bytes + size_bytes)) == 0, CUDA_ERROR_OUT_OF_MEMORY);
  return bytes;
}

void copy_bytes(Bytes to, Bytes from, size_t size_bytes) {
  if (from.file == kHostMemory) {
    write_bytes(to, host_pointer(from), size_bytes);
  } else if (to.file == kHostMemory) {
    read_file(host_pointer(to), from, size_bytes);
  } else {
    copy_between_files(to, from, size_bytes);
  }
}

void fill_bytes(Bytes to, uint32_t pattern, size_t width_bytes, size_t size_bytes) {
  if (pattern == 0 && to.file != kHostMemory &&
      fallocate(to.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, position(to),
                static_cast<off_t>(size_bytes)) == 0) {
    return;
  }
  std::vector<char> chunk(std::min(size_bytes, kChunkBytes));
  for (size_t i = 0; i < chunk.size(); ++i) {
    chunk[i] = static_cast<char>(pattern >> (8 * (i % width_bytes)));
  }
  for (size_t done = 0; done < size_bytes; done += chunk.size()) {
    write_bytes(to + done, chunk.data(), std::min(chunk.size(), size_bytes - done));
  }
}

}  // namespace sim
