// Fills a tape from the events of nlohmann/json's streaming parser.
#include "report/json/tape.h"

#include <fmt/format.h>
#include <tsl/robin_map.h>

#include <bit>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/sizes.h"
#include "report/json/limits.h"

namespace gpumemtrace::report {

// The parser calls the public functions by these names.
class Tape::Builder {
 public:
  Builder(Tape& tape, size_t text_bytes) : tape_(tape), text_bytes_(text_bytes) { index_of(""); }

  bool null() { return add(Type::null, 0); }
  bool boolean(bool value) { return add(Type::boolean, value); }
  bool number_unsigned(uint64_t value) {
    return value <= UINT32_MAX ? add(Type::small, value) : add_wide(Type::natural, value);
  }
  bool number_integer(int64_t value) {
    const auto bits = static_cast<uint64_t>(value);
    return value >= 0 ? number_unsigned(bits) : add_wide(Type::negative, bits);
  }
  bool number_float(double value, const std::string&) {
    return add_wide(Type::real, std::bit_cast<uint64_t>(value));
  }
  bool string(const std::string& text) { return add(Type::text, index_of(text)); }
  static bool binary(const nlohmann::json::binary_t&) { return false; }
  bool key(const std::string& name) {
    // Objects of one sort have their members in one order, so the next name can mostly be foreseen.
    const uint32_t foreseen = next_key_[latest_key_];
    key_ = tape_.texts_[foreseen] == name ? foreseen : index_of(name);
    next_key_[std::exchange(latest_key_, key_)] = key_;
    return true;
  }
  bool start_array(size_t) { return open(Type::list); }
  bool start_object(size_t) { return open(Type::object); }
  bool end_array() { return close(); }
  bool end_object() {
    unname_repeated_members();
    return close();
  }

  [[noreturn]] bool parse_error(size_t at, const std::string&, const std::exception& error) const {
    if (at > text_bytes_) throw Error("not valid JSON: the file is truncated");
    const std::string_view what = error.what();
    throw Error(fmt::format("not valid JSON: {:.200}", what.substr(what.find("] ") + 2)));
  }

 private:
  uint32_t index_of(std::string_view text) {
    if (const auto known = indices_.find(text); known != indices_.end()) return known->second;
    const auto index = static_cast<uint32_t>(tape_.texts_.size());
    indices_[tape_.texts_.emplace_back(text)] = index;
    latest_member_.push_back(0);
    next_key_.push_back(0);
    return index;
  }

  [[noreturn, gnu::noinline]] static void refuse_as_too_large() {
    throw Error(fmt::format("it is over the limit of {} values or {} objects", most_json_values,
                            most_json_objects));
  }

  bool add(Type type, uint64_t value) {
    if (tape_.entries_.size() == most_json_values) refuse_as_too_large();
    tape_.entries_.push_back(Entry{std::exchange(key_, 0), type, static_cast<uint32_t>(value)});
    return true;
  }
  bool add_wide(Type type, uint64_t bits) {
    tape_.wide_.push_back(bits);
    return add(type, tape_.wide_.size() - 1);
  }
  bool open(Type type) {
    if (open_.size() == most_json_depth)
      throw Error(fmt::format("it is nested more than {} levels deep", most_json_depth));
    if (type == Type::object && ++objects_ > most_json_objects) refuse_as_too_large();
    open_.push_back(tape_.entries_.size());
    return add(type, 0);
  }
  bool close() {
    tape_.entries_[open_.back()].value = tape_.entries_.size() - open_.back() - 1;
    open_.pop_back();
    return true;
  }

  // Of members with one name, the last counts, as in most readers of JSON.
  void unname_repeated_members() {
    std::vector<Entry>& entries = tape_.entries_;
    const size_t object = open_.back();
    for (size_t at = object + 1; at < entries.size();) {
      const Entry& member = entries[at];
      if (const size_t earlier = std::exchange(latest_member_[member.key], at); earlier != 0)
        entries[earlier].key = 0;
      names_.push_back(member.key);
      at += 1 + (member.type >= Type::list ? member.value : 0);
    }
    for (const uint32_t name : names_) latest_member_[name] = 0;
    names_.clear();
  }

  Tape& tape_;
  size_t text_bytes_;
  size_t objects_ = 0;
  uint32_t key_ = 0;
  uint32_t latest_key_ = 0;
  std::vector<uint32_t> next_key_;  // By name, the name that last came after it.
  std::vector<size_t> open_;
  tsl::robin_map<std::string_view, uint32_t> indices_;
  std::vector<uint32_t> latest_member_;  // By name, while one object is being closed.
  std::vector<uint32_t> names_;
};

Tape::Tape(std::string_view text) {
  if (text.substr(0, 4).find('\0') != text.npos)
    throw Error("this is not UTF-8 text; if it is UTF-16, save it as UTF-8");
  if (text.size() > most_json_bytes)
    throw Error("it is over the limit of " + format_size(most_json_bytes));
  // A value takes two bytes of text or more. Pages that are never written take no memory.
  entries_.reserve(std::min(text.size() / 2 + 1, most_json_values));
  Builder builder(*this, text.size());
  nlohmann::json::sax_parse(text, &builder);
}

std::optional<bool> Tape::Value::boolean() const {
  return is(Type::boolean) ? std::optional(entry_->value != 0) : std::nullopt;
}

std::optional<uint64_t> Tape::Value::natural() const {
  if (is(Type::small)) return entry_->value;
  return is(Type::natural) ? std::optional(tape_->wide_[entry_->value]) : std::nullopt;
}

std::optional<int64_t> Tape::Value::negative() const {
  if (!is(Type::negative)) return {};
  return static_cast<int64_t>(tape_->wide_[entry_->value]);
}

std::optional<double> Tape::Value::number() const {
  if (const auto value = natural()) return static_cast<double>(*value);
  if (const auto value = negative()) return static_cast<double>(*value);
  if (!is(Type::real)) return {};
  return std::bit_cast<double>(tape_->wide_[entry_->value]);
}

const std::string* Tape::Value::text() const {
  return is(Type::text) ? &tape_->texts_[entry_->value] : nullptr;
}

}  // namespace gpumemtrace::report
