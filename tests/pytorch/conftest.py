"""Runs the scripts of tests/programs/pytorch as a user would, with `gpumemtrace run`."""

import pytest
from harness import SOURCES


@pytest.fixture
def python(lab, request):
    """Runs the interpreter that has PyTorch. `flags` are those of `run`."""
    lab.timeout_s = 300

    def run(*arguments, gpus=1, model="h100", flags=(), **options):
        if lab.real_gpus is None:
            flags = (f"--sim={gpus}x{model}", *flags)
        elif lab.real_gpus < gpus:
            pytest.skip(f"needs {gpus} GPUs")
        command = (request.config.option.pytorch, *arguments)
        return lab.cli("run", *flags, "--", *command, **options)

    return run


@pytest.fixture
def scripts():
    return SOURCES / "pytorch"
