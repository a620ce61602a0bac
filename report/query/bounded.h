// A figure that is known to lie between two bounds, and the one function that judges it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gpumemtrace::report {

inline constexpr uint64_t unbounded = UINT64_MAX;

enum class Unit : uint8_t { bytes, handles };
std::string format_amount(uint64_t amount, Unit unit);

// The outcomes are in rising order of severity, so a budget that was surely broken outweighs a
// doubt. An error is a mistake in what the gate was given.
enum class Outcome : uint8_t { passed, cannot_vouch, failed, error };

struct Judgement;

// Only Evidence can make one from a report's figure, and only judge() can read it. Other code may
// combine figures and widen their bounds, which can never make a verdict wrong.
class Bounded {
 public:
  Bounded() = default;  // Exactly 0.

  // Each reason is a clause, and names the way out if there is one.
  Bounded& or_up_to(uint64_t most, const std::string& reason);
  Bounded& or_down_to(uint64_t least, const std::string& reason);
  Bounded& or_plus(const Bounded& other, const std::string& reason);

  void raise_to(const Bounded& other);  // Makes this the higher of two figures.
  void add(const Bounded& other);

 private:
  friend class Evidence;
  friend class Budget;
  friend Judgement judge(const Bounded&, const class Budget&, const std::string&, Unit);

  explicit Bounded(uint64_t seen) : seen_(seen), least_(seen), most_(seen) {}

  uint64_t seen_ = 0;
  uint64_t least_ = 0;
  uint64_t most_ = 0;
  std::vector<std::string> why_lower_;
  std::vector<std::string> why_higher_;
};

// A budget that comes from an earlier run has that run's bounds.
class Budget {
 public:
  Budget(uint64_t amount) : amount_(amount) {}  // NOLINT(google-explicit-constructor)
  Budget(Bounded baseline, uint64_t tolerance_ppm);

 private:
  friend Judgement judge(const Bounded&, const Budget&, const std::string&, Unit);

  Bounded amount_;
};

struct Judgement {
  Outcome outcome;
  std::string message;
  std::string reasons;  // Why it cannot vouch. The message ends with them.
};

// A figure passes if its most is within the budget, and fails if its least is over it. `subject` is
// the message's words before the amount, such as "peaked at".
Judgement judge(const Bounded& figure, const Budget& budget, const std::string& subject = {},
                Unit unit = Unit::bytes);

}  // namespace gpumemtrace::report
