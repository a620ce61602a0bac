#!/usr/bin/env bash
# Runs every formatter's check and linter over the files in git. Any finding fails.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

"$root/scripts/setup.sh" lint
use_unpacked_packages
cd "$root"
tools=$venv/bin

# over PATTERN... -- COMMAND...: runs the command on the files that match.
over() {
  local patterns=()
  while [[ $1 != -- ]]; do patterns+=("$1") && shift; done
  git ls-files -z -- "${patterns[@]}" | xargs -0 --no-run-if-empty "${@:2}"
}

say clang-format
over '*.c' '*.cpp' '*.cu' '*.h' -- "$tools/clang-format" --dry-run --Werror
say ruff
"$tools/ruff" check --quiet
"$tools/ruff" format --quiet --diff
say mypy
over '*.py' ':!tests/' -- "$tools/mypy"
say includes
"$tools/python" scripts/check_includes.py .
say shellcheck
over '*.sh' '*.bash' .ci/run -- shellcheck --external-sources
say biome
"$deps/biome/bin/biome" ci --error-on-warnings

say clang-tidy
configure -DBUILD_TESTING=ON "$@"
compile page_text
# clang-tidy reads each file that the build compiles, starting with the slow unity files.
sed -n 's/^ *"file": "\(.*\.c\(pp\|xx\)\?\)",\?$/\1/p' "$build/compile_commands.json" |
  awk -v generated="$build/" '/\/Unity\// { print 0, $0 } index($0, generated) != 1 { print 1, $0 }' |
  sort -u | cut -c 3- |
  xargs -d '\n' -n 1 -P "$(nproc)" clang-tidy -p "$build" --quiet --config-file=.clang-tidy \
    --extra-arg=-fno-caret-diagnostics --extra-arg=-Wno-unknown-warning-option
