#!/usr/bin/env bash
# Cross-compiles for AArch64, and runs the tests of the hooks under qemu-user.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

"$root/scripts/setup.sh" aarch64
use_unpacked_packages
configure_release aarch64 -DBUILD_TESTING=ON
compile "${product_targets[@]}" test_programs
cd "$root"
sysroot=$GPUMEMTRACE_TOOLCHAIN/aarch64-conda-linux-gnu/sysroot
cp "$GPUMEMTRACE_TOOLCHAIN"/lib/gcc/*/*/libgcc_s.so.1 "$sysroot/lib64"
# The sysroot has no libdw, so the two tests that ask for source lines are left out.
QEMU_LD_PREFIX=$sysroot \
  "$venv/bin/python" -m pytest --quiet --build-dir="$build" --emulator=qemu-aarch64 \
  tests/e2e/tracing/test_{allocations,graphs,pools,regions,virtual_memory}.py \
  -k 'not live_peak_and_leak and not unmapped_but_never_released' "$@"
