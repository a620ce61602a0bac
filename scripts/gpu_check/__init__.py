"""The parts of scripts/gpu-check.sh. docs/gpu-check.md says what each one finds out."""
