#!/usr/bin/env bash
# Fuzzes the state file's reader with libFuzzer. usage: scripts/fuzz.sh [SECONDS]
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

"$root/scripts/setup.sh" lint
use_unpacked_packages
corpus=$root/build-fuzz/corpus
mkdir -p "$corpus"
cp "$root"/tests/fixtures/*.state "$corpus"

build=$root/build-fuzz
configure -DBUILD_TESTING=OFF -DGPUMEMTRACE_FUZZ=ON -DCMAKE_C_COMPILER=clang \
  -DCMAKE_CXX_COMPILER=clang++ -DGPUMEMTRACE_SANITIZE=address,undefined,fuzzer-no-link
compile state_fuzzer
"$build/bin/state_fuzzer" -seed=1 -max_total_time="${1:-600}" -timeout=20 -verbosity=0 -print_funcs=0 \
  -print_final_stats=1 -artifact_prefix="$build/" "$corpus"
