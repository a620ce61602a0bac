// Python's nvtx registers every message, so these are bounded in the same way as regions.
#include "preload/nvtx_names.h"

#include <bit>
#include <set>

#include "ledger/regions.h"
#include "preload/loader.h"

namespace gpumemtrace::preload {
namespace {

using Names = std::set<std::string, std::less<>>;
constinit std::array<Names*, 2> kept{};

// Libraries register many strings that never become ranges.
constexpr size_t messages_before_folding = 5 * ledger::limits::regions_before_folding;
constexpr size_t most_messages = 2 * messages_before_folding;

}  // namespace

const char* keep_name(std::string_view name, NameType type) {
  const std::lock_guard lock(fork_lock());
  Names*& names = kept.at(static_cast<size_t>(type));
  if (names == nullptr) names = new Names;
  if (const auto found = names->find(name); found != names->end()) return found->c_str();
  const bool is_domain = type == NameType::domain;
  std::string text = !is_domain && names->size() >= messages_before_folding
                         ? ledger::without_numbers(name)
                         : std::string(name);
  if (names->size() >= (is_domain ? ledger::limits::domains - 2 : most_messages) &&
      !names->contains(text)) {
    text = is_domain ? "(other domains)" : ledger::overflow_region_name;
  }
  return names->insert(std::move(text)).first->c_str();
}

std::string to_utf8(const wchar_t* text) {
  std::string bytes;
  for (; text != nullptr && *text != 0 && bytes.size() < ledger::limits::name_bytes; ++text) {
    auto code = std::bit_cast<uint32_t>(*text);
    if (code > 0x10FFFF) code = 0xFFFD;
    const unsigned tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    bytes += static_cast<char>((tail == 0 ? 0 : 0xFF80U >> tail) | code >> 6 * tail);
    for (unsigned left = tail; left-- > 0;)
      bytes += static_cast<char>(0x80 | (code >> 6 * left & 0x3F));
  }
  return bytes;
}

}  // namespace gpumemtrace::preload
