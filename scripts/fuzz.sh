#!/usr/bin/env bash
# Fuzzes the readers of state files, recordings and snapshots with libFuzzer, for this long each.
# usage: scripts/fuzz.sh [SECONDS]
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

"$root/scripts/setup.sh" lint
use_unpacked_packages

build=$root/build-fuzz
configure -DBUILD_TESTING=OFF -DGPUMEMTRACE_FUZZ=ON -DCMAKE_C_COMPILER=clang \
  -DCMAKE_CXX_COMPILER=clang++ -DGPUMEMTRACE_SANITIZE=address,undefined,fuzzer-no-link
compile fuzzer
for format in state rec pickle; do
  corpus=$build/corpus-$format
  mkdir -p "$corpus"
  if [[ $format == pickle ]]; then
    python3 "$root/tests/support/snapshots.py" "$corpus/seed"
  else
    cp "$root"/tests/fixtures/*."$format" "$corpus"
  fi
  "$build/bin/fuzzer" -seed=1 -max_total_time="${1:-600}" -timeout=20 -verbosity=0 -print_funcs=0 \
    -print_final_stats=1 -artifact_prefix="$build/" "$corpus"
done
