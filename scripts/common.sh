# shellcheck shell=bash disable=SC2034
# What the scripts share: folders, messages, the build, and the test for a GPU. To be sourced.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
deps=$root/.deps
venv=$deps/venv
build=${GPUMEMTRACE_BUILD_DIR:-$root/build}
# Python compiles only those of the installed modules that are imported, and must keep the result.
unset PYTHONDONTWRITEBYTECODE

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

# As configure, but a new folder leaves out the tests, whose packages may not be installed.
configure_product() {
  if [[ -f $build/CMakeCache.txt ]]; then configure "$@"; else configure -DBUILD_TESTING=OFF "$@"; fi
}

# compile TARGET...
compile() { cmake --build "$build" --parallel "$(nproc)" --target "$@"; }

# What a user runs: the profiler, the command and the simulator.
product_targets=(gpumemtrace gpumemtrace_cli sim)

# run_tests CTEST_PATTERN PYTEST_ARGUMENT...: both kinds of test, on every core.
run_tests() {
  local status=0
  ctest --test-dir "$build" --tests-regex "$1" --parallel "$(nproc)" --output-on-failure \
    --no-tests=error || status=1
  # A file's tests stay in one process, since some of them share a long run.
  (cd "$root" && "$venv/bin/python" -m pytest --build-dir="$build" --numprocesses="$(nproc)" \
    --maxprocesses=8 --dist=loadfile "${@:2}") || status=1
  return "$status"
}

# venv_pip COMMAND ARGUMENT...: the pip of $venv, which is made first if need be.
venv_pip() {
  [[ -x $venv/bin/pip ]] || python3 -m venv "$venv" || return
  "$venv/bin/pip" "$1" --quiet --disable-pip-version-check "${@:2}"
}

# Prints the CUDA 13 folder that cmake/cuda.cmake will choose. Fails if there is none, or if that
# one lacks nvcc or CUPTI.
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

find_conda() { type -P micromamba || type -P mamba || type -P conda; }

# from_conda_forge FOLDER FILE ARGUMENT...: makes an environment in .deps/FOLDER, unless FILE is
# there already.
from_conda_forge() {
  local conda
  [[ -e $deps/$1/$2 ]] && return
  conda=$(find_conda) || return
  say "Installing ${*: -1} from conda-forge"
  "$conda" create --quiet --yes --prefix "$deps/$1" --override-channels --channel conda-forge \
    "${@:3}" >/dev/null
}

# configure_release ARCH [CMAKE_OPTION...]: in build-ARCH, with compilers that target glibc 2.28.
configure_release() {
  local platform=64 gcc=13
  [[ $1 == x86_64 ]] || platform=$1 gcc=14
  export GPUMEMTRACE_ARCH=$1 GPUMEMTRACE_TOOLCHAIN=$deps/toolchain-$1
  from_conda_forge "toolchain-$1" "bin/$1-conda-linux-gnu-g++" "sysroot_linux-$platform=2.28" \
    "gxx_impl_linux-$platform=$gcc" || die "could not install the compilers with micromamba, mamba or conda"
  from_conda_forge "toolchain-$1-zlib" lib/libz.a --platform "linux-$platform" --no-deps zlib=1.3.1
  build=$root/build-$1
  configure --toolchain "$root/cmake/release_toolchain.cmake" "${@:2}"
}
