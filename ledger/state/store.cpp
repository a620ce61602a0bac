// Maps, grows and moves the tables.
#include "ledger/state/store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <new>

#include "base/descriptor.h"

namespace gpumemtrace::ledger {
namespace {

// Truncating a file that is mapped would kill the host with SIGBUS.
constexpr mode_t read_only = S_IRUSR;

size_t whole_pages(size_t size_bytes) {
  const auto page_bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return (size_bytes + page_bytes - 1) / page_bytes * page_bytes;
}

void make_writable(char* address, size_t size_bytes) {
  if (mprotect(address, size_bytes, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
}

// Writing, unlike truncating, takes the disk blocks now: a store to a hole on a full disk would
// be a SIGBUS in the host.
int write_extent(int fd, const char* data, TableEntry::Extent extent) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
      extent.offset_bytes + extent.size_bytes > limit.rlim_cur) {
    return EFBIG;  // Trying would raise SIGXFSZ.
  }
  for (size_t done = 0; done < extent.size_bytes;) {
    const ssize_t written = pwrite(fd, data + done, extent.size_bytes - done,
                                   static_cast<off_t>(extent.offset_bytes + done));
    if (written < 0 && errno != EINTR) return errno;
    done += static_cast<size_t>(std::max<ssize_t>(written, 0));
  }
  return 0;
}

}  // namespace

StateStore::StateStore() : file_bytes_(whole_pages(sizeof(Header))) {
  const auto span_of = []<class Row>(Table<Row>&, size_t rows) {
    return whole_pages(rows * sizeof(Row));
  };
  reserved_bytes_ = file_bytes_;
  for_each([&](auto& table, size_t rows) { reserved_bytes_ += span_of(table, rows); });
  // Under a limit on address space, the host must keep the larger part.
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && reserved_bytes_ > limit.rlim_cur / 2)
    throw NoAddressSpace(reserved_bytes_);
  void* base =
      mmap(nullptr, reserved_bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (base == MAP_FAILED) throw NoAddressSpace(reserved_bytes_);
  base_ = static_cast<char*>(base);
  make_writable(base_, file_bytes_);
  header_ = new (base_) Header{state_magic, state_version, sizeof(Header)};

  char* next = base_ + file_bytes_;
  TableEntry* entry = header_->tables.data();
  for_each([&]<class Row>(Table<Row>& table, size_t rows) {
    static_cast<TableMemory&>(table) = {this, entry++, next, 0, rows};
    next += span_of(table, rows);
    table.append(Row{});
  });
}

StateStore::~StateStore() { munmap(base_, reserved_bytes_); }

void StateStore::for_each_extent(auto&& visit) {
  for_each([&](TableMemory& table, size_t) {
    char* address = table.base;
    for (const auto extent : std::span(table.entry->extents).first(table.entry->extent_count)) {
      visit(address, extent);
      address += extent.size_bytes;
    }
  });
  visit(base_, TableEntry::Extent{0, whole_pages(sizeof(Header))});
}

int StateStore::map_from_file(int fd, char* address, TableEntry::Extent extent) {
  if (const int error = write_extent(fd, address, extent)) return error;
  if (mmap(address, extent.size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
           static_cast<off_t>(extent.offset_bytes)) == MAP_FAILED) {
    return errno;
  }
  // A forked child must neither write here nor keep the lock alive.
  madvise(address, extent.size_bytes, MADV_DONTFORK);
  return 0;
}

int StateStore::attach(const std::string& path) {
  const Descriptor file(
      open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_NOFOLLOW | O_CLOEXEC, read_only));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) return errno;
  flock(file.get(), LOCK_EX | LOCK_NB);
  int error = 0;
  for_each_extent([&](char* address, TableEntry::Extent extent) {
    if (error == 0) error = map_from_file(file.get(), address, extent);
  });
  if (error != 0) {
    abandon_file(error);
    unlink(path.c_str());
    return error;
  }
  path_ = path;
  inode_ = status.st_ino;
  on_file_ = true;
  return 0;
}

int StateStore::extend_file(char* address, TableEntry::Extent extent) {
  const auto reopen = [&](int access) {
    return Descriptor(open(path_.c_str(), access | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  };
  const auto error_of = [&](const Descriptor& file) {
    struct stat status {};
    if (!file || fstat(file.get(), &status) != 0) return errno;
    return status.st_ino == inode_ ? 0 : ESTALE;
  };
  const Descriptor found = reopen(O_RDONLY);
  if (const int error = error_of(found)) return error;
  // The file is writable only for the moment that it takes to open it.
  fchmod(found.get(), read_only | S_IWUSR);
  const Descriptor file = reopen(O_RDWR);
  const int error = error_of(file);
  fchmod(found.get(), read_only);
  return error != 0 ? error : map_from_file(file.get(), address, extent);
}

void StateStore::abandon_file(int error) {
  summary().abandoned = 1;
  for_each_extent([](char* address, TableEntry::Extent extent) {
    const std::vector<char> saved(address, address + extent.size_bytes);
    if (mmap(address, saved.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
             -1, 0) == MAP_FAILED) {
      throw std::bad_alloc();
    }
    std::memcpy(address, saved.data(), saved.size());
  });
  summary().abandoned = 0;
  on_file_ = false;
  file_error_ = error;
}

void StateStore::grow(TableMemory& table, size_t needed_bytes) {
  const CancellationOff uncancellable;
  size_t most_bytes = 0;
  for_each([&]<class Row>(Table<Row>& candidate, size_t rows) {
    if (&candidate == &table) most_bytes = whole_pages(rows * sizeof(Row));
  });
  const size_t wanted_bytes = whole_pages(std::max(needed_bytes, 2 * table.mapped_bytes));
  const TableEntry::Extent extent{file_bytes_,
                                  std::min(wanted_bytes, most_bytes) - table.mapped_bytes};
  char* address = table.base + table.mapped_bytes;
  make_writable(address, extent.size_bytes);
  if (on_file_) {
    if (const int error = extend_file(address, extent)) abandon_file(error);
  }
  table.entry->extents.at(table.entry->extent_count) = extent;
  std::atomic_ref(table.entry->extent_count).fetch_add(1, std::memory_order_release);
  table.mapped_bytes += extent.size_bytes;
  file_bytes_ += extent.size_bytes;
}

StateImage StateStore::image() {
  StateImage image;
  image.summary = summary();
  std::vector<const TableMemory*> sources;
  for_each([&](const TableMemory& table, size_t) { sources.push_back(&table); });
  image.for_each([source = sources.begin()]<class Row>(Rows<Row>& rows, size_t) mutable {
    const auto* first = reinterpret_cast<const Row*>((*source)->base);
    rows.assign(first, first + (*source++)->entry->rows);
  });
  return image;
}

}  // namespace gpumemtrace::ledger
