// A machine for the opcodes with which pickle writes dicts, lists, tuples, strings and numbers.
#include "report/snapshot/pickle.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "ledger/state/kinds.h"

namespace gpumemtrace::report::snapshot {
namespace {

enum class Opcode : uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  bytes = 'B',
  short_bytes = 'C',
  real = 'G',
  int4 = 'J',
  int1 = 'K',
  int2 = 'M',
  none = 'N',
  text = 'X',
  empty_list = ']',
  append = 'a',
  global = 'c',
  appends = 'e',
  get1 = 'h',
  get4 = 'j',
  put1 = 'q',
  put4 = 'r',
  set_item = 's',
  tuple = 't',
  set_items = 'u',
  empty_dict = '}',
  protocol = 0x80,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  is_true = 0x88,
  is_false = 0x89,
  long1 = 0x8a,
  short_text = 0x8c,
  stack_global = 0x93,
  memoize = 0x94,
  frame = 0x95,
};

enum class Key : uint8_t {
  other,
  address,
  size,
  detail,
  word,
  file,
  device,
  frames,
  members,
  traces,
  free
};

Key key_named(std::string_view name) {
  static const std::unordered_map<std::string_view, Key> keys{{"addr", Key::address},
                                                              {"address", Key::address},
                                                              {"size", Key::size},
                                                              {"total_size", Key::size},
                                                              {"line", Key::size},
                                                              {"time_us", Key::detail},
                                                              {"action", Key::word},
                                                              {"requested_size", Key::detail},
                                                              {"state", Key::word},
                                                              {"name", Key::word},
                                                              {"filename", Key::file},
                                                              {"device", Key::device},
                                                              {"frames", Key::frames},
                                                              {"blocks", Key::members},
                                                              {"segments", Key::members},
                                                              {"device_free", Key::free},
                                                              {"device_traces", Key::traces},
                                                              {"history", Key::members},
                                                              {"real_size", Key::detail}};
  const auto found = keys.find(name);
  return found != keys.end() ? found->second : Key::other;
}

struct Value {
  enum class Type : uint8_t { other, number, text, list, record };
  Type type = Type::other;
  uint64_t bits = 0;
};

[[noreturn]] void refuse(std::string_view why) {
  throw Error(fmt::format("this pickle is not a PyTorch memory snapshot: {}", why));
}

class Unpickler {
 public:
  explicit Unpickler(const ReadMore& read_more) : read_more_(read_more) {}

  Pickle run() && {
    while (step(static_cast<Opcode>(number(1)))) continue;
    // A field that should be a list of dicts may be a list of anything.
    for (ListId& trace : pickle_.traces) trace = list_facts_[trace] == 0 ? trace : 0;
    for (Record& record : pickle_.records) {
      if (record.members != 0 && list_facts_[record.members] != 0) record.members = 0;
    }
    if (stack_.size() != 1 || stack_[0].type != Value::Type::record ||
        (pickle_.segments = pickle_.records[stack_[0].bits].members) == 0)
      refuse("it is not a dict with a list of segments");
    return std::move(pickle_);
  }

 private:
  using Type = Value::Type;
  // The memo has an entry for nearly every object, so its entries are packed.
  static constexpr unsigned type_shift = 29;
  static constexpr size_t most_objects = size_t{1} << type_shift;
  static constexpr size_t most_on_the_stack = size_t{1} << 22;

  const char* take(size_t size_bytes) {
    if (end_ - next_ < size_bytes) {
      std::memmove(buffer_.data(), &buffer_[next_], end_ - next_);
      end_ -= std::exchange(next_, 0);
      while (end_ < size_bytes) {
        const size_t got = read_more_(&buffer_[end_], buffer_.size() - end_);
        if (got == 0) throw Error("the pickle is cut short");
        end_ += got;
      }
    }
    return &buffer_[std::exchange(next_, next_ + size_bytes)];
  }

  void skip(uint64_t size_bytes) {
    for (uint64_t piece = 0; size_bytes > 0; size_bytes -= piece)
      take(piece = std::min<uint64_t>(size_bytes, 4096));
  }

  uint64_t number(size_t size_bytes) {
    uint64_t value = 0;
    std::memcpy(&value, take(size_bytes), std::min(size_bytes, sizeof value));
    return value;
  }

  void make_room() const {
    if (stack_.size() + marks_.size() > most_on_the_stack) refuse("it is too deep or too wide");
  }

  void push(Type type, uint64_t bits = 0) {
    make_room();
    if (type != Type::number && bits >= most_objects) refuse("it has too many objects");
    stack_.push_back({type, bits});
  }

  void push_text(uint64_t size_bytes) {
    const size_t kept_bytes = std::min<uint64_t>(size_bytes, ledger::limits::name_bytes);
    const std::string_view text(take(kept_bytes), kept_bytes);
    auto known = text_ids_.find(text);
    if (known == text_ids_.end()) {
      keys_.push_back(key_named(text));
      known = text_ids_.emplace(pickle_.texts.emplace_back(text), keys_.size() - 1).first;
    }
    push(Type::text, known->second);
    skip(size_bytes - kept_bytes);
  }

  // Where the top `count` values start.
  size_t top(size_t count) const {
    if (stack_.size() < count) refuse("it is damaged");
    return stack_.size() - count;
  }

  size_t pop_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) refuse("it is damaged");
    const size_t mark = marks_.back();
    marks_.pop_back();
    return mark;
  }

  uint32_t container_before(size_t first, Type type) const {
    if (first == 0 || stack_[first - 1].type != type) refuse("it is damaged");
    return static_cast<uint32_t>(stack_[first - 1].bits);
  }

  void append_from(size_t first) {
    const ListId id = container_before(first, Type::list);
    std::vector<uint32_t>& list = pickle_.lists[id];
    if (list_facts_[id] != 0 && list_facts_[id] != of_lists)
      refuse("a stack changes after its use");
    for (const Value& item : std::span(stack_).subspan(first)) {
      if (item.type != Type::record && item.type != Type::list) continue;
      // A list is of dicts or of lists, and its first member says which.
      if (list.empty()) list_facts_[id] = item.type == Type::list ? of_lists : 0;
      if ((list_facts_[id] == of_lists) == (item.type == Type::list))
        list.push_back(static_cast<uint32_t>(item.bits));
    }
    stack_.resize(first);
  }

  // Most of a large snapshot is the same few stacks over and over, so each is kept once.
  FramesId frames_of(ListId id) {
    uint32_t& known = list_facts_[id];
    if (known != 0) return known == of_lists ? 0 : known;
    std::vector<uint32_t> frames = std::exchange(pickle_.lists[id], {});
    uint64_t hash = 0;
    for (const RecordId frame : frames) hash = mix(hash, frame);
    FramesId& same = frames_ids_[hash];
    if (same == 0 || pickle_.frames[same] != frames) {
      same = static_cast<FramesId>(pickle_.frames.size());
      pickle_.frames.push_back(std::move(frames));
    }
    return known = same;
  }

  void set_field(RecordId id, Key key, const Value& value) {
    Record& record = pickle_.records[id];
    const auto as = [&](Type type) { return value.type == type ? value.bits : 0; };
    const auto list = static_cast<ListId>(as(Type::list));
    switch (key) {
      case Key::address: record.address = as(Type::number); break;
      case Key::size: record.size = as(Type::number); break;
      case Key::detail: record.detail = as(Type::number); break;
      case Key::word: record.word = static_cast<TextId>(as(Type::text)); break;
      case Key::file: record.extra = static_cast<TextId>(as(Type::text)); break;
      case Key::device: record.extra = static_cast<uint32_t>(as(Type::number)); break;
      case Key::frames: record.frames = list != 0 ? frames_of(list) : 0; break;
      case Key::members: record.members = list; break;
      case Key::free: pickle_.free_bytes.emplace_back(id, as(Type::number)); break;
      case Key::traces:
        if (list_facts_[list] == of_lists) pickle_.traces = pickle_.lists[list];
        break;
      default: break;
    }
  }

  void set_from(size_t first) {
    const RecordId id = container_before(first, Type::record);
    for (size_t at = first; at + 1 < stack_.size(); at += 2) {
      if (stack_[at].type == Type::text) set_field(id, keys_[stack_[at].bits], stack_[at + 1]);
    }
    stack_.resize(first);
  }

  void make_tuple(size_t first) {
    stack_.resize(first);
    push(Type::other);
  }

  void remember(uint64_t slot) {
    const Value value = stack_[top(1)];
    if (slot > memo_.size()) refuse("it is damaged");
    if (slot == memo_.size()) memo_.emplace_back();
    if (value.type != Type::number)
      memo_[slot] =
          static_cast<uint32_t>(value.type) << type_shift | static_cast<uint32_t>(value.bits);
  }

  void recall(uint64_t slot) {
    if (slot >= memo_.size()) refuse("it is damaged");
    push(static_cast<Type>(memo_[slot] >> type_shift), memo_[slot] % most_objects);
  }

  [[noreturn]] void refuse_object() const {
    const auto name = [&](size_t depth) {
      const Value value = stack_.size() >= depth ? stack_[stack_.size() - depth] : Value();
      return fit(printable(pickle_.texts[value.type == Type::text ? value.bits : 0]), 60);
    };
    refuse(fmt::format("it asks for the Python object {}.{}, and only plain data is read", name(2),
                       name(1)));
  }

  bool step(Opcode code) {
    switch (code) {
      case Opcode::stop: return false;
      case Opcode::protocol: take(1); break;
      case Opcode::frame: take(8); break;
      case Opcode::mark: make_room(), marks_.push_back(stack_.size()); break;
      case Opcode::none:
      case Opcode::is_true:
      case Opcode::is_false:
      case Opcode::empty_tuple: push(Type::other); break;
      case Opcode::real: take(8), push(Type::other); break;
      case Opcode::bytes: skip(number(4)), push(Type::other); break;
      case Opcode::short_bytes: skip(number(1)), push(Type::other); break;
      case Opcode::int1: push(Type::number, number(1)); break;
      case Opcode::int2: push(Type::number, number(2)); break;
      case Opcode::int4: push(Type::number, std::max(static_cast<int32_t>(number(4)), 0)); break;
      case Opcode::long1: push(Type::number, number(number(1))); break;
      case Opcode::short_text: push_text(number(1)); break;
      case Opcode::text: push_text(number(4)); break;
      case Opcode::tuple: make_tuple(pop_mark()); break;
      case Opcode::tuple1: make_tuple(top(1)); break;
      case Opcode::tuple2: make_tuple(top(2)); break;
      case Opcode::tuple3: make_tuple(top(3)); break;
      case Opcode::empty_list:
        push(Type::list, pickle_.lists.size()), pickle_.lists.emplace_back(),
            list_facts_.push_back(0);
        break;
      case Opcode::empty_dict:
        push(Type::record, pickle_.records.size()), pickle_.records.emplace_back();
        break;
      case Opcode::append: append_from(top(1)); break;
      case Opcode::appends: append_from(pop_mark()); break;
      case Opcode::set_item: set_from(top(2)); break;
      case Opcode::set_items: set_from(pop_mark()); break;
      case Opcode::memoize: remember(memo_.size()); break;
      case Opcode::put1: remember(number(1)); break;
      case Opcode::put4: remember(number(4)); break;
      case Opcode::get1: recall(number(1)); break;
      case Opcode::get4: recall(number(4)); break;
      case Opcode::stack_global: refuse_object();
      case Opcode::global: refuse("it asks for a Python object, and only plain data is read");
      default:
        refuse(fmt::format("it has the opcode {:#04x}, and only plain data is read",
                           static_cast<int>(code)));
    }
    return true;
  }

  static constexpr uint32_t of_lists = UINT32_MAX;

  const ReadMore& read_more_;
  std::string buffer_ = std::string(size_t{64} << 10, '\0');
  size_t next_ = 0;
  size_t end_ = 0;
  Pickle pickle_;
  std::vector<Value> stack_;
  std::vector<size_t> marks_;
  std::deque<uint32_t> memo_;
  std::unordered_map<std::string_view, TextId> text_ids_;
  std::vector<Key> keys_{Key::other};  // By TextId.
  // By ListId: `of_lists`, or the FramesId that it has become.
  std::deque<uint32_t> list_facts_{0};
  Map<uint64_t, FramesId> frames_ids_;
};

}  // namespace

Pickle read_pickle(const ReadMore& read_more) { return Unpickler(read_more).run(); }

Pickle read_pickle(std::string_view bytes) {
  return read_pickle([&](char* to, size_t size_bytes) {
    const size_t copied = bytes.copy(to, size_bytes);
    bytes.remove_prefix(copied);
    return copied;
  });
}

}  // namespace gpumemtrace::report::snapshot
