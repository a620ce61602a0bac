#!/usr/bin/env bash
# Sets up, builds, and runs the unit tests and the end-to-end tests. Arguments go to CMake,
# except for a first --pytorch, which adds the tests that need PyTorch (a download of several GB),
# or a first --frameworks, which adds those and the tests of TensorFlow, JAX, CuPy and NCCL.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

level="test" suites=()
if [[ ${1:-} =~ ^--(pytorch|frameworks)$ ]]; then
  level=${1#--} suites=(--pytorch="$deps/pytorch/bin/python")
  [[ $level == pytorch ]] || suites+=(--frameworks)
  shift
fi

"$root/scripts/setup.sh" "$level"
use_unpacked_packages
configure -DBUILD_TESTING=ON "$@"
compile all
run_tests . "${suites[@]}"
