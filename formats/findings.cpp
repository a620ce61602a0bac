// JUnit XML and Markdown.
#include "formats/findings.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "formats/sections.h"

namespace gpumemtrace::formats {
namespace {

using report::Finding;
using report::Outcome;
using report::paste_hint;

constexpr size_t most_markdown_findings = 100;

// The text must have been through printable(), which removes all that XML forbids.
std::string xml(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (std::string_view("<>&\"").find(letter) != text.npos) {
      escaped += fmt::format("&#{};", static_cast<int>(letter));
    } else {
      escaped += letter;
    }
  }
  return escaped;
}

std::string test_case(const Finding& finding) {
  const std::string message = xml(printable(finding.message));
  const std::string body = message + '\n' + xml(details_of(finding));
  const char* element = finding.outcome == Outcome::failed ? "failure" : "error";
  return fmt::format("    <testcase classname=\"{}\" name=\"{}\">{}</testcase>\n",
                     finding.subject.empty() ? "gpumemtrace" : xml(legible(finding.subject)),
                     xml(legible(finding.check)),
                     finding.outcome == Outcome::passed
                         ? "<system-out>" + body + "</system-out>"
                         : fmt::format(R"(<{0} type="{1}" message="{2}">{3}</{0}>)", element,
                                       label_of(finding.outcome), message, body));
}

}  // namespace

std::string to_junit(const std::vector<Finding>& findings) {
  const auto count = [&](Outcome outcome) {
    return std::ranges::count(findings, outcome, &Finding::outcome);
  };
  const std::string attributes =
      fmt::format(R"(name="gpumemtrace" tests="{}" failures="{}" errors="{}")", findings.size(),
                  count(Outcome::failed), count(Outcome::cannot_vouch) + count(Outcome::error));
  std::string text = fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {0}>\n  <testsuite {0}>\n",
      attributes);
  for (const Finding& finding : findings) text += test_case(finding);
  return text + "  </testsuite>\n</testsuites>\n";
}

std::string to_markdown(const std::vector<Finding>& findings) {
  // A job summary has a size limit, so what went wrong comes first.
  std::vector<const Finding*> order;
  order.reserve(findings.size());
  for (const Finding& finding : findings) order.push_back(&finding);
  std::ranges::stable_sort(order, std::greater(), &Finding::outcome);
  order.resize(std::min(order.size(), most_markdown_findings));

  std::string text = fmt::format("## GPU memory gate: {}\n\n", label_of(worst(findings)));
  for (const Finding* finding : order) {
    text += fmt::format(
        "- **{}** {}{}: {}\n", label_of(finding->outcome), markdown_text(finding->check),
        finding->subject.empty() ? "" : " (" + markdown_text(finding->subject) + ")",
        markdown_text(finding->message));
    for (const std::string& line : finding->blame) text += "  - " + markdown_text(line) + '\n';
    // An indented block has no fence that a name could close.
    if (!finding->rules.empty()) text += fmt::format("\n  {}\n\n", paste_hint);
    for (const std::string& rule : finding->rules) text += "      " + printable(rule) + '\n';
  }
  if (order.size() < findings.size()) {
    text += "- ... and " + count_of(findings.size() - order.size(), "more check") + '\n';
  }
  return text + '\n';
}

}  // namespace gpumemtrace::formats
