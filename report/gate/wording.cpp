#include "report/gate/wording.h"

#include <fmt/format.h>

#include "base/sizes.h"
#include "report/query/describe.h"

namespace gpumemtrace::report {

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
