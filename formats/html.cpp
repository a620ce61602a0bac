// The page, with a report's fields as its data. Stacks are indices into one table of frames, and
// each origin gains the wording that the terminal uses.
#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/text.h"
#include "formats/samples.h"
#include "formats/writers.h"
#include "report/json/fields.h"
#include "report/query/describe.h"
#include "report/query/in_use.h"
#include "report/query/modules.h"
#include "report/query/user_code.h"
#include "report/symbols/names.h"

namespace gpumemtrace::formats {
namespace {

using nlohmann::json;

constexpr char page_text[] =
#include "page.inc"
    ;

class PageData {
 public:
  template <class T>
  std::string text(const char* type, const T& value) {
    json data = convert(value);
    if constexpr (std::is_same_v<T, report::Job>) data["ranks"] = convert(value.ranks);
    data["type"] = type;
    data["frames"] = std::move(frames_);
    return data.dump(-1, ' ', true);
  }

 private:
  template <class T>
  json convert(const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      return value;
    } else if constexpr (std::is_enum_v<T>) {
      return report::json_name(value);
    } else {
      json object = json::object();
      auto visit = [&](const char* name, const auto& member, report::Rule) {
        if constexpr (!is_stack<std::decay_t<decltype(member)>>) object[name] = convert(member);
      };
      fields(value, visit);
      if constexpr (std::is_base_of_v<report::Origin, T>) add_origin(value, object);
      if constexpr (requires { value.contents; }) add_module_tree(value.contents, object);
      return object;
    }
  }

  json convert(const std::string& value) { return legible(value); }

  template <class T>
  json convert(const std::optional<T>& value) {
    return value ? convert(*value) : json();
  }

  template <class T>
  json convert(const std::vector<T>& values) {
    json list = json::array();
    for (const T& value : values) list.push_back(convert(value));
    return list;
  }

  // Only `merge` has a use for these lists.
  json convert(const report::Sharing&) { return {}; }

  // The page shows only the regions that a report has in full.
  json convert(const std::vector<report::BriefRegion>&) { return json::array(); }

  template <class T>
  static constexpr bool is_stack =
      std::is_same_v<T, report::Stack> || std::is_same_v<T, report::Indexed<const report::Stack>>;

  void add_module_tree(const report::Contents& contents, json& object) {
    json& nodes = object["module_tree"] = json::array();
    for (const report::ModuleNode& node : module_tree(contents.modules)) {
      nodes.push_back({{"name", legible(node.name)},
                       {"type", legible(node.type)},
                       {"copies", node.copies},
                       {"bytes", node.bytes},
                       {"kinds", convert(node.kinds)},
                       {"children", node.children}});
    }
  }

  void add_origin(const report::Origin& origin, json& object) {
    object["memory"] = ledger::name_of(memory_of(origin, true));
    object["in_use"] = report::counts_in_use(origin);
    object["call"] = legible(describe_call(origin));
    object["place"] = legible(describe_place(origin));
    object["label"] = legible(label_of(origin));
    const bool has_python = report::has_python(origin.stack);
    object["stack"] = indices_of(origin.stack, has_python);
    object["callers"] = indices_of(origin.callers, has_python);
  }

  json indices_of(const report::Stack& stack, bool has_python) {
    json indices = json::array();
    for (const auto& frame : stack) {
      const auto [known, is_new] = known_frames_.at(has_python ? 1 : 0).try_emplace(frame.get());
      if (is_new) known->second = index_of(*frame, is_users(*frame, has_python));
      indices.push_back(known->second);
    }
    return indices;
  }

  // Frames that read the same are one, so that the flame graph joins them.
  size_t index_of(const report::Frame& frame, bool is_own) {
    const auto [known, is_new] =
        indices_.try_emplace(fmt::format("{}\n{}\n{}\n{}\n{}", name_of(frame), frame.file,
                                         frame.line, frame.module, is_own),
                             frames_.size());
    if (is_new) {
      const std::string name = name_of(frame);
      json& entry = frames_.emplace_back(json::object());
      entry["name"] = legible(report::short_name(name));
      entry["signature"] = legible(frame.signature.empty() ? name : frame.signature);
      entry["file"] = legible(frame.file);
      entry["line"] = frame.line;
      entry["module"] = legible(frame.module);
      entry["python"] = frame.python;
      entry["own"] = is_own;
    }
    return known->second;
  }

  json frames_ = json::array();
  std::unordered_map<std::string, size_t> indices_;
  std::array<std::unordered_map<const report::Frame*, size_t>, 2> known_frames_;
};

std::string page_with(const std::string& data) {
  constexpr std::string_view page = page_text;
  constexpr std::string_view opening = R"(<script type="application/json" id="data">)";
  const size_t slot = page.find(opening) + opening.size();
  std::string text(page.substr(0, slot));
  // With no "<" in it, nothing in a name can end the element or start a comment.
  for (const char letter : data) {
    if (letter == '<') {
      text += "\\u003c";
    } else {
      text += letter;
    }
  }
  return text += page.substr(slot);
}

}  // namespace

std::string to_html(const report::Document& document, const Options&) {
  if (const auto* job = std::get_if<report::Job>(&document)) {
    return page_with(PageData().text("job", *job));
  }
  return page_with(PageData().text("process", std::get<report::Report>(document)));
}

std::string diff_to_html(const report::Diff& diff, const Options&) {
  return page_with(PageData().text("diff", diff));
}

}  // namespace gpumemtrace::formats
