# shellcheck shell=bash
# What the scripts share: folders, messages, the build, and the test for a GPU. To be sourced.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
deps=$root/.deps
build=${GPUMEMTRACE_BUILD_DIR:-$root/build}

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "$(basename "$0")" "$*" >&2
  exit 1
}

# Makes the packages that setup.sh unpacked for a user without root visible to the build.
use_unpacked_packages() {
  local usr=$deps/debs/usr libraries
  [[ -d $usr ]] || return 0
  libraries=$usr/lib/$(g++ -print-multiarch)
  export PATH=$usr/bin:$PATH
  export CMAKE_PREFIX_PATH=$usr${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
  export CPLUS_INCLUDE_PATH=$usr/include${CPLUS_INCLUDE_PATH:+:$CPLUS_INCLUDE_PATH}
  export LIBRARY_PATH=$libraries${LIBRARY_PATH:+:$LIBRARY_PATH}
  export LD_LIBRARY_PATH=$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

# configure [CMAKE_OPTION...]. A folder that exists keeps its generator.
configure() {
  local generator=(-G Ninja)
  [[ -f $build/CMakeCache.txt ]] && generator=()
  cmake -S "$root" -B "$build" "${generator[@]}" --log-level=WARNING "$@"
}

# compile TARGET...
compile() { cmake --build "$build" --parallel "$(nproc)" --target "$@"; }

# Prints the first CUDA 13 folder with headers, CUPTI and nvcc, in the order of cmake/cuda.cmake.
cuda_root() {
  local folder
  for folder in "$deps/cuda/nvidia/cu13" "${CUDA_HOME:-}" /usr/local/cuda; do
    grep -qs '^#define CUDA_VERSION 13' "$folder/include/cuda.h" || continue
    [[ -x $folder/bin/nvcc ]] || return 1
    [[ -f $folder/include/cupti.h || -f $folder/extras/CUPTI/include/cupti.h ]] || return 1
    echo "$folder"
    return
  done
  return 1
}

# Prints the driver's major version where there is a GPU, and fails elsewhere.
gpu_driver_version() {
  local versions
  versions=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null) &&
    [[ $versions =~ ^[0-9]+ ]] && echo "${BASH_REMATCH[0]}"
}
