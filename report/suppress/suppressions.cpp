// Reads, matches and suggests rules. `leak:` follows LeakSanitizer's syntax.
#include "report/suppress/suppressions.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/files.h"
#include "base/libraries.h"
#include "base/sizes.h"
#include "base/text.h"
#include "report/query/describe.h"
#include "report/query/patterns.h"
#include "report/query/user_code.h"

namespace gpumemtrace::report {
namespace {

constexpr size_t most_file_bytes = size_t{1} << 20;
constexpr std::string_view leak_prefix = "leak:";
constexpr std::string_view region_prefix = "region:";

std::string parse_rule(std::string_view line) {
  const size_t colon = std::min(line.find(':'), line.size());
  const std::string prefix = lower_case(trim(line.substr(0, colon))) + ':';
  if (colon == line.size() || (prefix != leak_prefix && prefix != region_prefix)) {
    throw Error("this line starts with neither 'leak:' nor 'region:'");
  }
  const std::string_view pattern = trim(line.substr(colon + 1));
  if (pattern.find_first_not_of("^$") == pattern.npos) throw Error("the pattern is empty");
  return prefix + std::string(pattern);
}

bool matches_leak(const FramePattern& pattern, const Origin& leak) {
  if (is_block(leak.kind) && !leak.name.empty() && pattern.matches(leak.name)) return true;
  return pattern.matches(leak.api) || std::ranges::any_of(leak.stack, [&](const auto& frame) {
           return pattern.matches(*frame);
         });
}

// A rule is one line of a file, so whatever cannot be printed becomes a wildcard.
std::string as_pattern(std::string text) {
  if (printable(text) == text && trim(text) == text) return text;
  std::ranges::replace_if(
      text, [](char letter) { return letter <= ' ' || letter > '~'; }, '*');
  return text;
}

// For each function and each place, how many of the process's sites and leaks pass through it.
using Reach = std::unordered_map<std::string, size_t>;

Reach reach_in(const Report& report) {
  std::unordered_map<const Frame*, size_t> uses;
  const auto count = [&](const auto& origins) {
    for (const Origin& origin : origins) {
      for (const auto& frame : origin.stack) ++uses[frame.get()];
    }
  };
  count(report.sites), count(report.leaks);
  Reach reach;
  for (const auto& [frame, times] : uses) {
    reach[frame->function] += times;
    reach[place_of(*frame)] += times;
  }
  return reach;
}

// A rule matches anywhere in a stack, so one that named a shared helper or main() would hide later
// leaks too. The name to take is the one that covers least, and a function outlives a line number.
std::string narrowest_name(const Stack& stack, Reach& reach) {
  const Frame* first = first_user_frame(stack);
  std::string name;
  std::pair<size_t, int> least{SIZE_MAX, 0};
  const auto consider = [&](const std::string& candidate, int drawback) {
    const std::pair cost(reach[candidate], drawback);
    if (cost < least) least = cost, name = candidate;
  };
  for (auto at = std::ranges::find(stack, first, [](auto& it) { return it.get(); });
       at != stack.end(); ++at) {
    const Frame& frame = **at;
    if (!name.empty() && is_plumbing(frame.module)) break;
    const bool is_root = frame.function == "main" || frame.function == "<module>";
    const int as_helper = lower_case(frame.function).find("alloc") != std::string::npos ? 2 : 0;
    if (!is_root && !frame.function.empty()) consider(frame.function, as_helper);
    if (!frame.file.empty() || name.empty()) consider(place_of(frame), as_helper + 1);
    if (is_root) break;
  }
  return name;
}

std::string rule_for(const Origin& leak, Reach& reach) {
  // The stack is that of whoever asked first, so a rule for it would accept another's leak.
  if (leak.opaque) return "";
  if (leak.stack.empty() && !leak.region.empty()) {
    return std::string(region_prefix) + as_pattern(region_label(leak.domain, leak.region));
  }
  const std::string name = leak.stack.empty() ? leak.api : narrowest_name(leak.stack, reach);
  // With nothing to name, the only rule that fits would hide every other leak too.
  return name.empty() ? "" : fmt::format("{}^{}$", leak_prefix, as_pattern(name));
}

}  // namespace

std::vector<std::string> parse_suppressions(std::string_view content, const std::string& path) {
  if (content.find('\0') != content.npos) {
    throw Error(path + ": this is not UTF-8 text; if it is UTF-16, save it as UTF-8");
  }
  std::vector<std::string> rules;
  std::string_view rest = content;
  for (size_t number = 1; !rest.empty(); ++number) {
    const size_t end = std::min(rest.find_first_of("\r\n"), rest.size());
    const std::string_view line = trim(without_byte_order_mark(rest.substr(0, end)));
    rest.remove_prefix(std::min(rest.size(), end + (rest.substr(end, 2) == "\r\n" ? 2 : 1)));
    if (line.empty() || line.starts_with('#')) continue;
    try {
      rules.push_back(parse_rule(line));
    } catch (const Error& error) {
      throw Error(fmt::format("{}:{}: {}: {}", path, number, error.what(),
                              fit(printable(line), terminal_columns)));
    }
  }
  return rules;
}

std::vector<std::string> read_suppressions(const std::string& path) {
  return parse_suppressions(read_file(path, most_file_bytes), path);
}

std::string_view matching_rule(const Origin& leak, const Suppressions& suppressions,
                               const NcclCallers& nccl_callers) {
  for (const std::string_view rule : suppressions.rules) {
    const std::string_view pattern = rule.substr(rule.find(':') + 1);
    if (rule.starts_with(leak_prefix) ? matches_leak(FramePattern(pattern), leak)
                                      : is_within(pattern, leak)) {
      return rule;
    }
  }
  return suppressions.builtin.value_or(false) ? builtin_rule_for(leak, nccl_callers) : "";
}

void add_use(std::vector<SuppressionUse>& uses, const SuppressionUse& use) {
  auto known = std::ranges::find(uses, use.rule, &SuppressionUse::rule);
  if (known == uses.end()) known = uses.insert(known, {use.rule, use.builtin});
  add_to(known->bytes, use.bytes);
  add_to(known->count, use.count);
}

void suppress(Report& report, const Suppressions& suppressions) {
  Totals& totals = report.totals;
  NcclCallers nccl_callers;
  for (const Site& site : report.sites) nccl_callers.add(site, false);
  for (const auto* leaks : {&report.leaks, &report.suppressed_leaks}) {
    for (const Holding& leak : *leaks) nccl_callers.add(leak, true);
  }
  std::vector<Holding> open = std::exchange(report.leaks, {});
  if (suppressions.builtin == false) {
    std::erase_if(report.suppressions, [](const SuppressionUse& use) { return use.builtin; });
    for (Holding& leak : std::exchange(report.suppressed_leaks, {})) {
      const bool restored = leak.suppressed_by.starts_with(builtin_prefix);
      if (restored) {
        add_to(totals.leaked_bytes, leak.bytes);
        add_to(totals.leaked_allocations, leak.count);
      }
      (restored ? open : report.suppressed_leaks).push_back(std::move(leak));
    }
    std::ranges::stable_sort(open, std::greater(), &Holding::bytes);
  }
  for (const std::string& rule : suppressions.rules) add_use(report.suppressions, {rule});
  for (Holding& leak : open) {
    leak.suppressed_by = matching_rule(leak, suppressions, nccl_callers);
    const std::string& rule = leak.suppressed_by;
    if (!rule.empty()) {
      totals.leaked_bytes = minus_or_zero(totals.leaked_bytes, leak.bytes);
      totals.leaked_allocations = minus_or_zero(totals.leaked_allocations, leak.count);
      add_use(report.suppressions,
              {rule, rule.starts_with(builtin_prefix), leak.bytes, leak.count});
    }
    (rule.empty() ? report.leaks : report.suppressed_leaks).push_back(std::move(leak));
  }
}

std::string describe(const SuppressionUse& use) {
  if (use.count == 0 && use.bytes == 0) return use.rule + " matched nothing";
  return fmt::format("{} matched {} in {}", use.rule, format_size(use.bytes),
                     count_of(use.count, "block"));
}

std::vector<std::string> rules_for(const Report& report, size_t most) {
  const std::vector<Holding> leaks = join_numbered(report.leaks);
  Reach reach = reach_in(report);
  std::vector<std::string> rules;
  for (size_t at = 0; at < std::min(leaks.size(), most); ++at) {
    std::string rule = rule_for(leaks[at], reach);
    if (!rule.empty() && std::ranges::find(rules, rule) == rules.end())
      rules.push_back(std::move(rule));
  }
  return rules;
}

}  // namespace gpumemtrace::report
