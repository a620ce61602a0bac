// Python's nvtx registers every message, so these are bounded in the same way as regions.
#include "preload/nvtx/names.h"

#include <bit>
#include <mutex>
#include <set>

#include "ledger/regions.h"
#include "preload/host/process_state.h"

namespace gpumemtrace::preload {

// A forked child starts new sets. Its parent's texts stay where they are.
struct NvtxNames {
  std::array<std::set<std::string, std::less<>>, 2> by_type;
};

namespace {

// Libraries register many strings that never become ranges.
constexpr size_t messages_before_folding = 5 * ledger::limits::regions_before_folding;
constexpr size_t most_messages = 2 * messages_before_folding;

}  // namespace

const char* keep_name(std::string_view name, NameType type) {
  ProcessState& state = process_state();
  const std::lock_guard lock(state.tables_lock);
  if (state.nvtx_names == nullptr) state.nvtx_names = new NvtxNames;
  auto& names = state.nvtx_names->by_type.at(static_cast<size_t>(type));
  if (const auto found = names.find(name); found != names.end()) return found->c_str();
  const bool is_domain = type == NameType::domain;
  std::string text = !is_domain && names.size() >= messages_before_folding ? without_numbers(name)
                                                                           : std::string(name);
  if (names.size() >= (is_domain ? ledger::limits::domains - 2 : most_messages) &&
      !names.contains(text)) {
    text = is_domain ? "(other domains)" : ledger::overflow_region_name;
  }
  return names.insert(std::move(text)).first->c_str();
}

}  // namespace gpumemtrace::preload
