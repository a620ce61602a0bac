#include "preload/torch/unseen.h"

#include <tsl/robin_set.h>

#include <set>

namespace gpumemtrace::preload {
namespace {

using python::Object;

// Follows the names in some code to the functions that they may stand for.
class SearchForTraining {
 public:
  // `own_class` is the class that the code was found in, if there is one.
  // NOLINTNEXTLINE(misc-no-recursion)
  bool finds_it_in(const Object& code, const Object& globals, const Object& own_class, int depth) {
    const std::string module = globals.item("__name__").text();
    // PyTorch's own functions, such as Tensor.backward(), say nothing about the program.
    if (!code.is_a(python::api().PyCode_Type) || module == "torch" ||
        module.starts_with("torch.") || seen_.size() >= most_functions ||
        !seen_.insert(code.id()).second)
      return false;
    std::set<std::string> names;
    add_names(code, names);
    if (names.contains("backward") || names.contains("optim") || names.contains("torch.optim"))
      return true;
    if (depth == deepest_call) return false;
    const auto is_in = [&](const Object& function, const Object& owner) {
      return finds_it_in(function.attribute("__code__"), function.attribute("__globals__"), owner,
                         depth + 1);
    };
    std::vector<Object> owners{own_class};
    for (const std::string& name : names) {
      const Object value = globals.item(name.c_str());
      if (is_in(value, {})) return true;
      // Further from the running code, only plain functions and the same class are followed.
      if (depth > 0) continue;
      owners.push_back(value.is_a(python::api().PyType_Type) ? value : value.type());
      const Object members = (value ? value : python::imported(name.c_str())).attribute("__dict__");
      for (const std::string& member : names) {
        if (is_in(members.item(member.c_str()), {})) return true;
      }
    }
    for (const Object& owner : owners) {
      for (const std::string& name : names) {
        if (owner && is_in(owner.definition(name.c_str()), owner)) return true;
      }
    }
    return false;
  }

 private:
  static constexpr int deepest_call = 5;
  static constexpr size_t most_functions = 5000;

  // The functions that are defined inside the code count too.
  static void add_names(const Object& code, std::set<std::string>& names) {
    if (!code.is_a(python::api().PyCode_Type)) return;
    code.attribute("co_names").for_each_element([&](const Object& name) {
      names.insert(name.text());
      return true;
    });
    code.attribute("co_consts").for_each_element([&](const Object& inner) {
      add_names(inner, names);
      return true;
    });
  }

  tsl::robin_set<uintptr_t, MixingHash> seen_;
};

}  // namespace

bool has_code_that_trains() {
  SearchForTraining search;
  for (Object frame = Object::share(python::api().PyEval_GetFrame()); frame;
       frame = Object::own(python::api().PyFrame_GetBack(frame.get()))) {
    if (search.finds_it_in(Object::own(python::api().PyFrame_GetCode(frame.get())),
                           frame.attribute("f_globals"), {}, 0))
      return true;
  }
  return false;
}

void StepSizes::end_step(const Access& access) {
  if (have_differed_) return;
  Map<uint64_t, Made> totals;
  for (const ledger::SiteRow& site : access->state().sites.rows()) {
    if (site.kind != ledger::Kind::tensor) continue;
    Made& total = totals[ledger::index(site.stack)];
    total.count += site.allocations;
    total.bytes += site.allocated_bytes;
  }
  for (const auto& [stack, total] : totals) {
    Line& line = lines_[stack];
    const Made now{total.count - line.so_far.count, total.bytes - line.so_far.bytes};
    const Made before = std::exchange(line, {total, now}).in_last_step;
    const auto [least_bytes, most_bytes] = std::minmax(now.bytes, before.bytes);
    // PyTorch gives a tensor of more than 1 MiB a block that may be up to 1 MiB too large.
    const uint64_t spare_bytes = std::min(now.count, least_bytes >> 20) << 20;
    have_differed_ |= now.count == before.count && most_bytes - least_bytes > spare_bytes;
  }
}

}  // namespace gpumemtrace::preload
