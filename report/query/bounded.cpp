#include "report/query/bounded.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/sizes.h"
#include "base/text.h"

namespace gpumemtrace::report {
namespace {

using Reasons = std::vector<std::string>;

// A job of many processes can have as many reasons.
constexpr size_t most_reasons = 3;

void add_reason(Reasons& reasons, const std::string& reason) {
  if (reasons.size() < most_reasons && std::ranges::count(reasons, reason) == 0)
    reasons.push_back(reason);
}

void add_reasons(Reasons& reasons, const Reasons& more, const std::string& lead = {}) {
  for (const std::string& reason : more) add_reason(reasons, lead + reason);
}

}  // namespace

std::string format_amount(uint64_t amount, Unit unit) {
  return unit == Unit::bytes ? format_size(amount) : std::to_string(amount);
}

Bounded& Bounded::or_up_to(uint64_t most, const std::string& reason) {
  if (most > seen_) add_reason(why_higher_, reason);
  most_ = std::max(most_, most);
  return *this;
}

Bounded& Bounded::or_down_to(uint64_t least, const std::string& reason) {
  if (least < seen_) add_reason(why_lower_, reason);
  least_ = std::min(least_, least);
  return *this;
}

Bounded& Bounded::or_plus(const Bounded& other, const std::string& reason) {
  if (other.most_ > 0) add_reason(why_higher_, reason);
  add_to(most_, other.most_);
  return *this;
}

void Bounded::raise_to(const Bounded& other) {
  seen_ = std::max(seen_, other.seen_);
  if (most_ <= seen_) why_higher_.clear();
  if (other.most_ > seen_) add_reasons(why_higher_, other.why_higher_);
  if (other.seen_ > least_) add_reasons(why_lower_, other.why_lower_);
  least_ = std::max(least_, other.least_);
  most_ = std::max(most_, other.most_);
}

void Bounded::add(const Bounded& other) {
  add_to(seen_, other.seen_);
  add_to(least_, other.least_);
  add_to(most_, other.most_);
  add_reasons(why_lower_, other.why_lower_);
  add_reasons(why_higher_, other.why_higher_);
}

Budget::Budget(Bounded baseline, uint64_t tolerance_ppm) : amount_(std::move(baseline)) {
  for (uint64_t* amount : {&amount_.seen_, &amount_.least_, &amount_.most_}) {
    const __uint128_t allowed = *amount + __uint128_t{*amount} * tolerance_ppm / 1'000'000;
    *amount = static_cast<uint64_t>(std::min<__uint128_t>(allowed, unbounded));
  }
}

Judgement judge(const Bounded& figure, const Budget& budget, const std::string& subject,
                Unit unit) {
  const Bounded& limit = budget.amount_;
  const auto text = [&](uint64_t amount) { return format_amount(amount, unit); };
  const auto exact_text = [&](uint64_t amount) {
    return unit == Unit::bytes ? format_exact_size(amount) : text(amount);
  };
  const bool is_exact = figure.least_ == figure.most_;
  if (figure.least_ > limit.most_) {
    return {Outcome::failed, fmt::format("{} {}{}, which is {} over the budget of {}", subject,
                                         exact_text(figure.least_), is_exact ? "" : " or more",
                                         text(figure.least_ - limit.most_), text(limit.most_))};
  }
  if (figure.most_ <= limit.least_) {
    return {Outcome::passed,
            fmt::format("{} {}{}, within the budget of {}", subject, text(figure.most_),
                        is_exact ? "" : " or less", text(limit.least_))};
  }
  // The reasons that matter are those which could turn round what was seen.
  const bool looks_over = figure.seen_ > limit.seen_;
  Reasons reasons = looks_over ? figure.why_lower_ : figure.why_higher_;
  add_reasons(reasons, looks_over ? limit.why_higher_ : limit.why_lower_, "in the baseline, ");
  const std::string why = join(reasons, "; and ");
  if (figure.seen_ == 0 && figure.most_ == unbounded) return {Outcome::cannot_vouch, why, why};
  const bool reads_alike = text(figure.most_) == text(limit.seen_);
  const auto bound = [&](uint64_t amount) {
    return reads_alike ? exact_text(amount) : text(amount);
  };
  const std::string amount =
      is_exact ? bound(figure.seen_)
      : figure.most_ != unbounded
          ? fmt::format("between {} and {}", bound(figure.least_), bound(figure.most_))
      : figure.least_ == figure.seen_ ? text(figure.seen_) + " or more"
                                      : text(figure.seen_) + " as far as was seen";
  return {
      Outcome::cannot_vouch,
      fmt::format("{} {}, against a budget of {}: {}", subject, amount, bound(limit.seen_), why),
      why};
}

}  // namespace gpumemtrace::report
