#!/usr/bin/env bash
# Sets up, builds and profiles examples/leak.cu: on the GPU if there is one, else on a simulated one.
# Arguments go to CMake.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

"$root/scripts/setup.sh" build
use_unpacked_packages
configure_product "$@"
compile "${product_targets[@]}" example_leak

oldest_driver_for_cuda_13=580
if (($(gpu_driver_version || echo 0) >= oldest_driver_for_cuda_13)); then
  say "Profiling examples/leak.cu on the GPU"
  where=()
else
  say "No GPU with a driver for CUDA 13: profiling examples/leak.cu on the simulated GPU"
  where=(--sim)
fi
"$build/bin/gpumemtrace" run "${where[@]}" -o "$build/demo.json" -- "$build/examples/leak"
