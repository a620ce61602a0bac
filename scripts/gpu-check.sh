#!/usr/bin/env bash
# Runs the end-to-end tests and the probes on a real GPU. See docs/gpu-check.md.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

usage='usage: scripts/gpu-check.sh [--sim] [RESULTS_FOLDER]'
limit_s=460
probes_limit_s=100

sim=()
if [[ ${1:-} == --sim ]]; then sim=(--sim) && shift; fi
[[ $# -le 1 && ${1:-} != -* ]] || die "$usage"
results=$(realpath -m "${1:-$root/dist/gpu-check-results}")
((${#sim[@]})) || gpu_driver_version >/dev/null ||
  die "no GPU: nvidia-smi is missing or lists none. --sim rehearses the check without one."

# In a checkout, this makes the bundle and starts again inside it.
if [[ ! -d $root/vendor ]]; then
  "$root/scripts/gpu-bundle.sh"
  PATH=$PATH:$(cuda_root)/bin exec "$root/dist/gpu-check/scripts/gpu-check.sh" "${sim[@]}" "$results"
fi

build=$root/build
programs=$build/tests/programs
nvcc=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin type -P nvcc) || die "nvcc is not on the PATH"
toolkit=$(dirname "$(dirname "$(realpath "$nvcc")")")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$results/events"
export PYTHONPATH=$root/vendor/python${PYTHONPATH:+:$PYTHONPATH}
unset GPUMEMTRACE_REQUIRE_ALL

# Puts on the loader's path those of the bundle's libraries that the machine lacks, and no others.
lend_missing_libraries() {
  local library
  for library in "$root"/vendor/lib/*; do
    python3 -c 'import ctypes, sys; ctypes.CDLL(sys.argv[1])' "${library##*/}" 2>/dev/null ||
      ln -s "$library" "$scratch"
  done
  export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$scratch
}

# Prints the toolkit's CUPTI, or else the one that came with PyTorch.
find_cupti() {
  local packages path
  packages=$(python3 -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
  for path in "$toolkit"/{lib64,lib,extras/CUPTI/lib64}/libcupti.so.1[0-9] \
    "$packages"/nvidia/*/lib/libcupti.so.1[0-9]; do
    if [[ -e $path ]]; then echo "$path" && return; fi
  done
  die "found no libcupti: name one in GPUMEMTRACE_CUPTI_LIBRARY"
}

# build_with_nvcc NAME SOURCE...: NAME_static and NAME_shared.
build_with_nvcc() {
  local options=(-g -std=c++17 -I "$toolkit/include" "${nvcc_options[@]}")
  "$nvcc" "${options[@]}" -cudart static -o "$programs/$1_static" "${@:2}"
  "$nvcc" "${options[@]}" -cudart none -o "$programs/$1_shared" "${@:2}" \
    -Xlinker "$shared_runtime" -Xlinker -rpath -Xlinker "$(dirname "$shared_runtime")"
}

lend_missing_libraries
shared_runtime=$(find "$toolkit"/lib*/ -maxdepth 2 -name 'libcudart.so.1[0-9]' | sort | tail -n 1)
[[ -n $shared_runtime ]] || die "found no libcudart.so beside $nvcc"
if ((${#sim[@]})); then
  nvcc_options=(-L "$build/lib/gpumemtrace/sim" -L "$(dirname "$shared_runtime")")
  pytest_options=()
  libraries=$build/lib/gpumemtrace/sim
  echo "A rehearsal on the simulated GPU. It shows nothing about hardware." >"$results/machine.txt"
else
  nvcc_options=(-arch=native -L "$(dirname "$shared_runtime")")
  pytest_options=(--real-gpu)
  libraries=$(dirname "$shared_runtime")
  GPUMEMTRACE_CUPTI_LIBRARY=${GPUMEMTRACE_CUPTI_LIBRARY:-$(find_cupti)}
  export GPUMEMTRACE_CUPTI_LIBRARY
  { nvidia-smi && echo "$GPUMEMTRACE_CUPTI_LIBRARY"; } >"$results/machine.txt"
fi
"$nvcc" --version >>"$results/machine.txt"

say "Building with $nvcc"
cd "$root"
build_with_nvcc leak examples/leak.cu
build_with_nvcc statics tests/programs/statics.cu
build_with_nvcc runtime tests/programs/{runtime,scenario}.cpp

status=0
say "Asking the open questions"
python3 scripts/gpu_probes.py "${sim[@]}" --limit-s "$probes_limit_s" --libraries "$libraries" \
  "$build" >"$results/answers.md" || status=1

tests=(tests/e2e)
if python3 -c 'import sys, torch; sys.exit(not torch.version.cuda)' 2>/dev/null; then
  tests+=(tests/pytorch --pytorch=python3)
else
  echo "NOT TESTED: PyTorch, since python3 has no CUDA build of it" | tee -a "$results/machine.txt"
fi

say "Running the tests"
PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 timeout --signal=INT --kill-after=10 $((limit_s - SECONDS)) \
  python3 -m pytest "${tests[@]}" -m 'not no_gpu and not sim_only' -p no:cacheprovider --tb=short \
  "${pytest_options[@]}" --record="$results/events" 2>&1 | tee "$results/tests.txt" || status=1

# One file travels more easily than hundreds.
tar -czf "$results/events.tar.gz" -C "$results" --remove-files events
say "Took $SECONDS s. Results are in $results"
exit "$status"
