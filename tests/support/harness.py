"""Runs a program under the profiler, on the simulated GPU or a real one, and reads what it left."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from schemas import load_checked

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "tests/programs"
KiB, MiB, GiB = 1 << 10, 1 << 20, 1 << 30


def unavailable(what):
    """Skips a test for want of a download, or fails it if GPUMEMTRACE_REQUIRE_ALL is 1."""
    if os.environ.get("GPUMEMTRACE_REQUIRE_ALL") == "1":
        pytest.fail(f"{what} is missing, and GPUMEMTRACE_REQUIRE_ALL is set")
    pytest.skip(f"NOT TESTED: {what} is missing; scripts/setup.sh installs it where it can")


def one(items, **fields):
    """The only item that has these fields."""
    found = [item for item in items if all(item.get(k) == v for k, v in fields.items())]
    assert len(found) == 1, f"{len(found)} items with {fields} in {json.dumps(items)[:3000]}"
    return found[0]


def expect(item, **fields):
    """Asserts several fields at once, so that a failure shows them all."""
    __tracebackhide__ = True
    assert {key: item.get(key) for key in fields} == fields


def assert_contains(new, old, where="report"):
    """Asserts that `new` has every field of `old`, with the same value. It may have more."""
    if isinstance(old, dict):
        for key in old:
            assert_contains(new[key], old[key], f"{where}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for new_item, old_item in zip(new, old, strict=True):
            assert_contains(new_item, old_item, where)
    else:
        assert new == old, where


def functions(origin):
    return [frame.get("function") for frame in origin["stack"]]


def line_of(source, text):
    """The number of the only line of a source file that holds this text."""
    lines = source.read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if text in line)
    return number


def exports(library):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return {line.split()[-1].split("@")[0] for line in listing.splitlines()}


def load_report(path):
    """Reads a report, and checks it against the schema."""
    return load_checked(path, "report")


@dataclass
class Run:
    """One finished command. The accessors read the report of the process that was started."""

    pid: int
    status: int
    stdout: str
    stderr: str
    folder: Path

    def __post_init__(self):
        self.reports = {path: load_report(path) for path in self.folder.glob("*.json")}
        self.notes = {k: int(v) for k, v in re.findall(r"^(\w+)=(\d+)$", self.stdout, re.M)}

    @property
    def path(self):
        own = [path for path, r in self.reports.items() if r["process"]["pid"] == self.pid]
        paths = own or list(self.reports)
        assert len(paths) == 1, f"{len(paths)} reports. stderr:\n{self.stderr}"
        return paths[0]

    @property
    def report(self):
        return self.reports[self.path]

    @property
    def cupti(self):
        return self.report["sources"]["cupti"]

    @property
    def warnings(self):
        return "\n".join(self.report["warnings"])

    def device(self, ordinal=0):
        return one(self.report["devices"], ordinal=ordinal)

    def leak(self, **fields):
        return one(self.report["leaks"], **fields)

    def handles(self, handle_type):
        return one(self.report["handles"], type=handle_type)

    def region(self, *path, domain=""):
        return one(self.report["regions"], path=list(path), domain=domain)

    def usage(self, *path, domain="", device=0):
        """A region's figures for one device."""
        return one(self.region(*path, domain=domain)["devices"], ordinal=device)

    def stages(self):
        """Device 0's live bytes at each `stage` of a scenario."""
        return {
            region["path"][-1]: sum(
                d["before_bytes"] for d in region["devices"] if d["ordinal"] == 0
            )
            for region in self.report["regions"]
        }


class Lab:
    """What the `lab` fixture gives a test. Each command runs in a new, empty folder.

    Keyword arguments in capitals are environment variables; lower-case ones are the profiler's
    settings, so cupti="off" sets GPUMEMTRACE_CUPTI.
    """

    def __init__(self, build, folder, real_gpus=None, recordings=None, emulator=None):
        self.build = build
        self.folder = folder
        self.emulator = emulator
        self.real_gpus = real_gpus
        self.recordings = recordings
        self.library = build / "lib/libgpumemtrace.so"
        self.sim = build / "lib/gpumemtrace/sim"
        self.programs = build / "tests/programs"
        self.commands = 0
        self.timeout_s = 180

    def execute(self, *command, status=0, **variables):
        """Runs any command, and asserts its exit status unless that is None."""
        self.commands += 1
        folder = self.folder / str(self.commands)
        folder.mkdir()
        environment = {k: v for k, v in os.environ.items() if not k.startswith("GPUMEMTRACE_")}
        if self.real_gpus and "GPUMEMTRACE_CUPTI_LIBRARY" in os.environ:
            variables.setdefault("cupti_library", os.environ["GPUMEMTRACE_CUPTI_LIBRARY"])
        if not self.real_gpus:
            environment.pop("CUDA_VISIBLE_DEVICES", None)
        for name, value in variables.items():
            environment[name if name.isupper() else f"GPUMEMTRACE_{name.upper()}"] = str(value)
        if self.emulator:  # The loader's variables are for the program, not for the emulator.
            names = [name for name in environment if name.startswith("LD_")]
            settings = [
                word for name in names for word in ("-E", f"{name}={environment.pop(name)}")
            ]
            command = (self.emulator, *settings, *command)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "errors": "replace"}
        command = [str(word) for word in command]
        with subprocess.Popen(command, cwd=folder, env=environment, **pipes) as process:
            try:
                stdout, stderr = process.communicate(timeout=self.timeout_s)
            finally:
                process.kill()
        assert status in (None, process.returncode), f"exit {process.returncode}:\n{stdout}{stderr}"
        return Run(process.pid, process.returncode, stdout, stderr, folder)

    def on_gpu(self, *command, gpus=1, **options):
        """Runs a program with no profiler on this many devices."""
        if self.real_gpus is None:
            search = filter(None, [str(self.sim), os.environ.get("LD_LIBRARY_PATH")])
            options = {"sim": f"{gpus}xh100", "LD_LIBRARY_PATH": ":".join(search)} | options
        elif self.real_gpus < gpus:
            pytest.skip(f"needs {gpus} GPUs")
        return self.execute(*command, **options)

    def trace(self, *command, **options):
        """Runs a program with the library preloaded, as a user would."""
        options = {"LD_PRELOAD": self.library} | options
        if not self.recordings or "log" in options:
            return self.on_gpu(*command, **options)
        recording = f"{self.recordings}.{self.commands + 1}.%p.rec"
        keeping = {"log": "trace", "status": None}
        run = self.on_gpu(*command, **{"record": recording} | options | keeping)
        self._keep_events(run)
        assert options.get("status", 0) in (None, run.status), f"exit {run.status}:\n{run.stderr}"
        return run

    def _keep_events(self, run):
        """Moves the raw events from stderr to a file, and each report next to its recording."""
        stem = f"{self.recordings}.{self.commands}"
        Path(f"{stem}.events").write_text(run.stderr)
        run.stderr = re.sub(r"(?m)^(hook|cupti|gpumemtrace: recording to) .*\n", "", run.stderr)
        for path, report in run.reports.items():
            shutil.copy(path, f"{stem}.{report['process']['pid']}.rec.json")

    def scenario(self, name, *arguments, program="driver", **options):
        """Traces one scenario of tests/programs."""
        return self.trace(self.programs / program, name, *arguments, **options)

    def cli(self, *arguments, **options):
        return self.execute(self.build / "bin/gpumemtrace", *arguments, **options)

    def plugin_named(self, file):
        """A stand-in for one of the libraries that allocate on a program's behalf."""
        return shutil.copy(self.programs / "libplugin.so", self.folder / file)

    def nvidia_library(self, file):
        """The path of one of NVIDIA's own libraries, in the toolkit or in a downloaded wheel."""
        cache = (self.build / "CMakeCache.txt").read_text()
        toolkit = Path(re.search(r"^GPUMEMTRACE_CUDA_ROOT:\w+=(.*)", cache, re.M)[1])
        found = [*toolkit.glob(f"lib*/{file}"), *ROOT.glob(f".deps/cuda*/nvidia/*/lib/{file}")]
        return found[0] if found else unavailable(file)

    def hooks(self):
        """The driver functions that the library wraps."""
        return sorted(name for name in exports(self.library) if re.match(r"cu[A-Z]", name))
