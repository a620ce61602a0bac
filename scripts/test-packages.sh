#!/usr/bin/env bash
# Installs gpumemtrace in each of its four ways, into clean folders, and finds the example's leak
# with each. Run as root, it does the finding as the user nobody.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

"$root/scripts/package.sh"
configure
compile example_leak
place=$(mktemp -d)
trap 'rm -rf "$place"' EXIT
chmod 777 "$place"
cp "$build/examples/leak" "$place"
cd "$place"
as_user=(env -i PATH=/usr/bin:/bin)
((EUID != 0)) || as_user=(setpriv --reuid=65534 --regid=65534 --clear-groups "${as_user[@]}")

# try WAY COMMAND LIBRARY_FOLDER
try() {
  local status=0
  "${as_user[@]}" "$2" doctor --sim >/dev/null || die "$1: doctor found a problem"
  "${as_user[@]}" "$2" run --sim --max-leak 0 -o "$1.json" -- ./leak 2>"$1.txt" >/dev/null || status=$?
  if ((status != 23)) || ! grep -q 'at leak.cu:' "$1.txt"; then die "$1: status $status: $(cat "$1.txt")"; fi
  "${as_user[@]}" "$2" report "$1.json" --format html -o "$1.html"
  "${as_user[@]}" LD_PRELOAD="$3/libgpumemtrace.so:$3/gpumemtrace/sim/libcudart.so.13" \
    LD_LIBRARY_PATH="$3/gpumemtrace/sim" ./leak 2>"$1.txt" >/dev/null
  grep -q '^Leaked' "$1.txt" || die "$1: the library alone found no leak"
  say "$1: works"
}

# try_pip WAY REQUIREMENT
try_pip() {
  /usr/bin/python3 -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check "$2"
  "${as_user[@]}" "$1/bin/python" -c 'import gpumemtrace; gpumemtrace.measure'
  try "$1" "$place/$1/bin/gpumemtrace" "$(echo "$place/$1"/lib/python*/site-packages/gpumemtrace/native/lib)"
}

arch=$(uname -m)
mkdir tarball consumer
tar -xzf "$root"/dist/gpumemtrace-*-"$arch".tar.gz -C tarball --strip-components=1
try tarball "$place/tarball/bin/gpumemtrace" "$place/tarball/lib"
cat >consumer/CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.22)
project(consumer NONE)
enable_testing()
find_package(gpumemtrace 0.1 REQUIRED)
gpumemtrace_add_test(NAME leak COMMAND ${CMAKE_SOURCE_DIR}/../leak GATE --sim --max-leak 1g)
END
cmake -S consumer -B consumer/build -DCMAKE_PREFIX_PATH="$place/tarball" >/dev/null
ctest --test-dir consumer/build --no-tests=error --quiet

dpkg-deb -x "$root"/dist/gpumemtrace_*_"$(dpkg --print-architecture)".deb deb
try deb "$place/deb/usr/bin/gpumemtrace" "$place/deb/usr/lib"
try_pip wheel "$(echo "$root"/dist/gpumemtrace-*_"$arch".whl)"
try_pip git "git+file://$root@$(git -C "$root" rev-parse HEAD)"
