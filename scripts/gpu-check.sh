#!/usr/bin/env bash
# Checks the profiler and the simulator against a real GPU. See docs/gpu-check.md.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

has_option() { [[ " $options " == *" $1 "* ]]; }
options=$*
export GPU_CHECK_RESULTS=${GPU_CHECK_RESULTS:-$root/dist/gpu-check-results}

if ! has_option --help && ! has_option -h; then
  has_option --sim || gpu_driver_version >/dev/null ||
    die "no GPU: nvidia-smi is missing or lists none. --sim rehearses the check without one."
  # In a checkout, this makes the bundle and starts again inside it.
  if [[ ! -d $root/vendor ]]; then
    "$root/scripts/gpu-bundle.sh"
    PATH=$PATH:$(cuda_root)/bin exec "$root/dist/gpu-check/scripts/gpu-check.sh" "$@"
  fi
fi

# PYTHONPATH stays as it is, since the programs that are checked inherit it.
exec python3 -c 'import sys; sys.path[0] = sys.argv.pop(1)
from gpu_check.main import main; sys.exit(main())' "$root/scripts" "$@"
