// Rows know a text by its offset, so each name is masked where it lies.
#include "report/from_state/masking.h"

#include <algorithm>
#include <cstring>

#include "base/secrets.h"

namespace gpumemtrace::report {

void mask_secrets(ledger::StateImage& image) {
  const size_t names_end = image.strings.size();
  // The arguments and the modules' paths move to the end, where they are not taken for names.
  std::vector<ledger::NoteRow*> arguments;
  std::vector<std::string> command;
  for (ledger::NoteRow& note : std::span(image.notes).subspan(1)) {
    if (note.type != ledger::NoteRow::Type::argument) continue;
    arguments.push_back(&note);
    command.emplace_back(image.text(note.text));
  }
  command = masked_command(std::move(command));
  for (size_t at = 0; at < command.size(); ++at) arguments[at]->text = image.add_text(command[at]);
  for (ledger::ModuleRow& module : image.modules) {
    if (const std::string path = image.text(module.path); quotes_url_or_option(path))
      module.path = image.add_text(path);
  }

  for (size_t at = 0; at < names_end;) {
    char* name = image.strings.data() + at;
    const size_t size_bytes = std::strlen(name);
    // A mask that is longer than its secret costs the name its last letters.
    if (quotes_url_or_option(name)) std::strncpy(name, masked_name(name).c_str(), size_bytes);
    at += size_bytes + 1;
  }
}

}  // namespace gpumemtrace::report
