// The writers behind the table of formats, a file each. docs/formats.md says what they hold.
#pragma once

#include "formats/formats.h"

namespace gpumemtrace::formats {

std::string to_html(const report::Document& document, const Options& options);
std::string diff_to_html(const report::Diff& diff, const Options& options);
std::string to_perfetto(const report::Document& document, const Options& options);
std::string to_pprof(const report::Document& document, const Options& options);
std::string to_folded(const report::Document& document, const Options& options);
std::string to_prometheus(const report::Document& document, const Options& options);

}  // namespace gpumemtrace::formats
