// Parses and prints sizes, with no floating point on the way in.
#include "base/sizes.h"

#include <fmt/format.h>

#include <array>

#include "base/text.h"

namespace gpumemtrace {
namespace {

std::optional<uint64_t> unit_bytes(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t power = std::string_view("kmgt").find(unit.front());
  const std::string_view rest = unit.substr(1);
  if (power == std::string_view::npos || !(rest.empty() || rest == "ib" || rest == "b")) return {};
  uint64_t bytes = 1;
  for (size_t step = 0; step <= power; ++step) bytes *= rest == "b" ? 1000 : 1024;
  return bytes;
}

}  // namespace

std::optional<uint64_t> parse_size(std::string_view text) {
  const std::string lower = lower_case(trim(text));
  const std::string_view number =
      std::string_view(lower).substr(0, lower.find_first_not_of("0123456789."));
  const auto unit = unit_bytes(trim(std::string_view(lower).substr(number.size())));
  if (!unit || number.empty() || number == "." || number.size() > 24 ||
      number.find('.') != number.rfind('.')) {
    return {};
  }
  __uint128_t digits = 0;
  __uint128_t divisor = 1;
  bool in_fraction = false;
  for (const char letter : number) {
    if (letter != '.') digits = digits * 10 + static_cast<unsigned>(letter - '0');
    if (in_fraction) divisor *= 10;
    in_fraction = in_fraction || letter == '.';
  }
  const __uint128_t bytes = digits * *unit / divisor;
  if (bytes > UINT64_MAX || (*unit == 1 && digits % divisor != 0)) return {};
  return static_cast<uint64_t>(bytes);
}

std::string format_size(uint64_t size_bytes) {
  if (size_bytes < 1024) return fmt::format("{} B", size_bytes);
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(size_bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1023.5; ++unit) value /= 1024;
  return fmt::format("{:.{}f} {}", value,
                     value < 9.995   ? 2
                     : value < 99.95 ? 1
                                     : 0,
                     units.at(unit));
}

std::string format_exact_size(uint64_t size_bytes) {
  if (size_bytes < 1024) return format_size(size_bytes);
  return fmt::format("{} ({} bytes)", format_size(size_bytes), size_bytes);
}

}  // namespace gpumemtrace
