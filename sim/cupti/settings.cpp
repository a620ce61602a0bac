// Parses GPUMEMTRACE_SIM_CUPTI.
#include "cupti/settings.h"

#include <cstdio>

#include "common/text.h"

namespace sim::cupti {
namespace {

bool is_known_version(size_t version) {
  return (version >= 17 && version <= 28) || (version >= 130000 && version < 140000);
}

bool apply(std::string_view item, Settings& result) {
  if (item == "unknowns") return result.unknowns = true;
  if (item == "drivers_own") return result.drivers_own = true;
  if (item == "busy") return result.busy = true;
  const std::string_view name = take_item(item, '=');
  const auto number = parse_count(item);
  if (!number) return false;
  if (name == "seed") {
    result.seed = *number;
  } else if (name == "drop" && *number <= 100) {
    result.drop_percent = *number;
  } else if (name == "version" && is_known_version(*number)) {
    result.version = *number;
  } else {
    return false;
  }
  return true;
}

Settings read_settings() {
  Settings result{.version = kOwnVersion};
  for (auto list = setting("GPUMEMTRACE_SIM_CUPTI"); result.valid && !list.empty();) {
    result.valid = apply(take_item(list, ','), result);
  }
  if (!result.valid) {
    std::fputs(
        "simulated GPU: bad GPUMEMTRACE_SIM_CUPTI: expected a comma list of version=N (17 to 28, "
        "or 130000 to 139999), seed=N, drop=PERCENT, unknowns, drivers_own and busy\n",
        stderr);
  }
  return result;
}

}  // namespace

const Settings& settings() {
  static const Settings result = read_settings();
  return result;
}

}  // namespace sim::cupti
