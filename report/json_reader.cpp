// Reads a JSON report, checking the type of every field that it knows.
#include <fmt/format.h>

#include <limits>
#include <nlohmann/json.hpp>

#include "report/json.h"
#include "report/json_fields.h"

namespace gpumemtrace::report {
namespace {

using Json = nlohmann::json;

class Reader {
 public:
  Report document(const Json& root) {
    if (!root.is_object() || !root.contains("schema_version")) {
      throw Error("not a gpumemtrace report: it has no schema_version");
    }
    object_ = &root;
    int64_t version = 0;
    (*this)("schema_version", version, Rule::required);
    if (version != schema_version) {
      throw Error(fmt::format("schema version {} is not supported: this gpumemtrace reads {}{}",
                              version, schema_version,
                              version > schema_version ? ". Upgrade gpumemtrace" : ""));
    }
    (*this)("frames", frames_, Rule::always);
    Report report;
    fields(report, *this);
    expect(report.process.ended == "exit" || report.process.ended == "running" ||
               report.process.ended == "killed",
           "a report whose process.ended is exit, running or killed");
    return report;
  }

  void operator()(const char* name, auto& member, Rule rule) {
    const auto found = object_->find(name);
    path_.push_back(name);
    if (found != object_->end()) {
      read(*found, member);
    } else if (rule == Rule::required) {
      throw Error(fmt::format("field {} is missing", fmt::join(path_, ".")));
    }
    path_.pop_back();
  }

 private:
  void expect(bool holds, const char* what) const {
    if (holds) return;
    if (path_.empty()) throw Error(fmt::format("this is not {}", what));
    throw Error(fmt::format("field {} must be {}", fmt::join(path_, "."), what));
  }

  void read(const Json& json, bool& value) {
    expect(json.is_boolean(), "true or false");
    value = json.get<bool>();
  }

  template <std::integral T>
  void read(const Json& json, T& value) {
    const bool fits = json.is_number_unsigned()
                          ? std::in_range<T>(json.get<uint64_t>())
                          : json.is_number_integer() && std::in_range<T>(json.get<int64_t>());
    expect(fits, std::is_signed_v<T> ? "a whole number" : "a whole number, 0 or more");
    value = json.get<T>();
  }

  void read(const Json& json, double& value) {
    expect(json.is_number(), "a number");
    value = json.get<double>();
  }

  void read(const Json& json, std::string& value) {
    expect(json.is_string(), "a string");
    value = json.get<std::string>();
  }

  template <class T>
  void read(const Json& json, std::optional<T>& value) {
    if (!json.is_null()) read(json, value.emplace());
  }

  template <class T>
  void read(const Json& json, std::vector<T>& values) {
    expect(json.is_array(), "a list");
    values.reserve(json.size());
    for (const Json& element : json) read(element, values.emplace_back());
  }

  void read(const Json& json, std::shared_ptr<const Frame>& shared) {
    Frame frame;
    read(json, frame);
    shared = std::make_shared<const Frame>(std::move(frame));
  }

  void read(const Json& json, Indexed<Stack>& indexed) {
    std::vector<uint64_t> indices;
    read(json, indices);
    for (const uint64_t index : indices) {
      expect(index < frames_.size(), "a list of indices into frames");
      indexed.stack.push_back(frames_[index]);
    }
  }

  template <class T>
  requires std::is_class_v<T>
  void read(const Json& json, T& value) {
    expect(json.is_object(), "an object");
    const Json* outer = std::exchange(object_, &json);
    fields(value, *this);
    object_ = outer;
  }

  const Json* object_ = nullptr;
  std::vector<const char*> path_;
  Stack frames_;
};

}  // namespace

Report from_json(std::string_view text) {
  Json root;
  try {
    root = Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    throw Error(fmt::format("not valid JSON: {:.200}", what.substr(what.find("] ") + 2)));
  }
  return Reader().document(root);
}

}  // namespace gpumemtrace::report
