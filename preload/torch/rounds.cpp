#include "preload/torch/rounds.h"

#include <algorithm>

namespace gpumemtrace::preload {
namespace {

uintptr_t first_parameter_of(const python::Object& optimizer) {
  uintptr_t parameter = 0;
  optimizer.attribute("param_groups").for_each_element([&](const python::Object& group) {
    parameter = group.item("params").element(0).id();
    return parameter == 0;
  });
  return parameter;
}

}  // namespace

Rounds::Member& Rounds::member_for(const python::Object& optimizer) {
  python::Object reference = optimizer.weak_reference();
  const auto found = std::ranges::find(members_, reference, &Member::reference);
  if (found != members_.end()) return *found;
  std::erase_if(members_, [](const Member& it) { return !it.reference.referent(); });
  Member member{std::move(reference), first_parameter_of(optimizer)};
  const auto twin = std::ranges::find(members_, member.parameter, &Member::parameter);
  if (twin != members_.end()) member.last_round = twin->last_round;
  return members_.emplace_back(std::move(member));
}

void Rounds::add(const python::Object& optimizer) {
  if (first_parameter_of(optimizer) != 0) member_for(optimizer);
}

bool Rounds::is_awaited(const Member& member) const {
  return member.last_round <= ended_ && !member.is_inner && !member.is_passed_over &&
         member.reference.referent();
}

bool Rounds::end_if_whole() {
  if (std::ranges::any_of(members_, [&](const Member& it) { return is_awaited(it); })) return false;
  ++ended_;
  repeats_ = 0;
  return true;
}

Rounds::Ends Rounds::step(const python::Object& optimizer, bool follows_backward) {
  Member& own = member_for(optimizer);
  const uintptr_t parameter = first_parameter_of(optimizer);
  own.is_inner = false;
  // DeepSpeed steps one optimizer for each share of the parameters in turn.
  if (std::exchange(own.parameter, parameter) != parameter && own.last_round > 0 &&
      !follows_backward)
    return {};

  Ends ends;
  if (own.last_round > ended_) {
    ++repeats_;
    for (Member& it : members_) it.is_passed_over |= is_awaited(it) && it.patience < repeats_;
    if (end_if_whole()) ++ends.count;
  }
  const bool is_slow = own.is_passed_over && ended_ - own.last_round <= longest_wait;
  const bool was_left_out = is_slow && own.last_round == 0;
  for (Member& it : members_) {
    if (&it != &own && (it.parameter != parameter || parameter == 0)) continue;
    it.last_round = ended_ + 1;
    it.is_passed_over = false;
    if (is_slow) it.patience = longest_wait;
  }
  if (was_left_out) {
    ++ended_;
    repeats_ = 0;
    return {1, true};
  }
  ends.is_first = ended_ == ends.count;
  if (end_if_whole()) ++ends.count;
  return ends;
}

bool Rounds::has_unused_optimizer() const {
  return std::ranges::any_of(members_, [](const Member& it) {
    return it.last_round == 0 && !it.is_inner && it.reference.referent();
  });
}

bool Rounds::has_state() const {
  return std::ranges::any_of(members_, [](const Member& it) {
    return !it.reference.referent().attribute("state").for_each_item(
        [](auto&, auto&) { return false; });
  });
}

}  // namespace gpumemtrace::preload
