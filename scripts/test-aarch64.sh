#!/usr/bin/env bash
# Cross-compiles for AArch64, and runs the tests of the hooks under qemu-user.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

"$root/scripts/setup.sh" aarch64
use_unpacked_packages
configure_release aarch64 -DBUILD_TESTING=ON
from_conda_forge libdw-aarch64 lib/libdw.so.1 --platform linux-aarch64 elfutils
compile gpumemtrace gpumemtrace_cli sim test_programs
cd "$root"
sysroot=$GPUMEMTRACE_TOOLCHAIN/aarch64-conda-linux-gnu/sysroot
cp "$GPUMEMTRACE_TOOLCHAIN"/lib/gcc/*/*/libgcc_s.so.1 "$sysroot/lib64"
QEMU_LD_PREFIX=$sysroot LD_LIBRARY_PATH=$deps/libdw-aarch64/lib \
  "$deps/venv/bin/python" -m pytest --quiet --build-dir="$build" --emulator=qemu-aarch64 \
  tests/e2e/test_{allocations,graphs,pools,regions,virtual_memory}.py "$@"
