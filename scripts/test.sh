#!/usr/bin/env bash
# Sets up, builds, and runs the unit tests and the end-to-end tests. Arguments go to CMake.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

"$root/scripts/setup.sh" test
use_unpacked_packages
configure -DBUILD_TESTING=ON "$@"
compile all

status=0
ctest --test-dir "$build" --parallel "$(nproc)" --output-on-failure --no-tests=error || status=1
cd "$root"
"$deps/venv/bin/python" -m pytest --build-dir="$build" || status=1
exit "$status"
