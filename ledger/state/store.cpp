// Maps, grows and moves the tables.
#include "ledger/state/store.h"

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

void make_writable(char* address, size_t size_bytes) {
  if (mprotect(address, size_bytes, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
}

// Returns 0 or an errno.
int move_to_file(const Descriptor& file, char* address, TableEntry::Extent extent) {
  const bool moved =
      file &&
      write_at(file, {address, extent.size_bytes}, extent.offset_bytes) == extent.size_bytes &&
      map_shared(file, address, extent.offset_bytes, extent.size_bytes) != nullptr;
  return moved ? 0 : errno;
}

// Gives the file this greater size, by writing its last byte. Returns 0 or an errno.
int extend(const Descriptor& file, uint64_t size_bytes) {
  return file && write_at(file, {"", 1}, size_bytes - 1) == 1 ? 0 : errno;
}

}  // namespace

StateStore::StateStore() : file_bytes_(whole_pages(sizeof(Header))) {
  const auto span_of = []<class Row>(Table<Row>&, size_t rows) {
    return whole_pages(rows * sizeof(Row));
  };
  reserved_bytes_ = file_bytes_;
  for_each([&](auto& table, uint32_t, size_t rows) { reserved_bytes_ += span_of(table, rows); });
  // Under a limit on address space, the host must keep the larger part.
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && reserved_bytes_ > limit.rlim_cur / 2)
    throw NoAddressSpace(reserved_bytes_);
  void* base =
      mmap(nullptr, reserved_bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (base == MAP_FAILED) throw NoAddressSpace(reserved_bytes_);
  base_ = static_cast<char*>(base);
  make_writable(base_, file_bytes_);
  header_ =
      new (base_) Header{{{}, state_version, sizeof(Summary), table_count, sizeof(TableEntry)}};
  std::ranges::copy(state_magic, header_->preamble.magic.begin());

  char* next = base_ + file_bytes_;
  TableEntry* entry = header_->tables.data();
  for_each([&]<class Row>(Table<Row>& table, uint32_t id, size_t rows) {
    *entry = {id, sizeof(Row)};
    static_cast<TableMemory&>(table) = {this, entry++, next, 0, 0, rows};
    next += span_of(table, rows);
    table.append(Row{});
  });
}

StateStore::~StateStore() { munmap(base_, reserved_bytes_); }

void StateStore::for_each_mapped_extent(auto&& visit) {
  for_each([&](TableMemory& table, uint32_t, size_t) {
    size_t done_bytes = 0;
    for (auto extent : std::span(table.entry->extents).first(table.entry->extent_count)) {
      extent.size_bytes = std::min<uint64_t>(extent.size_bytes, table.mapped_bytes - done_bytes);
      if (extent.size_bytes > 0) visit(table.base + done_bytes, extent);
      done_bytes += extent.size_bytes;
    }
  });
  visit(base_, TableEntry::Extent{0, whole_pages(sizeof(Header))});
}

int StateStore::attach(const std::string& path) {
  const Descriptor file = file_.create(path, S_IRUSR);
  if (!file) return errno;
  int error = extend(file, file_bytes_);
  for_each_mapped_extent([&](char* address, TableEntry::Extent extent) {
    if (error == 0) error = move_to_file(file, address, extent);
  });
  on_file_ = error == 0;
  if (on_file_) return 0;
  abandon_file(error);
  unlink(path.c_str());
  file_ = {};
  return error;
}

void StateStore::abandon_file(int error) {
  summary().abandoned = 1;
  for_each_mapped_extent([](char* address, TableEntry::Extent extent) {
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

// An extent is as large as all the earlier ones of its table. In the file it starts as a hole.
void StateStore::add_extent(TableMemory& table, size_t needed_bytes) {
  const size_t most_bytes = whole_pages(table.most_rows * table.entry->row_bytes);
  const size_t wanted_bytes = whole_pages(std::max(needed_bytes, 2 * table.extent_bytes));
  const TableEntry::Extent extent{file_bytes_,
                                  std::min(wanted_bytes, most_bytes) - table.extent_bytes};
  if (on_file_) {
    if (const int error = extend(file_.reopen(), file_bytes_ + extent.size_bytes))
      abandon_file(error);
  }
  table.entry->extents.at(table.entry->extent_count) = extent;
  std::atomic_ref(table.entry->extent_count).fetch_add(1, std::memory_order_release);
  table.extent_bytes += extent.size_bytes;
  file_bytes_ += extent.size_bytes;
}

// A page of the file is written before it is mapped, since storing into a hole on a full disk would
// raise SIGBUS. That takes time under the ledger's lock, so it is done in small steps.
[[gnu::noinline]] void StateStore::grow(TableMemory& table, size_t needed_bytes) {
  constexpr size_t step_bytes = size_t{64} << 10;
  const CancellationOff uncancellable;
  while (table.mapped_bytes < needed_bytes) {
    if (table.mapped_bytes == table.extent_bytes) add_extent(table, needed_bytes);
    const TableEntry::Extent last = table.entry->extents.at(table.entry->extent_count - 1);
    const size_t left_bytes = table.extent_bytes - table.mapped_bytes;
    const TableEntry::Extent step{
        last.offset_bytes + last.size_bytes - left_bytes,
        std::min(left_bytes, whole_pages(std::max(step_bytes, needed_bytes - table.mapped_bytes)))};
    char* address = table.base + table.mapped_bytes;
    make_writable(address, step.size_bytes);
    if (on_file_) {
      if (const int error = move_to_file(file_.reopen(), address, step)) abandon_file(error);
    }
    table.mapped_bytes += step.size_bytes;
  }
}

StateImage StateStore::image() const {
  StateImage image;
  image.summary = summary();
  const char* base = base_ + whole_pages(sizeof(Header));
  const TableEntry* entry = header_->tables.data();
  image.for_each([&]<class Row>(Rows<Row>& rows, uint32_t, size_t most_rows) {
    const auto* first = reinterpret_cast<const Row*>(base);
    rows.assign(first, first + entry++->rows);
    base += whole_pages(most_rows * sizeof(Row));
  });
  return image;
}

}  // namespace gpumemtrace::ledger
