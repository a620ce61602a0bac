"""Builds the programs that link a CUDA runtime, with the nvcc of the machine that runs them."""

import shlex
from pathlib import Path

from .machine import PROGRAMS, ROOT, SIMULATOR, Machine
from .part import Part, side_by_side
from .results import Gap

SOURCES = {
    "leak": ["examples/leak.cu"],
    "runtime": ["tests/programs/runtime.cpp", "tests/programs/scenario.cpp"],
    "statics": ["tests/programs/statics.cu"],
}
built: set[str] = set()


def recipe(machine: Machine, runtime: Path, name: str) -> str:
    """The shell's commands that make NAME_static and NAME_shared."""
    target = [] if machine.simulated else ["-arch=native"]
    search = ["-L", SIMULATOR] if machine.simulated else []
    sources = [ROOT / source for source in SOURCES[name]]
    objects = [f"{source.stem}.o" for source in sources]
    link = [machine.nvcc, "--no-device-link", *objects, *search, "-L", runtime.parent, "-o"]
    shared = [word for it in (runtime, "-rpath", runtime.parent) for word in ("-Xlinker", it)]
    options = ["-g", "-std=c++17", *target, "-I", machine.toolkit / "include"]
    commands: list[list[object]] = [
        [machine.nvcc, *options, "-c", *sources],
        [*link, PROGRAMS / f"{name}_static", "-cudart", "static"],
        [*link, PROGRAMS / f"{name}_shared", "-cudart", "none", *shared],
        ["rm", *objects],
    ]
    return " && ".join(shlex.join(map(str, command)) for command in commands)


def build(part: Part, *names: str) -> Gap | None:
    """Builds those that an earlier part has not, and says why if one is still missing."""

    def build_one(name: str) -> Gap | None:
        for link in ("static", "shared"):  # An earlier check may have been a rehearsal.
            (PROGRAMS / f"{name}_{link}").unlink(missing_ok=True)
        if not part.machine.nvcc or not part.machine.runtime:
            return Gap("nvcc or its libcudart.so was not found")
        commands = recipe(part.machine, part.machine.runtime, name)
        trouble = part.run(f"building {name}", "sh", "-c", commands, limit_s=60).trouble
        built.update([] if trouble else [name])
        return trouble

    troubles = list(side_by_side(build_one, [name for name in names if name not in built]))
    return next(filter(None, troubles), None)
