// The summary's failed calls. One that the program did not recover from leads it.
#include <fmt/format.h>

#include "base/sizes.h"
#include "base/text.h"
#include "report/query/describe.h"
#include "report/summary/terminal_text.h"

namespace gpumemtrace::report {
namespace {

const Failure* fatal_failure(const Report& report) {
  if (report.failures.empty()) return nullptr;
  const Failure& first = report.failures.front();
  return first.out_of_memory && !first.recovered ? &first : nullptr;
}

std::string describe_memory(const Failure& failure) {
  std::string text = fmt::format("  This process held {}.", format_size(failure.live_bytes));
  if (failure.free_bytes && failure.total_bytes) {
    text += fmt::format(" The device had {} free of {}.", format_size(*failure.free_bytes),
                        format_size(*failure.total_bytes));
  }
  if (failure.framework_reserved_bytes) {
    const auto used_bytes = failure.framework_allocated_bytes;
    text += fmt::format(" The framework's cache held {}{}.",
                        format_size(*failure.framework_reserved_bytes),
                        used_bytes ? ", of which tensors used " + format_size(*used_bytes) : "");
  }
  for (const Pool& pool : failure.pools) {
    text += fmt::format(" The {} pool had {} reserved and {} in use.",
                        ledger::pool_type_names.at(index(pool.type)),
                        format_size(pool.reserved_bytes), format_size(pool.used_bytes));
  }
  return text;
}

}  // namespace

void add_fatal_failure(TerminalText& out, const Report& report) {
  const Failure* failure = fatal_failure(report);
  if (failure == nullptr) return;
  out.line("Out of memory, and no such allocation succeeded afterwards:", TerminalText::Tone::bad);
  out.site(failure->bytes ? format_size(failure->bytes) : std::string(name_of(failure->kind)),
           "asked for by " + describe_call(*failure), *failure);
  out.paragraph(describe_memory(*failure));
  if (!failure->holders.empty()) {
    out.heading("Held at that moment");
    out.holdings(failure->holders, 4);
  }
  out.gap();
}

void add_other_failures(TerminalText& out, const Report& report) {
  const size_t first = fatal_failure(report) ? 1 : 0;
  if (report.failures.size() == first) return;
  out.heading("Failed calls");
  const size_t end = std::min(report.failures.size(), first + out.most(3));
  for (size_t at = first; at < end; ++at) {
    const Failure& failure = report.failures[at];
    out.site(
        count_of(failure.count, "time"),
        fmt::format("{}{}: {}{}", failure.bytes ? format_size(failure.bytes) + ", " : "",
                    describe_call(failure), failure.error, failure.recovered ? ", recovered" : ""),
        failure);
    if (failure.block) out.paragraph("  " + describe_double_free(failure) + '.');
  }
  out.more(report.failures.size() - end, "failure");
}

}  // namespace gpumemtrace::report
