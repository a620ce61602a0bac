// Reads a JSON report, checking the type of every field that it knows.
#include <fmt/format.h>

#include <limits>
#include <unordered_map>

#include <bitset>
#include "base/secrets.h"
#include "report/json/fields.h"
#include "report/json/json.h"
#include "report/json/tape.h"
#include "report/json/upgrade.h"
#include "report/query/in_use.h"
#include "report/query/naming.h"

namespace gpumemtrace::report {
namespace {

using Json = Tape::Value;

// An object whose members are being read. They are mostly asked for in the order that they have.
class Members {
 public:
  explicit Members(Json object) : object_(object), next_(object.begin()) {
    for (const Json member : object) may_have_[digest_of(member.key())] = true;
  }

  std::optional<Json> find(std::string_view name) {
    if (!may_have_[digest_of(name)]) return {};
    const Tape::Iterator start = next_;
    for (auto [at, end] : {std::pair(start, object_.end()), std::pair(object_.begin(), start)}) {
      for (; at != end; ++at) {
        if ((*at).key() != name) continue;
        ++(next_ = at);
        return *at;
      }
    }
    return {};
  }

 private:
  // Many optional fields are absent, and this mostly saves the search for them.
  static uint8_t digest_of(std::string_view name) {
    return name.empty() ? 0
                        : static_cast<uint8_t>(name.size() * 37 + name.front() * 11 + name.back());
  }

  Json object_;
  Tape::Iterator next_;
  std::bitset<256> may_have_;
};

class Reader {
 public:
  Document document(const Json& root) {
    Members members(root);
    if (!root.is(Tape::Type::object) || !members.find("schema_version")) {
      throw Error("not a gpumemtrace report: it has no schema_version");
    }
    object_ = &members;
    int64_t version = 0;
    (*this)("schema_version", version, Rule::required);
    if (version != schema_version) {
      throw Error(fmt::format("schema version {} is not supported: this gpumemtrace reads {}{}",
                              version, schema_version,
                              version > schema_version ? ". Upgrade gpumemtrace" : ""));
    }
    Stack frames;
    (*this)("frames", frames, Rule::always);
    frames_ = std::move(frames);
    (*this)("region_names", region_names_, Rule::always);
    if (!members.find("ranks") || members.find("process")) {
      Report report;
      fields(report, *this);
      return report;
    }
    Job job;
    fields(job, *this);
    (*this)("ranks", job.ranks, Rule::required);
    expect(!job.ranks.empty(), "a merged report: it has no ranks");
    return job;
  }

  void operator()(const char* name, auto& member, Rule rule) {
    const auto found = object_->find(name);
    path_.push_back(name);
    if (found) {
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

  template <class Enum>
  requires std::is_enum_v<Enum>
  void read(const Json& json, Enum& value) {
    const auto names = names_of(value);
    const auto found = std::ranges::find_if(
        names, [&](const char* name) { return json.text() != nullptr && *json.text() == name; });
    if (found == names.end())
      expect(false, fmt::format("one of {}", fmt::join(names, ", ")).c_str());
    value = static_cast<Enum>(found - names.begin());
  }

  // A later release may have more kinds.
  void read(const Json& json, Kind& kind) {
    expect(json.text() != nullptr, "a string");
    const auto* found =
        std::ranges::find(ledger::kind_traits, *json.text(), &ledger::KindTraits::name);
    kind = found == ledger::kind_traits.end() ? Kind::unknown : found->kind;
  }

  void read(const Json& json, Use& use) {
    expect(json.text() != nullptr, "a string");
    const auto* found = std::ranges::find(ledger::use_names, *json.text());
    use = found == ledger::use_names.end() ? Use::other
                                           : static_cast<Use>(found - ledger::use_names.begin());
  }

  void read(const Json& json, std::shared_ptr<const RegionName>& shared) {
    RegionName name;
    read(json, name);
    shared = std::make_shared<const RegionName>(std::move(name));
  }

  void read(const Json& json, BriefRegion& region) {
    std::vector<Json> parts;
    for (const Json part : json) parts.push_back(part);
    const uint64_t name = parts.size() >= 3 ? parts[0].natural().value_or(UINT64_MAX) : UINT64_MAX;
    expect(json.is(Tape::Type::list) && name < region_names_.size(),
           "a list of an index into region_names, an ordinal and a byte count");
    region.name = region_names_[name];
    read(parts[1], region.ordinal);
    read(parts[2], region.peak_in_use_bytes);
    if (parts.size() > 3) read(parts[3], region.peak_bounds.emplace());
  }

  void read(const Json& json, bool& value) {
    expect(json.boolean().has_value(), "true or false");
    value = json.boolean() == true;
  }

  template <std::integral T>
  void read(const Json& json, T& value) {
    const auto take = [&](const auto& whole) {
      if (whole) value = static_cast<T>(*whole);
      return whole && std::in_range<T>(*whole);
    };
    expect(take(json.natural()) || take(json.negative()),
           std::is_signed_v<T> ? "a whole number" : "a whole number, 0 or more");
  }

  void read(const Json& json, double& value) {
    expect(json.number().has_value(), "a number");
    value = json.number().value_or(0);
  }

  void read(const Json& json, std::string& value) {
    expect(json.text() != nullptr, "a string");
    value = masked_name(*json.text());
  }

  // An earlier release wrote the secrets of a command. Its words are masked together.
  void read_command(const Json& json, std::vector<std::string>& command) {
    expect(json.is(Tape::Type::list), "a list");
    for (const Json word : json) {
      expect(word.text() != nullptr, "a string");
      command.push_back(*word.text());
    }
    command = masked_command(std::move(command));
  }

  void read(const Json& json, std::vector<std::string>& texts) {
    if (path_.back() == std::string_view("command")) return read_command(json, texts);
    read<std::string>(json, texts);
  }

  template <class T>
  void read(const Json& json, std::optional<T>& value) {
    if (!json.is(Tape::Type::null)) read(json, value.emplace());
  }

  template <class T>
  void read(const Json& json, std::vector<T>& values) {
    expect(json.is(Tape::Type::list), "a list");
    size_t count = 0;
    for (auto at = json.begin(); at != json.end(); ++at) ++count;
    values.reserve(count);
    for (const Json element : json) read(element, values.emplace_back());
  }

  void read(const Json& json, std::shared_ptr<const Frame>& shared) {
    if (const auto index = json.natural()) {
      expect(*index < frames_.size(), "a list of indices into frames");
      shared = frames_[*index];
      return;
    }
    expect(json.is(Tape::Type::object), "an object");
    // Most stacks repeat most of their frames.
    auto& known = frames_by_contents_[json.contents()];
    if (known == nullptr) {
      Frame frame;
      read(json, frame);
      known = std::make_shared<const Frame>(std::move(frame));
    }
    shared = known;
  }

  void read(const Json& json, Indexed<Stack>& indexed) { read(json, indexed.stack); }

  template <class T>
  requires std::is_class_v<T>
  void read(const Json& json, T& value) {
    expect(json.is(Tape::Type::object), "an object");
    Members members(json);
    Members* outer = std::exchange(object_, &members);
    fields(value, *this);
    object_ = outer;
  }

  Members* object_ = nullptr;
  std::vector<const char*> path_;
  Stack frames_;
  std::unordered_map<std::string_view, std::shared_ptr<const Frame>> frames_by_contents_;
  std::vector<std::shared_ptr<const RegionName>> region_names_;
};

// Works out what the JSON does not have, or what an earlier release did not write.
void complete_document(Document& document, const Wrappers& wrappers) {
  if (Report* report = std::get_if<Report>(&document)) {
    infer_in_use(*report);
    infer_doubts(*report);
    return name_sites(*report, wrappers);
  }
  Job& job = std::get<Job>(document);
  infer_in_use(job);
  for (Report& rank : job.ranks) infer_doubts(rank);
  // The gate goes by the ranks, so what is shown must too.
  summarize(job);
  name_sites(job, wrappers);
}

}  // namespace

Document from_json(std::string_view text, const Wrappers& more_wrappers) {
  Document document = Reader().document(Tape(text).root());
  complete_document(document, more_wrappers);
  return document;
}

Document consume_json(std::string text, const Wrappers& more_wrappers) {
  Document document = [&] {
    const Tape tape(text);
    std::string().swap(text);
    return Reader().document(tape.root());
  }();
  complete_document(document, more_wrappers);
  return document;
}

std::optional<Process> process_from_start(std::string_view start) {
  // The process has no object inside it, so it ends at the first brace outside a string.
  size_t at = start.find("\"process\"");
  for (bool in_string = false; at < start.size() && (in_string || start[at] != '}'); ++at) {
    if (start[at] == '"') in_string = !in_string;
    if (start[at] == '\\') ++at;
  }
  if (at >= start.size()) return {};
  try {
    Document document =
        from_json(std::string(start.substr(0, at + 1)) +
                  R"(,"complete":true,"totals":{"leaked_bytes":0},"devices":[],"leaks":[]})");
    return std::move(std::get<Report>(document).process);
  } catch (const std::runtime_error&) {
    return {};
  }
}

}  // namespace gpumemtrace::report
