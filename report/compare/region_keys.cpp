#include "report/compare/region_keys.h"

#include <algorithm>

#include "base/range_names.h"
#include "report/query/regions.h"

namespace gpumemtrace::report {
namespace {

constexpr size_t fewest_numbered_calls = 4;
constexpr size_t most_numbered_parts = 64;

}  // namespace

// A name's family depends on whether its parents are joined, so this goes level by level.
RegionKeys::RegionKeys(const Reports& before, const Reports& after, Parts parts) : parts_(parts) {
  for (size_t depth = 1, deepest = 1; depth <= deepest; ++depth) {
    std::map<FamilyKey, Family> families;
    for (const size_t side : {0, 1}) {
      for (const Report* report : side == 0 ? before : after) {
        for_each_region_peak(*report, [&](const RegionPeak& region) {
          deepest = std::max(deepest, region.path.size());
          if (region.path.size() != depth) return;
          RegionPath path = key(region.domain, region.path);
          path.back() = without_ids(path.back());
          if (!is_folded(path.back())) return;
          Family& family = families[{region.domain, std::move(path)}];
          family.members.at(side).insert(region.path.back());
          family.repeats = family.repeats || region.calls > 1;
        });
      }
    }
    for (const auto& [family_key, family] : families) {
      if (joins(family_key.second.back(), family)) joined_.insert(family_key);
    }
  }
}

bool RegionKeys::joins(const std::string& name, const Family& family) {
  const auto& [old_names, new_names] = family.members;
  const bool has_folded = old_names.contains(name) || new_names.contains(name);
  if (names_a_part(name)) {
    has_folded_parts_ = has_folded_parts_ || has_folded;
    return has_folded && parts_ == Parts::joined_if_folded;
  }
  if (has_folded) return true;
  const size_t count = std::max(old_names.size(), new_names.size());
  const bool differ = old_names != new_names;
  if (names_a_call(name)) return differ || count >= fewest_numbered_calls;
  return !family.repeats &&
         (count > most_numbered_parts || (differ && count >= fewest_numbered_calls));
}

RegionPath RegionKeys::key(const std::string& domain, const RegionPath& path) const {
  FamilyKey family{domain, {}};
  for (const std::string& name : path) {
    family.second.push_back(without_ids(name));
    if (!joined_.contains(family)) family.second.back() = name;
  }
  return std::move(family.second);
}

}  // namespace gpumemtrace::report
