// How a recording holds events. docs/recordings.md describes the format.
#pragma once

#include <bit>
#include <cstring>
#include <span>
#include <string>

#include "base/hash.h"
#include "ledger/events/events.h"

namespace gpumemtrace::ledger {

inline constexpr std::string_view recording_magic = "GPUMEMRC";
inline constexpr uint32_t recording_version = 1;

struct RecordingHeader {
  std::array<char, 8> magic;
  uint32_t version;
  int32_t error;      // The errno that kept the file from growing, or 0.
  uint64_t job_hash;  // It is equal in all the recordings of one job.
};
static_assert(sizeof(RecordingHeader) == 24);

// No event has either of these numbers.
inline constexpr uint8_t unwritten_space = 0;
inline constexpr uint8_t checkpoint = 255;  // The checksum of all the events so far follows.

inline uint64_t checksum_of(uint64_t so_far, std::string_view bytes) {
  for (; !bytes.empty(); bytes.remove_prefix(std::min<size_t>(bytes.size(), 8))) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data(), std::min<size_t>(bytes.size(), 8));
    so_far = mix(so_far, word);
  }
  return so_far;
}

// The writer and the reader both remember the latest text in each of this many slots.
inline constexpr size_t text_slots = 4096;
inline constexpr size_t most_text_bytes = limits::path_bytes;

class Encoder {
 public:
  // The bytes last until the next call.
  template <class Event>
  std::string_view encode(const Event& event, uint64_t time_ns) {
    bytes_.assign(1, static_cast<char>(Event::number));
    if constexpr (!Definition<Event>) put(time_ns - std::exchange(time_ns_, time_ns));
    put(event);
    return bytes_;
  }

 private:
  void put(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    bytes_ += static_cast<char>(value);
  }

  template <class T>
  void put(const T& value) {
    if constexpr (std::is_signed_v<T> || std::is_same_v<T, Ticket>) {
      put(static_cast<uint64_t>(value) + 1);  // -1 is common, and takes one byte this way.
    } else if constexpr (std::is_scalar_v<T>) {
      put(static_cast<uint64_t>(value));
    } else {
      value.fields([&](const auto&... field) { (put(field), ...); });
    }
  }

  void put(Ordinal ordinal) { put(ordinal.value); }
  void put(FrameRow frame) { put(uint64_t{frame.module}), put(uint64_t{frame.offset}); }
  void put(Parent parent) { put(std::rotl(std::bit_cast<uint32_t>(parent), 1)); }

  void put(std::string_view text) {
    text = text.substr(0, most_text_bytes);
    const size_t slot = checksum_of(0, text) % text_slots;
    const bool is_new = texts_[slot] != text;
    put(uint64_t{2 * slot + (is_new ? 1 : 0)});
    if (!is_new) return;
    put(uint64_t{text.size()});
    bytes_ += texts_[slot] = text;
  }

  template <class T>
  void put(const std::vector<T>& values) {
    put(uint64_t{values.size()});
    for (const T& value : values) put(value);
  }

  std::string bytes_;
  uint64_t time_ns_ = 0;
  std::vector<std::string> texts_{text_slots};
};

}  // namespace gpumemtrace::ledger
