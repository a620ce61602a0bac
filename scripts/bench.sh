#!/usr/bin/env bash
# Measures the profiler's cost beside its peers. Use an idle machine.
# usage: scripts/bench.sh [--pytorch] [--only PART]... [--rounds N]
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

pytorch=()
if [[ ${1:-} == --pytorch ]]; then
  "$root/scripts/setup.sh" pytorch
  pytorch=(--pytorch "$deps/pytorch/bin/python") && shift
fi
"$root/scripts/setup.sh" bench
use_unpacked_packages
configure -DBUILD_TESTING=ON
compile gpumemtrace_cli sim pairs
python3 "$root/tests/bench/overhead.py" --build-dir "$build" "${pytorch[@]}" "$@"
