// Reads the pickle that torch.cuda.memory._dump_snapshot() writes. It takes plain data only, runs
// nothing, and keeps only the fields that a report needs.
#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

namespace gpumemtrace::report::snapshot {

// Fills the buffer, and returns how many bytes it got. That is 0 at the end.
using ReadMore = std::function<size_t(char* to, size_t size_bytes)>;

// Index 0 of each table is a blank entry, which stands for a field that is missing.
using TextId = uint32_t;
using ListId = uint32_t;
using RecordId = uint32_t;
using FramesId = uint32_t;

// A dict of any sort: the whole snapshot, a segment, a block, an event or a frame.
struct Record {
  uint64_t address = 0;
  uint64_t size = 0;    // Of a frame, its line.
  uint64_t detail = 0;  // A block's requested size, or an event's time in microseconds.
  TextId word = 0;      // An event's action, a block's state or a frame's function.
  uint32_t extra = 0;   // A frame's file as a TextId, or a segment's device.
  FramesId frames = 0;
  ListId members = 0;  // The snapshot's segments, a segment's blocks or a block's history.
};

struct Pickle {
  std::deque<std::string> texts{1};
  std::deque<Record> records{1};
  // A list has the ids of its dicts or, if it is the list of traces, of its lists.
  std::deque<std::vector<uint32_t>> lists{1};
  std::deque<std::vector<RecordId>> frames{1};
  std::vector<ListId> traces;                             // One for each device.
  std::vector<std::pair<RecordId, uint64_t>> free_bytes;  // Of the failures, in order.
  ListId segments = 0;
};

inline constexpr char pickle_start = '\x80';

// Throws Error for anything else.
Pickle read_pickle(const ReadMore& read_more);
Pickle read_pickle(std::string_view bytes);

}  // namespace gpumemtrace::report::snapshot
