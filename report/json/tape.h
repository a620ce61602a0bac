// A parsed JSON text as a tape: one list of small entries, each value before the values inside it.
// It takes an eighth of the memory of a tree, and no allocation per value.
#pragma once

#include <cstdint>
#include <deque>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpumemtrace::report {

class Tape {
 public:
  enum class Type : uint8_t { null, boolean, small, natural, negative, real, text, list, object };

  struct Entry {
    uint32_t key : 28;  // For a member of an object, its name's index among the texts.
    Type type : 4;
    // A small number, an index among the texts or the wide numbers, or how many entries lie inside.
    uint32_t value;
  };

  class Value;
  class Iterator;

  // Throws Error if the text is not JSON, or is past the limits of limits.h.
  explicit Tape(std::string_view text);
  Value root() const;

 private:
  class Builder;

  std::vector<Entry> entries_;
  std::deque<std::string> texts_;  // Each is kept once.
  std::vector<uint64_t> wide_;
};

class Tape::Value {
 public:
  Value(const Tape& tape, const Entry* entry) : tape_(&tape), entry_(entry) {}

  bool is(Type type) const { return entry_->type == type; }
  std::string_view key() const { return tape_->texts_[entry_->key]; }

  // Each of these is empty for a value of another type.
  std::optional<bool> boolean() const;
  std::optional<uint64_t> natural() const;
  std::optional<int64_t> negative() const;
  std::optional<double> number() const;
  const std::string* text() const;

  // The elements of a list, or the members of an object.
  Iterator begin() const;
  Iterator end() const;

  // Two lists or objects of one tape have the same contents if these bytes are equal.
  std::string_view contents() const {
    return {reinterpret_cast<const char*>(entry_ + 1), inside() * sizeof(Entry)};
  }

 private:
  friend class Iterator;
  size_t inside() const { return entry_->type >= Type::list ? entry_->value : 0; }

  const Tape* tape_;
  const Entry* entry_;
};

class Tape::Iterator {
 public:
  using value_type = Value;
  using difference_type = ptrdiff_t;

  explicit Iterator(Value at) : at_(at) {}
  Value operator*() const { return at_; }
  Iterator& operator++() {
    at_.entry_ += 1 + at_.inside();
    return *this;
  }
  bool operator==(const Iterator& other) const { return at_.entry_ == other.at_.entry_; }

 private:
  Value at_;
};

inline Tape::Value Tape::root() const { return {*this, entries_.data()}; }
inline Tape::Iterator Tape::Value::begin() const { return Iterator({*tape_, entry_ + 1}); }
inline Tape::Iterator Tape::Value::end() const { return Iterator({*tape_, entry_ + 1 + inside()}); }

}  // namespace gpumemtrace::report
