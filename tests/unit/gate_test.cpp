// Judges generated programs whose true figures are known, under small bounds and kills. The gate
// must never pass one that is over its budget, and never fail one that is within it.
// GPUMEMTRACE_GATE_PROGRAMS sets how many programs there are.
#include "report/gate/gate.h"

#include <gtest/gtest.h>

#include <cstdio>
#include <deque>
#include <map>
#include <random>

#include "books.h"
#include "report/gate/wording.h"
#include "report/json/json.h"

namespace gpumemtrace {
namespace {

using report::Outcome;

enum class Naming : uint8_t { steady, numbered, words, none };
enum class End : uint8_t { exit, killed, running, out_of_memory };

// The figures of a program, kept by the plainest means.
struct Truth {
  uint64_t live_bytes = 0;
  uint64_t peak_bytes = 0;
  std::map<std::string, std::pair<uint64_t, uint64_t>> regions;  // Live and peak bytes by path.
  uint64_t growth_bytes = 0;

  uint64_t highest_region(auto&& is_selected) const {
    uint64_t bytes = 0;
    for (const auto& [path, figures] : regions) {
      if (is_selected(path)) bytes = std::max(bytes, figures.second);
    }
    return bytes;
  }
};

// A loop of steps. Each makes temporaries in a few phases, keeps a block for a few steps, and may
// keep one until the end. The profiler stops seeing it where it is cut off.
class Program {
 public:
  explicit Program(uint64_t seed) : random_(seed) {
    books_.apply(event::ProcessStart{.stack_depth = 1});
    thread_ = books_.apply(event::ThreadStart{});
    for (uint64_t line = between(0, 6); line > 0; --line) free(allocate(100 + line));
    std::deque<Block> recent;
    std::vector<Block> kept;
    const uint64_t lifetime = between(0, 6);
    const uint64_t phases = between(1, 3);
    const uint64_t steady_bytes = between(1, 1000);
    truth.growth_bytes = between(0, 1) * between(1, 1000);
    for (uint64_t step = 1; step <= steps_; ++step) {
      if (step == cut_at_ && end != End::exit) cut_off();
      enter(name_of_step(step));
      recent.push_back(allocate(1, steady_bytes));
      if (recent.size() > lifetime) free(recent.front()), recent.pop_front();
      for (uint64_t phase = 0; phase < phases; ++phase) {
        enter("layer " + std::to_string(phase));
        free(allocate(10 + phase, between(1, 50) == 1 ? between(1, 100'000) : between(1, 1000)));
        leave();
      }
      if (truth.growth_bytes > 0) kept.push_back(allocate(2, truth.growth_bytes));
      leave();
    }
    for (const Block& block : recent) free(block);
    for (const Block& block : kept) {
      if (between(1, 40) != 1) free(block);
    }
    if (end == End::exit) books_.apply(event::ProcessExit{});
    if (end == End::exit) take_report();
  }

  uint64_t between(uint64_t low, uint64_t high) { return low + random_() % (high - low + 1); }

  std::string name_of_step(uint64_t step) const {
    if (naming != Naming::words)
      return naming == Naming::steady ? "step" : "step " + std::to_string(step);
    std::string name = "step ";
    for (; step > 0; step /= 20) name += static_cast<char>('g' + step % 20);
    return name;
  }

 private:
  std::mt19937_64 random_;

 public:
  const Naming naming = static_cast<Naming>(between(0, 3));
  const End end = between(0, 1) == 0 ? End::exit : static_cast<End>(between(1, 3));
  const bool has_small_bounds = between(0, 1) == 0;
  Truth truth;
  Truth truth_until_killed;
  report::Report report;

 private:
  struct Block {
    uint64_t address;
    uint64_t size_bytes;
    std::vector<std::string> paths;
  };

  ledger::Bounds draw_bounds() {
    if (!has_small_bounds) return {};
    const uint64_t regions = between(4, 120);
    const uint64_t sites = between(4, 200);
    return {.regions_before_folding = regions,
            .sites_before_folding = sites,
            .regions = regions + between(0, 80),
            .sites = sites + between(0, 200),
            .trends = between(2, 40),
            .lanes = between(0, 10)};
  }

  void take_report() {
    ledger::StateImage image = books_.ledger.state().image();
    image.running = end == End::running;
    report = report::build_report(std::move(image));
    is_seen_ = false;
  }

  void cut_off() {
    if (end == End::out_of_memory) {
      books_.apply(event::Failure{.origin = {.device = 0}, .size_bytes = 1, .out_of_memory = true});
      if (between(0, 1) == 0) books_.apply(event::ProcessExit{1});
    }
    truth_until_killed = truth;
    take_report();
  }

  void enter(const std::string& name) {
    if (naming == Naming::none) return;
    paths_.push_back(paths_.empty() ? name : paths_.back() + '/' + name);
    truth.regions[paths_.back()];
    if (is_seen_) books_.apply(event::Push{thread_, {}, name});
  }

  void leave() {
    if (naming == Naming::none) return;
    paths_.pop_back();
    if (is_seen_) books_.apply(event::Pop{thread_});
  }

  Block allocate(uint64_t line, uint64_t size_bytes = 10) {
    Block block{++blocks_ << 20, size_bytes, paths_};
    truth.peak_bytes = std::max(truth.peak_bytes, truth.live_bytes += size_bytes);
    for (const std::string& path : paths_) {
      auto& [live_bytes, peak_bytes] = truth.regions[path];
      peak_bytes = std::max(peak_bytes, live_bytes += size_bytes);
    }
    if (!is_seen_) return block;
    const auto frame = books_.apply(event::TextFrame{"f", "f.py", static_cast<uint32_t>(line)});
    books_.allocate(block.address, size_bytes,
                    {.device = 0,
                     .stack = books_.apply(event::Stack{{frame}}),
                     .scope = books_.apply(event::Scope{thread_})});
    return block;
  }

  void free(const Block& block) {
    truth.live_bytes -= block.size_bytes;
    for (const std::string& path : block.paths) truth.regions[path].first -= block.size_bytes;
    if (is_seen_) books_.free(block.address);
  }

  const uint64_t steps_ = between(100, 140);
  const uint64_t cut_at_ = between(100, steps_);
  Books books_{nullptr, draw_bounds()};
  ledger::ThreadId thread_{};
  std::vector<std::string> paths_;
  uint64_t blocks_ = 0;
  bool is_seen_ = true;
};

struct Question {
  std::string name;
  uint64_t true_bytes;
  std::function<void(report::Budgets&, uint64_t)> set;
};

// A program that was killed is judged on its peaks and growth up to the kill. One that is still
// running, or that ran out of memory, is judged on all that it would have done.
std::vector<Question> questions_about(Program& program) {
  using report::Budgets;
  const Truth& truth = program.end == End::killed ? program.truth_until_killed : program.truth;
  std::vector<Question> questions{
      {"peak", truth.peak_bytes, [](Budgets& it, uint64_t bytes) { it.max_peak_bytes = bytes; }},
      {"GPU's peak", truth.peak_bytes,
       [](Budgets& it, uint64_t bytes) { it.max_gpu_peak_bytes = bytes; }},
      {"growth", truth.growth_bytes,
       [](Budgets& it, uint64_t bytes) { it.max_growth_bytes = bytes; }}};
  // What a program holds when it exits for want of memory has leaked, whatever it meant to free.
  const bool exited_early = program.end != End::exit && program.report.process.exit_status;
  questions.push_back({"leak",
                       (exited_early ? program.truth_until_killed : program.truth).live_bytes,
                       [](Budgets& it, uint64_t bytes) { it.max_leak_bytes = bytes; }});
  if (program.naming == Naming::none) return questions;
  const auto ask = [&](const std::string& pattern, auto&& is_selected) {
    questions.push_back({"region " + pattern, truth.highest_region(is_selected),
                         [pattern](Budgets& it, uint64_t bytes) {
                           it.regions = {{pattern, bytes}};
                         }});
  };
  const std::string step = program.name_of_step(program.between(1, 99));
  ask(step, [&](const std::string& path) { return path == step; });
  ask(step + "/*", [&](const std::string& path) { return path.starts_with(step + '/'); });
  ask("*/layer 0", [](const std::string& path) { return path.ends_with("/layer 0"); });
  ask("step*", [](const std::string&) { return true; });
  if (program.naming == Naming::numbered) {
    ask("step #", [](const std::string& path) { return path.find('/') == path.npos; });
    ask("step 7*", [](const std::string& path) { return path.starts_with("step 7"); });
  }
  return questions;
}

Outcome verdict(const report::Document& document, const Question& question, uint64_t budget_bytes,
                std::string& text) {
  report::Budgets budgets;
  question.set(budgets, budget_bytes);
  report::Gate gate(std::move(budgets));
  gate.add("", document);
  const std::vector<report::Finding> findings = std::move(gate).finish();
  text = to_text(findings);
  return worst(findings);
}

TEST(Gate, NeverPassesWhatIsOverNorFailsWhatIsWithin) {
  const char* wanted = std::getenv("GPUMEMTRACE_GATE_PROGRAMS");
  const uint64_t programs = wanted != nullptr ? std::strtoull(wanted, nullptr, 10) : 200;
  std::map<std::pair<bool, Outcome>, uint64_t> counts;
  for (uint64_t at = 1; at <= programs && !HasFailure(); ++at) {
    // The first of these seeds has growth among the sites past the bound, which few programs have.
    const uint64_t seed = 2765 + at;
    Program program(seed);
    // Some go by way of a file, or of a merged report, as they do in `check`.
    report::Document document = program.report;
    if (seed % 8 == 0) document = report::from_json(to_json(program.report));
    if (seed % 8 == 1) document = report::from_json(to_json(report::as_job(program.report)));
    const bool must_decide = program.end == End::exit && program.report.doubts.empty();
    EXPECT_TRUE(program.has_small_bounds || program.report.doubts.empty());
    for (const Question& question : questions_about(program)) {
      for (const bool is_over : {false, true}) {
        if (is_over && question.true_bytes == 0) continue;
        std::string text;
        const Outcome outcome = verdict(document, question, question.true_bytes - is_over, text);
        ++counts[{is_over, outcome}];
        const bool is_right = outcome == (is_over ? Outcome::failed : Outcome::passed);
        EXPECT_TRUE(is_right || (outcome == Outcome::cannot_vouch && !must_decide))
            << "seed " << seed << ", " << question.name << " is " << question.true_bytes << ":\n"
            << text;
      }
    }
  }
  for (const auto& [key, count] : counts) {
    std::printf("%s budget, %s: %zu\n", key.first ? "over" : "within", label_of(key.second),
                size_t{count});
  }
  EXPECT_EQ(counts.size(), 4U);
}

TEST(Gate, BoundsThatWouldReadLikeTheBudgetAreGivenInBytes) {
  constexpr uint64_t mib = 1 << 20;
  const report::Report leaky{.totals = {.leaked_bytes = mib}};
  const auto text_up_to = [&](uint64_t most) {
    return judge(report::Evidence(leaky).leaked().or_up_to(most, "why"), mib).message;
  };
  EXPECT_NE(text_up_to(mib + 1).find("and 1.00 MiB (1048577 bytes)"), std::string::npos);
  EXPECT_NE(text_up_to(2 * mib).find("between 1.00 MiB and 2.00 MiB,"), std::string::npos);
}

}  // namespace
}  // namespace gpumemtrace
