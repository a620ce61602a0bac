#include "report/gate/wording.h"

#include <fmt/format.h>

#include "base/sizes.h"
#include "report/query/describe.h"

namespace gpumemtrace::report {

Finding judge(const std::string& check, const std::string& subject, const Reading& reading,
              uint64_t budget, Unit unit) {
  const auto text = [&](uint64_t amount) { return format_amount(amount, unit); };
  const bool is_exact = reading.at_least == reading.at_most;
  if (reading.at_least > budget) {
    return {Outcome::failed, check,
            fmt::format(
                "{} {}{}, which is {} over the budget of {}", subject,
                unit == Unit::bytes ? format_exact_size(reading.at_least) : text(reading.at_least),
                is_exact ? "" : " or more", text(reading.at_least - budget), text(budget))};
  }
  if (reading.at_most <= budget) {
    return {Outcome::passed, check,
            fmt::format("{} {}{}, within the budget of {}", subject, text(reading.at_most),
                        is_exact ? "" : " or less", text(budget))};
  }
  if (reading.at_most != unbounded) {
    const bool reads_alike = unit == Unit::bytes && text(reading.at_most) == text(budget);
    const auto bound = [&](uint64_t amount) {
      return reads_alike ? format_exact_size(amount) : text(amount);
    };
    return {
        Outcome::cannot_vouch, check,
        fmt::format("{} between {} and {}, against a budget of {}: {}", subject,
                    bound(reading.at_least), bound(reading.at_most), bound(budget), reading.doubt)};
  }
  if (reading.at_least == 0) return {Outcome::cannot_vouch, check, reading.doubt};
  return {Outcome::cannot_vouch, check,
          fmt::format("{} {} or more, against a budget of {}: {}", subject, text(reading.at_least),
                      text(budget), reading.doubt)};
}

Finding leaving_out(Finding finding, uint64_t managed_bytes, uint64_t pinned_bytes) {
  std::vector<std::string> parts;
  if (managed_bytes > 0) parts.push_back(format_size(managed_bytes) + " of managed memory");
  if (pinned_bytes > 0) parts.push_back(format_size(pinned_bytes) + " of pinned memory");
  if (!parts.empty()) finding.message += "; this leaves out " + join(parts, " and ");
  return finding;
}

std::string blame_line(const std::string& amount, const Origin& origin) {
  return fmt::format("{} from {}: {}", amount, describe_place_and_caller(origin),
                     describe_call(origin));
}

std::string holding_line(const Holding& holding) {
  return blame_line(format_size(holding.bytes), holding);
}

}  // namespace gpumemtrace::report
