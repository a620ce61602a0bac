// Whatever the bytes, reading them as a state file or a recording gives a report or an Error, and
// the JSON of that report can be read again.
#include "ledger/events/encoding.h"
#include "ledger/playback.h"
#include "report/from_state/build.h"
#include "report/json/json.h"
#include "report/summary/summary.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace gpumemtrace;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  ledger::StateImage image;
  try {
    image = bytes.starts_with(ledger::recording_magic) ? ledger::play_recording(bytes)
                                                       : ledger::parse_state(bytes);
  } catch (const Error&) {
    return 0;
  }
  const report::Report built = report::build_report(std::move(image));
  report::to_table(built, {.full = true});
  report::from_json(report::to_json(built));
  return 0;
}
