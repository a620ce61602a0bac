// Maps, grows and moves the tables.
#include "ledger/state/store.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <new>

#include "base/descriptor.h"

namespace gpumemtrace::ledger {
namespace {

void map_anonymous(char* address, size_t size_bytes) {
  if (mmap(address, size_bytes, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == MAP_FAILED)
    throw std::bad_alloc();
}

// These three return 0 or an errno.
int write_whole(const Descriptor& file, std::string_view bytes, uint64_t offset_bytes) {
  return file && write_at(file, bytes, offset_bytes) == bytes.size() ? 0 : errno;
}

int extend(const Descriptor& file, uint64_t size_bytes) {
  return write_whole(file, std::string(1, '\0'), size_bytes - 1);
}

int move_to_file(const Descriptor& file, char* address, TableEntry::Extent extent,
                 size_t used_bytes) {
  if (const int error = write_whole(file, {address, used_bytes}, extent.offset_bytes)) return error;
  return map_shared(file, address, extent.offset_bytes, extent.size_bytes) != nullptr ? 0 : errno;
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
  map_anonymous(base_, file_bytes_);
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

// Calls visit(address, extent, the number of its bytes that are usable).
void StateStore::for_each_extent(auto&& visit) {
  for_each([&](TableMemory& table, uint32_t, size_t) {
    size_t done_bytes = 0;
    for (const auto extent : std::span(table.entry->extents).first(table.entry->extent_count)) {
      visit(table.base + done_bytes, extent,
            std::min<size_t>(extent.size_bytes, table.usable_bytes - done_bytes));
      done_bytes += extent.size_bytes;
    }
  });
  const size_t header_bytes = whole_pages(sizeof(Header));
  visit(base_, TableEntry::Extent{0, header_bytes}, header_bytes);
}

int StateStore::attach(const std::string& path) {
  const Descriptor file = file_.create(path, S_IRUSR);
  if (!file) return errno;
  int error = extend(file, file_bytes_);
  for_each_extent([&](char* address, TableEntry::Extent extent, size_t usable_bytes) {
    if (error == 0) error = move_to_file(file, address, extent, usable_bytes);
  });
  on_file_ = error == 0;
  file_error_ = 0;
  if (on_file_) return 0;
  abandon_file(error);
  unlink(path.c_str());
  file_ = {};
  return error;
}

int StateStore::copy_to(const Descriptor& file) const {
  int error = extend(file, file_bytes_);
  const_cast<StateStore&>(*this).for_each_extent(
      [&](const char* address, TableEntry::Extent extent, size_t usable_bytes) {
        if (error == 0) error = write_whole(file, {address, usable_bytes}, extent.offset_bytes);
      });
  return error;
}

void StateStore::abandon_file(int error) {
  summary().abandoned = 1;
  for_each_extent([](char* address, TableEntry::Extent extent, size_t usable_bytes) {
    const std::vector<char> saved(address, address + usable_bytes);
    map_anonymous(address, extent.size_bytes);
    std::ranges::copy(saved, address);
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
  char* address = table.base + table.extent_bytes;
  if (on_file_) {
    const Descriptor file = file_.reopen();
    int error = extend(file, file_bytes_ + extent.size_bytes);
    if (error == 0) error = move_to_file(file, address, extent, 0);
    if (error != 0) abandon_file(error);
  }
  if (!on_file_) map_anonymous(address, extent.size_bytes);
  table.entry->extents.at(table.entry->extent_count) = extent;
  std::atomic_ref(table.entry->extent_count).fetch_add(1, std::memory_order_release);
  table.extent_bytes += extent.size_bytes;
  file_bytes_ += extent.size_bytes;
}

// A page of the file is written before it is used, since storing into a hole on a full disk would
// raise SIGBUS. That takes time under the ledger's lock, so it is done in small steps.
[[gnu::noinline]] void StateStore::grow(TableMemory& table, size_t needed_bytes) {
  constexpr size_t usual_step_bytes = size_t{64} << 10;
  const CancellationOff uncancellable;
  while (table.usable_bytes < needed_bytes) {
    if (table.usable_bytes == table.extent_bytes) add_extent(table, needed_bytes);
    const TableEntry::Extent last = table.entry->extents.at(table.entry->extent_count - 1);
    const size_t left_bytes = table.extent_bytes - table.usable_bytes;
    const size_t step_bytes = std::min(left_bytes, whole_pages(usual_step_bytes));
    if (on_file_) {
      if (const int error = write_whole(file_.reopen(), std::string(step_bytes, '\0'),
                                        last.offset_bytes + last.size_bytes - left_bytes))
        abandon_file(error);
    }
    table.usable_bytes += step_bytes;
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
