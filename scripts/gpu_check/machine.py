"""What the machine has, and the variables with which a program uses its GPU or the simulator."""

import ctypes
import importlib.metadata
import importlib.util
import os
import platform
import shutil
import sysconfig
import time
from pathlib import Path

from .results import Gap

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
COMMAND = BUILD / "bin/gpumemtrace"
PROFILER = BUILD / "lib/libgpumemtrace.so"
SIMULATOR = BUILD / "lib/gpumemtrace/sim"
PROGRAMS = BUILD / "tests/programs"
SCRIPTS = ROOT / "tests/programs/gpu_check"


def lacking(*packages: str) -> Gap | None:
    absent = [name for name in packages if importlib.util.find_spec(name) is None]
    return Gap(f"python3 lacks {' and '.join(absent)}") if absent else None


def joined(*folders: object) -> str:
    return ":".join(str(folder) for folder in folders if folder)


def release_of(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "none"


class Machine:
    def __init__(self, simulated: bool, scratch: Path) -> None:
        self.simulated = simulated
        # A rehearsal may share its processors, and a limit is not what it is meant to try.
        self.patience = 20 if simulated else 1
        home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
        self.search_path = joined(os.environ.get("PATH"), home / "bin")
        self.nvcc = self.tool("nvcc")
        self.toolkit = Path(self.nvcc).resolve().parents[1] if self.nvcc else home
        self.runtime = self.library("cudart")
        cupti = os.environ.get("GPUMEMTRACE_CUPTI_LIBRARY") or self.library("cupti")
        # For a program that must have CUPTI. Elsewhere the profiler searches for it.
        self.names_cupti = {"GPUMEMTRACE_CUPTI_LIBRARY": cupti} if cupti and not simulated else {}
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GPUMEMTRACE_") or name == "GPUMEMTRACE_CUPTI_LIBRARY"
        }
        lent = self._lend_libraries(scratch / "lent")
        self.environment["LD_LIBRARY_PATH"] = joined(os.environ.get("LD_LIBRARY_PATH"), lent)
        self.environment["PYTHONUNBUFFERED"] = "1"

    def tool(self, name: str) -> str | None:
        return shutil.which(name, path=self.search_path)

    def library(self, name: str) -> Path | None:
        """One of NVIDIA's libraries, from the toolkit or else from Python's packages."""
        wheels = sorted(Path(sysconfig.get_path("platlib")).glob("nvidia/*/lib"))
        own = [*sorted(self.toolkit.glob("lib*")), *self.toolkit.glob("lib/*-linux-gnu")]
        for folder in (*own, self.toolkit / "extras/CUPTI/lib64", *wheels):
            files = [it for it in folder.glob(f"lib{name}.so.*") if it.stem == f"lib{name}.so"]
            if files:
                return max(files)
        return None

    def _lend_libraries(self, folder: Path) -> Path:
        """Fills a folder with what the bundle's programs need and the loader cannot find."""
        folder.mkdir()
        for path in (*ROOT.glob("vendor/lib/*"), *filter(None, [self.runtime])):
            try:
                ctypes.CDLL(path.name)
            except OSError:
                (folder / path.name).symlink_to(path)
        return folder

    def gpu_variables(self, stand_ins: bool) -> dict[str, str]:
        """In a rehearsal, these put the simulator in the GPU's place, with no profiler."""
        if not self.simulated:
            return {}
        search = joined(SIMULATOR, self.environment["LD_LIBRARY_PATH"])
        variables = {"GPUMEMTRACE_SIM": "2xh100", "LD_LIBRARY_PATH": search}
        if stand_ins:
            runtimes = sorted(SIMULATOR.glob("libcudart.so.1[0-9]"), reverse=True)
            variables["LD_PRELOAD"] = joined(*runtimes, *SIMULATOR.glob("lib*_stand_in.so.1"))
            variables["GPUMEMTRACE_CUPTI_LIBRARY"] = str(SIMULATOR / "libcupti.so.13")
        return variables

    def description(self) -> str:
        what = "**A rehearsal on the simulator. It shows nothing about hardware.** "
        packages = ", ".join(f"{name} {release_of(name)}" for name in ("torch", "jax"))
        return (
            f"{what if self.simulated else ''}{time.strftime('%F %T UTC', time.gmtime())}, "
            f"{platform.platform()}, Python {platform.python_version()}, {packages}."
        )
