// Decodes each event, checks every id in it against the ledger so far, and applies it.
#include "ledger/playback.h"

#include <fmt/format.h>

#include <deque>
#include <memory>

#include "ledger/ledger.h"
#include "ledger/state/reading.h"

namespace gpumemtrace::ledger {
namespace {

struct EndOfBytes {};

// The bytes of a recording, with those of the present event kept together.
class Input {
 public:
  explicit Input(const ReadMore& read_more) : read_more_(read_more) {}

  void start_event() { event_start_ = next_; }
  std::string_view event_bytes() const { return {&bytes_[event_start_], next_ - event_start_}; }
  uint64_t event_offset() const { return dropped_bytes_ + event_start_; }

  // The bytes last until the next call. Throws EndOfBytes.
  std::string_view take(size_t size_bytes) {
    while (bytes_.size() - next_ < size_bytes) refill();
    return {&bytes_[std::exchange(next_, next_ + size_bytes)], size_bytes};
  }
  uint8_t byte() { return static_cast<uint8_t>(take(1)[0]); }

 private:
  void refill() {
    constexpr size_t piece_bytes = size_t{16} << 10;
    bytes_.erase(0, event_start_);
    next_ -= event_start_;
    dropped_bytes_ += std::exchange(event_start_, 0);
    const size_t had = bytes_.size();
    bytes_.resize(had + piece_bytes);
    bytes_.resize(had + read_more_(&bytes_[had], piece_bytes));
    if (bytes_.size() == had) throw EndOfBytes();
  }

  const ReadMore& read_more_;
  std::string bytes_;
  size_t event_start_ = 0;
  size_t next_ = 0;
  uint64_t dropped_bytes_ = 0;
};

class Player {
 public:
  explicit Player(const ReadMore& read_more) : input_(read_more) {}

  StateImage run(bool is_being_written) {
    const RecordingHeader header = read_header();
    bool is_checked = false;
    try {
      while (play_next(is_checked)) {
      }
    } catch (const EndOfBytes&) {
      is_checked = is_checked && input_.event_bytes().empty();
    }
    const bool is_whole = ledger_.state().summary().exited != 0 && is_checked;
    if (!is_whole && (!is_being_written || header.error != 0)) note_the_cut(header.error);
    StateImage image = ledger_.state().image();
    image.running = is_being_written;
    validate(image);
    return image;
  }

 private:
  void expect(bool holds, const char* what) const {
    if (!holds)
      throw Error(fmt::format("damaged recording: at byte {}, {}", input_.event_offset(), what));
  }

  RecordingHeader read_header() {
    RecordingHeader header{};
    try {
      std::memcpy(&header, input_.take(sizeof header).data(), sizeof header);
    } catch (const EndOfBytes&) {
      throw Error("the recording is cut short before its first event");
    }
    if (!std::ranges::equal(header.magic, recording_magic)) throw Error("not a recording");
    if (header.version != recording_version) {
      throw Error(
          fmt::format("recording version {} is not supported: this gpumemtrace reads version {}",
                      header.version, recording_version));
    }
    return header;
  }

  void note_the_cut(int error) {
    const std::string cause =
        error != 0 ? fmt::format("its file could not grow ({})", std::strerror(error))
                   : "the process was killed, or the file is truncated";
    const std::string text = fmt::format(
        "The recording is cut short: {}. It was read up to its last whole event.", cause);
    ledger_.apply(event::Loss{text}, time_ns_);
  }

  template <class... Events>
  static constexpr auto players_of(std::variant<Events...>*) {
    std::array<void (Player::*)(), 256> players{};
    ((players[Events::number] = &Player::play<Events>), ...);
    return players;
  }

  // Returns false at space that the writer had not reached.
  bool play_next(bool& is_checked) {
    input_.start_event();
    const uint8_t number = input_.byte();
    if (number == unwritten_space) return false;
    if (number == checkpoint) {
      expect(std::memcmp(input_.take(sizeof checksum_).data(), &checksum_, sizeof checksum_) == 0,
             "the events before it do not match their checksum");
    } else {
      static constexpr auto players = players_of(static_cast<AnyEvent*>(nullptr));
      expect(players.at(number) != nullptr,
             "there is an unknown event. If a later release wrote it, upgrade gpumemtrace");
      (this->*players.at(number))();
    }
    is_checked = number == checkpoint;
    return true;
  }

  template <class Event>
  void play() {
    uint64_t time_ns = time_ns_;
    if constexpr (!Definition<Event>) time_ns += number();
    expect(time_ns >= time_ns_ && time_ns < uint64_t{1} << 62, "a time is impossible");
    Event event{};
    get(event);
    checksum_ = checksum_of(checksum_, input_.event_bytes());
    try {
      ledger_.apply(event, time_ns_ = time_ns);
    } catch (const std::bad_alloc&) {
      expect(false, "the events fill more memory than there is room for");
    }
    if (!event_texts_.empty()) event_texts_.clear();
  }

  uint64_t number() {
    uint64_t value = 0;
    for (unsigned shift = 0;; shift += 7) {
      expect(shift < 64, "a number is too long");
      const uint8_t byte = input_.byte();
      value |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
  }

  template <class T>
  void get(T& value) {
    if constexpr (std::is_scalar_v<T>) {
      const uint64_t wide = number() - (std::is_signed_v<T> || std::is_same_v<T, Ticket> ? 1 : 0);
      value = static_cast<T>(wide);
      expect(static_cast<uint64_t>(value) == wide && is_valid(value), "a field is out of range");
    } else {
      value.fields([&](auto&... field) { (get(field), ...); });
    }
  }

  void get(Ordinal& ordinal) {
    get(ordinal.value);
    expect(ordinal.value != no_device, "a device is missing");
  }

  void get(FrameRow& frame) {
    const uint64_t module = number();
    const uint64_t offset = number();
    const StateStore& state = ledger_.state();
    expect(module == FrameRow::text_module ? offset < state.text_frames.size()
                                           : module < state.modules.size(),
           "a frame is invalid");
    frame = {offset, module};
  }

  void get(Parent& parent) {
    uint32_t bits = 0;
    get(bits);
    parent = std::bit_cast<Parent>(std::rotr(bits, 1));
    expect(is_valid(parent.pool()), "a pool is unknown");
  }

  void get(std::string_view& text) {
    const uint64_t tag = number();
    expect(tag / 2 < text_slots, "a text is unknown");
    if (tag % 2 != 0) {
      const uint64_t size_bytes = number();
      expect(size_bytes <= most_text_bytes, "a text is too long");
      texts_[tag / 2] = input_.take(size_bytes);
    }
    // Another text of the same event may take the slot.
    text = event_texts_.emplace_back(texts_[tag / 2]);
  }

  template <class T>
  void get(std::vector<T>& values) {
    for (uint64_t count = number(); count > 0; --count) get(values.emplace_back());
  }

  template <class T>
  bool is_valid(T value) const {
    const StateStore& state = ledger_.state();
    if constexpr (requires { is_known(value); }) return is_known(value);
    if constexpr (std::is_same_v<T, int>) return is_device_or_none(value);
    if constexpr (std::is_same_v<T, StringId>) return index(value) < state.strings.size();
    if constexpr (std::is_same_v<T, StackId>) return index(value) < state.stacks.size();
    if constexpr (std::is_same_v<T, PoolId>) return index(value) < state.pools.size();
    if constexpr (std::is_same_v<T, PartId>) return index(value) < state.parts.size();
    if constexpr (std::is_same_v<T, AllocatorId>) return index(value) < state.allocators.size();
    if constexpr (std::is_same_v<T, SiteId>)
      return value != SiteId::none && index(value) < state.sites.size();
    if constexpr (requires { ledger_.knows(value); }) return ledger_.knows(value);
    return true;
  }

  Input input_;
  Ledger ledger_;
  uint64_t time_ns_ = 0;
  uint64_t checksum_ = 0;
  Map<uint64_t, std::string> texts_;  // By slot.
  std::deque<std::string> event_texts_;
};

}  // namespace

StateImage play_recording(const ReadMore& read_more, bool is_being_written) {
  return std::make_unique<Player>(read_more)->run(is_being_written);
}

StateImage play_recording(std::string_view bytes) {
  const auto read_more = [&](char* to, size_t size_bytes) {
    const size_t copied = bytes.copy(to, size_bytes);
    bytes.remove_prefix(copied);
    return copied;
  };
  return play_recording(read_more, false);
}

}  // namespace gpumemtrace::ledger
