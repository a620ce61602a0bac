#!/usr/bin/env bash
# Sets up, builds, and runs the unit tests and the end-to-end tests. Arguments go to CMake,
# except for a first --pytorch, which adds the tests that need PyTorch (a download of several GB).
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

level="test" pytorch=()
if [[ ${1:-} == --pytorch ]]; then level=pytorch pytorch=(--pytorch="$deps/pytorch/bin/python") && shift; fi

"$root/scripts/setup.sh" "$level"
use_unpacked_packages
configure -DBUILD_TESTING=ON "$@"
compile all

status=0
ctest --test-dir "$build" --parallel "$(nproc)" --output-on-failure --no-tests=error || status=1
cd "$root"
"$deps/venv/bin/python" -m pytest --build-dir="$build" "${pytorch[@]}" || status=1
exit "$status"
