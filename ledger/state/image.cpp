// Reads and validates a state file, which may be damaged or still being written.
#include "ledger/state/image.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <optional>

#include "base/descriptor.h"
#include "ledger/state/fences.h"
#include "ledger/state/version1.h"

namespace gpumemtrace::ledger {
namespace {

static_assert(sizeof(Header) == sizeof(version1::Header) &&
              sizeof(AccountRow) == sizeof(version1::Account) &&
              sizeof(SiteRow) == sizeof(version1::Site) &&
              sizeof(FailureRow) == sizeof(version1::Failure));

// Copies part of the file, or returns false when the file is too short.
using ReadAt = std::function<bool(void* to, uint64_t offset_bytes, uint64_t size_bytes)>;

void require(bool holds, const char* what) {
  if (!holds) throw StateError(std::string("damaged state file: ") + what);
}

Header read_header(const ReadAt& read) {
  Header header{};
  const bool has_start = read(&header, 0, offsetof(Header, summary));
  if (!has_start || header.magic != state_magic) throw StateError("not a state file");
  if (header.version != state_version) {
    throw StateError("state file version " + std::to_string(header.version) +
                     " is not supported: this gpumemtrace reads version " +
                     std::to_string(state_version));
  }
  require(header.header_bytes == sizeof(Header), "the header has the wrong size");
  require(read(&header, 0, sizeof(Header)), "it is cut short");
  return header;
}

template <class Row>
void read_table(const ReadAt& read, const TableEntry& entry, Rows<Row>& rows, size_t most_rows) {
  require(entry.rows >= 1 && entry.rows <= most_rows, "a table has an impossible length");
  require(entry.extent_count <= entry.extents.size(), "a table has too many pieces");
  const auto extents = std::span(entry.extents).first(entry.extent_count);
  uint64_t room_bytes = 0;
  for (const auto& extent : extents) {
    char last = 0;
    require(extent.size_bytes > 0 && extent.size_bytes < (uint64_t{1} << 40) &&
                extent.offset_bytes < (uint64_t{1} << 40) &&
                read(&last, extent.offset_bytes + extent.size_bytes - 1, 1),
            "it is cut short");
    room_bytes += extent.size_bytes;
  }
  uint64_t left_bytes = entry.rows * sizeof(Row);
  require(left_bytes <= room_bytes, "a table is longer than its pieces");
  rows.resize(entry.rows);
  auto* to = reinterpret_cast<char*>(rows.data());
  for (const auto& extent : extents) {
    const uint64_t size_bytes = std::min(left_bytes, extent.size_bytes);
    require(read(to, extent.offset_bytes, size_bytes), "it is cut short");
    to += size_bytes;
    left_bytes -= size_bytes;
  }
  rows.front() = Row{};
}

bool in(const auto& rows, auto... ids) { return ((index(ids) < rows.size()) && ...); }
bool is_known(Kind kind) { return static_cast<size_t>(kind) < kind_names.size(); }
bool is_known(Owner owner) { return static_cast<size_t>(owner) < owner_count; }
bool is_device(int device) { return device >= no_device && device < limits::devices; }

void require_all(const auto& rows, const char* what, auto&& holds) {
  require(std::all_of(rows.begin(), rows.end(), holds), what);
}

void validate_names(const StateImage& s) {
  require(s.strings.back() == '\0', "the names do not end");
  for (size_t at = 0; at < s.strings.size();) {
    const size_t length = std::strlen(&s.strings[at]);
    require(length <= limits::path_bytes, "a name is too long");
    at += length + 1;
  }
  const Summary& summary = s.summary;
  require(in(s.strings, summary.host, summary.job, summary.cupti_reason, summary.framework) &&
              summary.cupti_state <= CuptiState::yielded,
          "the summary is invalid");
  require_all(s.notes, "a note is invalid", [&](auto& row) { return in(s.strings, row.text); });
  require_all(s.modules, "a module is invalid",
              [&](auto& row) { return in(s.strings, row.path, row.build_id); });
  require_all(s.text_frames, "a frame is invalid",
              [&](auto& row) { return in(s.strings, row.function, row.file); });
  require_all(s.frames, "a frame is invalid", [&](FrameRow row) {
    return row.module == FrameRow::text_module ? row.offset < s.text_frames.size()
                                               : row.module < s.modules.size();
  });
  require_all(s.stacks, "a stack is invalid", [&](auto& row) {
    return row.depth <= limits::recorded_frames &&
           uint64_t{row.first_frame} + row.depth <= s.frames.size() && is_known(row.owner);
  });
}

void validate_regions(const StateImage& s) {
  std::vector<size_t> depths{0};
  for (const RegionRow& row : s.regions.filled()) {
    require(
        in(depths, row.parent) && in(s.strings, row.domain, row.name) && in(s.families, row.family),
        "a region is invalid");
    depths.push_back(depths[index(row.parent)] + 1);
    require(depths.back() <= limits::nesting + 1, "regions nest too deeply");
  }
  require_all(s.uses, "a region's figures are invalid",
              [&](auto& row) { return in(s.regions, row.region) && in(s.accounts, row.account); });
  require_all(s.spans, "a span is invalid", [&](auto& row) { return in(s.regions, row.region); });
}

void validate_counters(const StateImage& s) {
  const auto is_pool = [&](const PoolRow& row) {
    return in(s.accounts, row.account) && row.type <= PoolType::graph;
  };
  require_all(s.pools, "a pool is invalid", is_pool);
  require_all(s.devices, "a device is invalid", [&](auto& row) {
    return in(s.strings, row.uuid, row.name) && row.ordinal >= 0 && is_device(row.ordinal);
  });
  require_all(s.accounts, "an account is invalid", [&](auto& row) {
    return is_known(row.kind) && is_device(row.device) && in(s.sites, row.peak_site) &&
           row.bucket_shift < 64 && row.current_bucket < timeline_buckets &&
           (row.first_bucket == 0 ||
            uint64_t{row.first_bucket} + timeline_buckets <= s.buckets.size());
  });
  require_all(s.sites, "a site is invalid", [&](auto& row) {
    return in(s.accounts, row.account) && in(s.stacks, row.stack) && in(s.regions, row.region) &&
           in(s.strings, row.api, row.name) && is_known(row.kind) && is_known(row.owner) &&
           is_device(row.device);
  });
  require_all(s.trends, "a trend is invalid", [&](auto& row) {
    return in(s.sites, row.site) && in(s.families, row.family) && row.step_shift < 64;
  });
  require_all(s.failures, "a failure is invalid", [&](auto& row) {
    return in(s.sites, row.site) && in(s.strings, row.error) &&
           std::all_of(row.pools.begin(), row.pools.end(), is_pool) &&
           std::all_of(row.holders.begin(), row.holders.end(),
                       [&](auto& holder) { return in(s.sites, holder.site); });
  });
}

// Holds between events, and catches damage to the counters themselves.
void validate_sums(const StateImage& s) {
  std::vector<uint64_t> live_bytes(s.accounts.size());
  for (const SiteRow& site : s.sites) live_bytes[index(site.account)] += site.live_bytes;
  for (size_t id = 0; id < live_bytes.size(); ++id) {
    require(live_bytes[id] == s.accounts[id].live_bytes, "the sites do not add up to their total");
  }
}

struct Copy {
  StateImage image;
  bool between_events = false;
};

Copy copy_state(const ReadAt& read) {
  const Header header = read_header(read);
  Copy copy;
  copy.image.summary = header.summary;
  copy.image.for_each([&, entry = header.tables.begin()](auto& rows, size_t most_rows) mutable {
    read_table(read, *entry++, rows, most_rows);
  });
  copy.between_events = header.summary.sequence % 2 == 0 &&
                        read_header(read).summary.sequence == header.summary.sequence;
  validate_names(copy.image);
  validate_regions(copy.image);
  validate_counters(copy.image);
  if (copy.between_events) validate_sums(copy.image);
  return copy;
}

// A busy writer may never be caught between events. Its last valid copy then has to do.
StateImage copy_running_state(const ReadAt& read) {
  std::optional<StateImage> best;
  for (int attempt = 1;; ++attempt) {
    try {
      Copy copy = copy_state(read);
      best = std::move(copy.image);
      if (copy.between_events) break;
    } catch (const StateError&) {
      if (attempt >= 200 && !best) throw;
      usleep(1000);
    }
    if (best && attempt >= 8) break;
  }
  best->running = true;
  return std::move(*best);
}

Descriptor open_to_read(const std::string& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

bool is_locked(const Descriptor& file) {
  return file && flock(file.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

}  // namespace

bool looks_like_state(std::string_view first_bytes) {
  return first_bytes.starts_with(std::string_view(state_magic.data(), state_magic.size()));
}

bool is_state_file(const std::string& path) {
  const Descriptor file = open_to_read(path);
  std::array<char, state_magic.size()> start{};
  return file && pread(file.get(), start.data(), start.size(), 0) > 0 && start == state_magic;
}

bool is_being_written(const std::string& path) { return is_locked(open_to_read(path)); }

StateImage parse_state(std::string_view bytes) {
  const auto read = [&](void* to, uint64_t offset_bytes, uint64_t size_bytes) {
    if (offset_bytes > bytes.size() || size_bytes > bytes.size() - offset_bytes) return false;
    std::memcpy(to, bytes.data() + offset_bytes, size_bytes);
    return true;
  };
  return copy_state(read).image;
}

StateImage read_state(const std::string& path) {
  const Descriptor file = open_to_read(path);
  if (!file) throw StateError(std::strerror(errno));
  const auto read = [&](void* to, uint64_t offset_bytes, uint64_t size_bytes) {
    order_loads();
    return pread(file.get(), to, size_bytes, static_cast<off_t>(offset_bytes)) ==
           static_cast<ssize_t>(size_bytes);
  };
  return is_locked(file) ? copy_running_state(read) : copy_state(read).image;
}

}  // namespace gpumemtrace::ledger
