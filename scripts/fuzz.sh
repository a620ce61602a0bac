#!/usr/bin/env bash
# Fuzzes each of our parsers with libFuzzer, for this long each. docs/development.md has the method.
# usage: scripts/fuzz.sh [SECONDS [TARGET...]]
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

seconds=${1:-600}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "'$seconds' is not a number of seconds"
targets=("${@:2}")
((${#targets[@]})) || targets=(state1 state2 recording snapshot suppressions report)

"$root/scripts/setup.sh" lint
use_unpacked_packages

build=$root/build-fuzz
configure -DBUILD_TESTING=OFF -DGPUMEMTRACE_FUZZ=ON -DCMAKE_C_COMPILER=clang \
  -DCMAKE_CXX_COMPILER=clang++ -DGPUMEMTRACE_SANITIZE=address,undefined
compile fuzzer

for target in "${targets[@]}"; do
  say "Fuzzing $target"
  corpus=$build/corpus/$target
  mkdir -p "$corpus"
  find "$root/tests/fuzz/found" -name "$target-*" -exec cp {} "$corpus" ';'
  [[ $target != snapshot ]] || python3 "$root/tests/support/snapshots.py" "$corpus"
  "$build/bin/fuzzer" --target="$target" --write-seeds="$corpus" -seed=1 -max_total_time="$seconds" \
    -entropic=0 -reload=0 -mutate_depth=2 -timeout=20 -verbosity=0 -print_funcs=0 -print_final_stats=1 \
    -artifact_prefix="$build/$target-" "$corpus"
done
