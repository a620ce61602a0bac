// Masks the secrets in an event's names, before the state file or a recording gets them.
#pragma once

#include <deque>
#include <string>
#include <type_traits>

#include "base/secrets.h"
#include "ledger/ledger.h"

namespace gpumemtrace::preload {

// A module's path must still lead to its file. Setup has masked the arguments among the notes.
template <class Event>
[[gnu::always_inline]] inline void for_each_name(Event& event, auto&& visit) {
  using Plain = std::remove_const_t<Event>;
  if constexpr (!std::is_same_v<Plain, ledger::event::Module> &&
                !std::is_same_v<Plain, ledger::event::Note>) {
    const auto if_text = [&]<class Field>(Field& field) {
      if constexpr (std::is_same_v<const Field, const std::string_view>) visit(field);
    };
    event.fields([&](auto&... fields) { (if_text(fields), ...); });
  }
}

template <class Event>
[[gnu::cold, gnu::noinline]] auto apply_masked_copy(ledger::Ledger& ledger, Event event,
                                                    uint64_t time_ns) {
  std::deque<std::string> names;
  for_each_name(event,
                [&](std::string_view& name) { name = names.emplace_back(masked_name(name)); });
  return ledger.apply(event, time_ns);
}

[[gnu::always_inline]] inline auto apply_masked(ledger::Ledger& ledger, const auto& event,
                                                uint64_t time_ns) {
  bool may_hold_secret = false;
  for_each_name(event,
                [&](std::string_view name) { may_hold_secret |= quotes_url_or_option(name); });
  if (may_hold_secret) [[unlikely]]
    return apply_masked_copy(ledger, event, time_ns);
  return ledger.apply(event, time_ns);
}

}  // namespace gpumemtrace::preload
