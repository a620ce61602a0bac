// Lists the formats.
#include "formats/formats.h"

#include <array>

#include "formats/sections.h"
#include "formats/writers.h"
#include "report/json/json.h"

namespace gpumemtrace::formats {
namespace {

using report::Diff;
using report::Document;

std::string table(const Document& document, const Options& options) {
  if (const auto* job = std::get_if<report::Job>(&document)) {
    return to_table(sections_of(*job), options.table);
  }
  return to_table(std::get<report::Report>(document), options.table);
}

std::string diff_table(const Diff& diff, const Options& options) {
  return to_table(sections_of(diff), options.table);
}

std::string as_json(const Document& document, const Options&) {
  return std::visit([](const auto& it) { return to_json(it); }, document);
}

std::string diff_json(const Diff& diff, const Options&) { return to_json(diff); }

std::string markdown(const Document& document, const Options&) {
  return to_markdown(sections_of(as_job(document)));
}

std::string diff_markdown(const Diff& diff, const Options&) {
  return to_markdown(sections_of(diff));
}

constexpr auto formats = std::to_array<Format>({
    {"table", ".txt", table, diff_table},
    {"json", ".json", as_json, diff_json},
    {"markdown", ".md", markdown, diff_markdown},
    {"html", ".html", to_html, diff_to_html},
    {.name = "perfetto", .suffix = ".pftrace", .write = to_perfetto, .is_binary = true},
    {.name = "pprof", .suffix = ".pb.gz", .write = to_pprof, .is_binary = true, .is_profile = true},
    {.name = "folded", .suffix = ".folded", .write = to_folded, .is_profile = true},
    {.name = "prometheus", .suffix = ".prom", .write = to_prometheus, .is_live_feed = true},
});

}  // namespace

std::span<const Format> all_formats() { return formats; }

}  // namespace gpumemtrace::formats
