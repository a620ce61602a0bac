// Reads and writes storage files by system calls: mapping them would spend RAM on mere reads.
#include "driver/storage.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "common/machine.h"
#include "driver/call.h"
#include "driver/host_pages.h"
#include "driver/storage_files.h"

namespace sim {
namespace {

constexpr size_t kChunkBytes = 256 * kKiB;
constexpr size_t kUploadBytes = 64 * kMiB;

// Fewer zeros than this are faster to write than to turn into a hole.
constexpr size_t kWorthAHoleBytes = 4 * kKiB;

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
    require(count > 0 || errno != EFAULT);
    if (count <= 0) fail_to_store(to.file, errno);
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

void upload(Bytes to, const char* from, size_t size_bytes) {
  for (size_t done = 0; done < size_bytes; done += kUploadBytes) {
    const size_t count = std::min(kUploadBytes, size_bytes - done);
    write_bytes(to + done, from + done, count);
    if (count >= kChunkBytes) release_file_pages(from + done, count);
  }
}

// Reading a large hole would fill the page cache with its zeros.
void download(char* to, Bytes from, size_t size_bytes) {
  const size_t hole_bytes = size_bytes < kChunkBytes ? 0 : leading_hole_bytes(from, size_bytes);
  if (hole_bytes != 0) std::memset(to, 0, hole_bytes);
  read_file(to + hole_bytes, from + hole_bytes, size_bytes - hole_bytes);
}

// Looking for data is much cheaper than punching a hole in a file on disk.
bool make_hole(Bytes bytes, size_t size_bytes) {
  if (leading_hole_bytes(bytes, size_bytes) == size_bytes) return true;
  return size_bytes >= kWorthAHoleBytes &&
         fallocate(bytes.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, position(bytes),
                   static_cast<off_t>(size_bytes)) == 0;
}

}  // namespace

void copy_bytes(Bytes to, Bytes from, size_t size_bytes) {
  if (from.file == kHostMemory && to.file == kHostMemory) {
    write_bytes(to, host_pointer(from), size_bytes);
  } else if (from.file == kHostMemory) {
    upload(to, host_pointer(from), size_bytes);
  } else if (to.file == kHostMemory) {
    download(host_pointer(to), from, size_bytes);
  } else {
    copy_between_files(to, from, size_bytes);
  }
}

void forget_bytes(Bytes bytes, size_t size_bytes) noexcept { make_hole(bytes, size_bytes); }

void fill_bytes(Bytes to, uint32_t pattern, size_t width_bytes, size_t size_bytes) {
  if (pattern == 0 && to.file != kHostMemory && make_hole(to, size_bytes)) return;
  std::vector<char> chunk(std::min(size_bytes, kChunkBytes));
  for (size_t i = 0; i < chunk.size(); ++i) {
    chunk[i] = static_cast<char>(pattern >> (8 * (i % width_bytes)));
  }
  for (size_t done = 0; done < size_bytes; done += chunk.size()) {
    write_bytes(to + done, chunk.data(), std::min(chunk.size(), size_bytes - done));
  }
}

}  // namespace sim
