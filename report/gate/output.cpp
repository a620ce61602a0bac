// The gate's findings as text.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "report/gate/gate.h"

namespace gpumemtrace::report {
const char* label_of(Outcome outcome) {
  constexpr std::array labels{"PASS", "CANNOT VOUCH", "FAIL", "ERROR"};
  return labels.at(static_cast<size_t>(outcome));
}

std::string details_of(const Finding& finding) {
  std::string text;
  for (const std::string& line : finding.blame) text += wrap(printable("  " + line), "    ");
  if (!finding.rules.empty()) text += fmt::format("  {}\n", paste_hint_for(finding.rules[0]));
  for (const std::string& rule : finding.rules) text += "    " + printable(rule) + '\n';
  return text;
}

std::string to_text(const std::vector<Finding>& findings) {
  std::string text;
  std::string_view subject;
  for (const Finding& finding : findings) {
    if (finding.subject != subject) {
      subject = finding.subject;
      text += subject.empty() ? "\n" : printable(subject) + ":\n";
    }
    text += wrap(printable(fmt::format("{} {}: {}", label_of(finding.outcome), finding.check,
                                       finding.message)),
                 "    ") +
            details_of(finding);
  }
  return text;
}

}  // namespace gpumemtrace::report
