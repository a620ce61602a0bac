// Whatever the bytes, reading them as a state file, a recording or a snapshot gives a report or an
// Error, and the JSON of that report can be read again.
#include "ledger/events/encoding.h"
#include "ledger/playback.h"
#include "report/from_state/build.h"
#include "report/json/json.h"
#include "report/snapshot/snapshot.h"
#include "report/summary/summary.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace gpumemtrace;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  report::Report built;
  try {
    if (bytes.starts_with(report::snapshot::pickle_start)) {
      built = report::report_from_snapshot(report::snapshot::read_pickle(bytes));
    } else {
      built = report::build_report(bytes.starts_with(ledger::recording_magic)
                                       ? ledger::play_recording(bytes)
                                       : ledger::parse_state(bytes));
    }
  } catch (const Error&) {
    return 0;
  }
  report::to_table(built, {.full = true});
  report::from_json(report::to_json(built));
  return 0;
}
