// Stores each distinct name, module, stack and warning once, and gives it an id.
#pragma once

#include <span>
#include <string_view>

#include "base/large_map.h"
#include "ledger/state/store.h"

namespace gpumemtrace::ledger {

class Catalog {
 public:
  explicit Catalog(StateStore& store) : store_(store) {}

  StringId text(std::string_view text);
  StringId find_text(std::string_view text) const;
  ModuleId module(std::string_view path, std::string_view build_id);
  FrameRow text_frame(std::string_view function, std::string_view file, uint32_t line);

  // Innermost first. Gives StackId::none past the limits.
  StackId stack(std::span<const FrameRow> frames);

  // Adds a note. A repeated one is dropped, unless it is an argument or a suppression.
  void note(NoteRow::Type type, std::string_view content = {});
  void warn(std::string_view warning) { note(NoteRow::Type::warning, warning); }
  // Marks the figures that the cause makes doubtful, and warns of it. `detail` ends the warning.
  void doubt(Cause cause, std::string_view detail = {});
  // A warning that also means that the numbers may be too low.
  void mark_incomplete(std::string_view warning);

 private:
  Owner owner_of(std::span<const FrameRow> frames) const;

  StateStore& store_;
  LargeMap<std::string_view, StringId, std::hash<std::string_view>> texts_;
  Map<uint64_t, ModuleId> modules_;
  LargeMap<std::array<uint64_t, 2>, TextFrameId> text_frames_;
  LargeMap<uint64_t, StackId> stacks_;
  Map<uint64_t, bool> notes_;
  size_t arguments_ = 0;
  size_t suppressions_ = 0;
};

}  // namespace gpumemtrace::ledger
