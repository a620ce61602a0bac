#!/usr/bin/env bash
# Builds dist/gpu-check, and a tar file of it: all that gpu-check.sh needs on an offline machine.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

bundle=$root/dist/gpu-check
limit_mib=40

"$root/scripts/setup.sh" test
use_unpacked_packages
configure -DBUILD_TESTING=ON
compile "${product_targets[@]}" test_programs

rm -rf "$bundle"
mkdir -p "$bundle"/{build,vendor/lib}
# Whole folders go in, so that a test finds each file that it reads in a checkout.
tar -c -C "$root" --exclude=__pycache__ README.md pyproject.toml cmake docs examples packaging \
  python schema scripts tests | tar -x -C "$bundle"
# gpu-check.sh builds the programs that link a runtime, with the nvcc of the machine it runs on.
(cd "$build" && tar -c --exclude=CMakeFiles --exclude='*.cmake' --exclude='*.[od]' \
  --exclude='*_static' --exclude='*_shared' \
  bin/gpumemtrace lib/libgpumemtrace.so lib/gpumemtrace tests/programs) | tar -x -C "$bundle/build"

venv_pip install --no-deps --no-compile --target "$bundle/vendor/python" \
  -r "$root/scripts/requirements/test.txt"
find "$bundle/vendor/python" -name '*.so' -delete

# The profiler loads libdw for files and lines, which the tests expect.
path=$(g++ -print-file-name=libdw.so.1)
[[ -f $path ]] || die "libdw.so.1 is not installed"
{ echo "$path" && ldd "$path" | awk '$3 ~ /^\// && $1 !~ /^libc\.so/ { print $3 }'; } |
  xargs cp --dereference --target-directory="$bundle/vendor/lib"

tar -czf "$bundle.tar.gz" -C "$root/dist" gpu-check
size_mib=$(du --apparent-size --block-size=1M "$bundle.tar.gz" | cut -f 1)
((size_mib < limit_mib)) || die "the tar file takes $size_mib MiB, and must stay under $limit_mib"
say "Wrote dist/gpu-check and dist/gpu-check.tar.gz ($size_mib MiB)"
