// The verdict with which the summary of a dry run opens.
#include "report/query/dry_run.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/sizes.h"
#include "base/text.h"
#include "report/query/describe.h"
#include "report/query/user_code.h"
#include "report/summary/terminal_text.h"

namespace gpumemtrace::report {
namespace {

void add_guesses(TerminalText& out, const DryRun& run) {
  std::vector<std::string> lines;
  for (const Guess& guess : run.guesses) {
    const Origin origin{.stack = guess.stack};
    std::string line = fmt::format(
        "  {} {}", guess.steers ? "Depends on an uncomputed value:" : "Reads an uncomputed value:",
        describe_place(origin));
    if (const Frame* inner = first_model_frame(guess.stack);
        inner != nullptr && inner != first_user_frame(guess.stack))
      line += ", in " + describe(*inner);
    if (std::ranges::count(lines, line) == 0) lines.push_back(std::move(line));
  }
  const size_t shown = std::min(lines.size(), out.most(3));
  for (size_t at = 0; at < shown; ++at) out.paragraph(lines[at]);
  out.more(lines.size() - shown, "line");
}

}  // namespace

void add_dry_run_verdict(TerminalText& out, const Report& report) {
  if (!report.dry_run || !(traced_something(report) || ran_out_of_gpu_memory(report))) return;
  using Tone = TerminalText::Tone;
  const DryRun& run = *report.dry_run;
  const bool is_over = run.needed_bytes > run.total_bytes;
  const std::string need = describe_need(run.needed_bytes, run.total_bytes, is_over);
  const bool is_close = run.needed_bytes + run.margin_bytes > run.total_bytes;
  if (run.verdict == Verdict::fits) {
    out.paragraph(fmt::format("Dry run: it fits, with {} to spare. With its context, it needs {}.",
                              format_size(run.total_bytes - run.needed_bytes), need),
                  is_close ? Tone::caution : Tone::good);
  } else if (run.verdict == Verdict::does_not_fit) {
    out.paragraph(
        fmt::format("Dry run: it does not fit. It needs {}. `gpumemtrace fit` finds how much.",
                    need),
        Tone::bad);
  } else {
    out.paragraph(fmt::format("Dry run: unsure, since {}. As it ran here, it needed {}.",
                              why_unsure(report), need),
                  Tone::caution);
  }
  add_guesses(out, run);
  if (!is_over) {
    out.paragraph("  " + describe_margin(run.margin_bytes, run.estimated) +
                  (is_close ? " That is more than there is to spare." : "") +
                  (has_framework(report) ? pytorch_version_hint : ""));
  }
  out.gap();
}

}  // namespace gpumemtrace::report
