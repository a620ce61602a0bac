#include "preload/torch/unseen.h"

#include <tsl/robin_set.h>

namespace gpumemtrace::preload {
namespace {

bool code_trains(const python::Object& code) {
  constexpr auto names = std::to_array<std::string_view>(
      {"backward", "optim", "torch.optim", "optimizer", "optimizers"});
  if (!code.is_a(python::api().PyCode_Type)) return false;
  return !code.attribute("co_names").for_each_element([&](const python::Object& name) {
    return std::ranges::count(names, name.text()) == 0;
  }) || !code.attribute("co_consts").for_each_element(std::not_fn(code_trains));
}

// PyTorch's own functions, such as Tensor.backward(), say nothing about the program.
bool function_trains(const python::Object& function) {
  const std::string module = function.attribute("__globals__").item("__name__").text();
  return !module.starts_with("torch.") && code_trains(function.attribute("__code__"));
}

bool definition_trains(const python::Object& it) {
  if (!it.is_a(python::api().PyType_Type)) return function_trains(it);
  // A class shows its dictionary only through a proxy.
  return !it.attribute("__dict__").for_each_referent([](const python::Object& members) {
    return members.for_each_item([](auto&, auto& member) { return !function_trains(member); });
  });
}

}  // namespace

bool has_code_that_trains() {
  using python::Object;
  tsl::robin_set<uintptr_t, MixingHash> seen;
  for (Object frame = Object::share(python::api().PyEval_GetFrame()); frame;
       frame = Object::own(python::api().PyFrame_GetBack(frame.get()))) {
    if (code_trains(Object::own(python::api().PyFrame_GetCode(frame.get())))) return true;
    const Object globals = frame.attribute("f_globals");
    if (seen.insert(globals.id()).second &&
        !globals.for_each_item([](auto&, auto& it) { return !definition_trains(it); }))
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
