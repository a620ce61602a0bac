// Whatever the bytes, reading them as a state file gives a report or a StateError.
#include "report/from_state/build.h"
#include "report/json/json.h"
#include "report/summary/summary.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace gpumemtrace;
  try {
    const report::Report built =
        report::build_report(ledger::parse_state({reinterpret_cast<const char*>(data), size}));
    report::to_json(built);
    report::to_table(built, {.full = true});
  } catch (const ledger::StateError&) {
    return 0;
  }
  return 0;
}
