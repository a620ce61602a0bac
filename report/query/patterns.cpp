// Matches without backtracking. fnmatch() would give a meaning to the ? and [ of C++ names.
#include "report/query/patterns.h"

#include "base/text.h"
#include "report/query/describe.h"

namespace gpumemtrace::report {

bool matches(std::string_view pattern, std::string_view text) {
  size_t star = pattern.find('*');
  if (star == pattern.npos) return pattern == text;
  if (!text.starts_with(pattern.substr(0, star))) return false;
  text.remove_prefix(star);
  pattern.remove_prefix(star + 1);
  while ((star = pattern.find('*')) != pattern.npos) {
    const size_t found = text.find(pattern.substr(0, star));
    if (found == text.npos) return false;
    text.remove_prefix(found + star);
    pattern.remove_prefix(star + 1);
  }
  return text.ends_with(pattern);
}

bool matches_region(std::string_view pattern, const std::string& domain, const RegionPath& path) {
  const std::string label = region_label(domain, path);
  return matches(pattern, label) || matches(pattern, without_numbers(label)) ||
         (!domain.empty() && matches_region(pattern, "", path));
}

bool is_within(std::string_view pattern, const Origin& origin) {
  for (RegionPath path = origin.region; !path.empty(); path.pop_back()) {
    if (matches_region(pattern, origin.domain, path)) return true;
  }
  return false;
}

}  // namespace gpumemtrace::report
