// Writes JSON straight to text. A document tree of every frame of every stack would take seconds
// to build, so each distinct frame is encoded once and then copied.
#pragma once

#include <fmt/format.h>

#include <unordered_map>

#include "report/json/fields.h"
#include "report/json/json.h"

namespace gpumemtrace::report {

class Writer {
 public:
  // Gives nothing if the text would be longer than `most_bytes`.
  template <class T>
  std::optional<std::string> document(const T& value, size_t most_bytes) {
    most_bytes_ = most_bytes;
    out_ = fmt::format("{{\n  \"schema_version\": {}", schema_version);
    fields(value, *this);
    if constexpr (std::is_same_v<T, Job>) {
      indexes_stacks_ = true;
      (*this)("ranks", value.ranks, Rule::always);
      indexes_stacks_ = false;
    }
    if (!std::is_same_v<T, Diff>) (*this)("frames", std::vector(indexed_frames_), Rule::always);
    if (!names_.empty()) (*this)("region_names", names_, Rule::always);
    if (out_.size() > most_bytes_) return {};
    return std::move(out_) + "\n}\n";
  }

  // The length of one value's text, apart from what it adds to the tables of frames and names.
  size_t size_of(const auto& value, bool is_in_a_rank) {
    out_.clear();
    indexes_stacks_ = is_in_a_rank;
    write(value);
    return out_.size() + 6;
  }

  template <class T>
  void operator()(std::string_view name, const T& value, Rule rule) {
    if (rule == Rule::if_set && is_blank(value)) return;
    if (out_.back() != '{') out_ += depth_ == 0 ? ",\n  " : ", ";
    ((out_ += '"') += name) += "\": ";
    ++depth_;
    write(value);
    --depth_;
  }

 private:
  struct KnownFrame {
    std::string text;
    std::optional<size_t> index;
  };

  template <class T>
  static bool is_blank(const T& value) {
    if constexpr (requires { value.empty(); }) return value.empty();
    if constexpr (std::is_enum_v<T>) return value == T();
    if constexpr (std::is_constructible_v<bool, T>) return !static_cast<bool>(value);
    return false;
  }

  void write(bool value) { out_ += value ? "true" : "false"; }
  void write(std::integral auto value) { out_ += fmt::format_int(value).c_str(); }
  void write(double value) { fmt::format_to(std::back_inserter(out_), "{:.6f}", value); }
  void write(const std::string& value) { out_ += json_string(value); }

  template <class T>
  void write(const std::optional<T>& value) {
    if (value) return write(*value);
    out_ += "null";
  }

  // The entries of a top-level list get a line each, so that grep and diff work on a report.
  template <class T>
  void write(const std::vector<T>& values) {
    const bool on_lines = depth_ == 1 && !values.empty();
    out_ += '[';
    for (const T& value : values) {
      if (out_.size() > most_bytes_) break;
      if (&value != values.data()) out_ += ',';
      if (on_lines) out_ += "\n    ";
      write(value);
    }
    out_ += on_lines ? "\n  ]" : "]";
  }

  void write(const std::shared_ptr<const Frame>& frame) {
    if (indexes_stacks_) return write(index_of(frame));
    std::string& text = frames_[frame.get()].text;
    if (!text.empty()) {
      out_ += text;
      return;
    }
    const size_t start = out_.size();
    write(*frame);
    text = out_.substr(start);
  }

  size_t index_of(const std::shared_ptr<const Frame>& frame) {
    std::optional<size_t>& index = frames_[frame.get()].index;
    if (!index) {
      index = indexed_frames_.size();
      indexed_frames_.push_back(frame);
    }
    return *index;
  }

  template <class Enum>
  requires std::is_enum_v<Enum>
  void write(Enum value) { ((out_ += '"') += json_name(value)) += '"'; }

  void write(const BriefRegion& region) {
    const auto [known, is_new] = name_indices_.try_emplace(region.name.get(), names_.size());
    if (is_new) names_.push_back(*region.name);
    fmt::format_to(std::back_inserter(out_), "[{},{},{}", known->second, region.ordinal,
                   region.peak_in_use_bytes);
    if (region.peak_bounds) out_ += ',', write(*region.peak_bounds);
    out_ += ']';
  }

  void write(const Indexed<const Stack>& indexed) {
    std::vector<size_t> indices;
    for (const auto& frame : indexed.stack) indices.push_back(index_of(frame));
    write(indices);
  }

  template <class T>
  requires std::is_class_v<T>
  void write(const T& value) {
    out_ += '{';
    fields(value, *this);
    out_ += '}';
  }

  std::string out_;
  size_t most_bytes_ = SIZE_MAX;
  int depth_ = 0;
  bool indexes_stacks_ = false;
  std::unordered_map<const Frame*, KnownFrame> frames_;
  Stack indexed_frames_;
  std::unordered_map<const RegionName*, size_t> name_indices_;
  std::vector<RegionName> names_;
};

}  // namespace gpumemtrace::report
