#!/usr/bin/env bash
# Builds everything with ASan and UBSan, then with TSan, and runs the tests on each build.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

"$root/scripts/setup.sh" test
use_unpacked_packages
cd "$root"
(($#)) || set -- address,undefined thread

# The library is preloaded ahead of ASan's runtime, and keeps its tables until the process ends.
export ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0:handle_segv=0
export TSAN_OPTIONS=halt_on_error=1:die_after_fork=0:handle_segv=0:atexit_sleep_ms=0:report_thread_leaks=0
# The unwinder's test allocates inside a signal that it raises itself.
TSAN_OPTIONS+=":report_signal_unsafe=0:suppressions='$root/tests/tsan.supp'"
for sanitizers; do
  say "Sanitizers: $sanitizers"
  build=$root/build-${sanitizers%%,*}
  configure -DBUILD_TESTING=ON -DGPUMEMTRACE_SANITIZE="$sanitizers"
  compile all
  ctest --test-dir "$build" --parallel "$(nproc)" --output-on-failure --no-tests=error
  "$deps/venv/bin/python" -m pytest --quiet --build-dir="$build" -m "not no_sanitizer" tests/e2e
done
