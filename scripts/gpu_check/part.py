"""Runs the commands of one part, so that none can keep the others from running."""

import contextlib
import itertools
import json
import math
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from .machine import PROFILER, Machine, joined
from .results import Figure, Gap, Kind, Section, Verdict

Case = TypeVar("Case")
Answer = TypeVar("Answer")
WORKERS = min(8, len(os.sched_getaffinity(0)))


@dataclass
class Done:
    """A command that has ended, or that was never started."""

    trouble: Gap | None
    output: str = ""
    folder: Path | None = None

    def note(self, key: str) -> Figure:
        """A figure that the program printed as `KEY=value`, unless it printed `KEY failed: why`."""
        if found := re.search(rf"(?m)^{key}=(-?\d+)$", self.output):
            return int(found[1])
        if found := re.search(rf"(?m)^{key} failed: (.*)", self.output):
            return Gap(found[1])
        return self.trouble or Gap(f"the program gave no {key}")

    @cached_property
    def report(self) -> Any:
        paths = list(self.folder.glob("run.*.rec.json")) if self.folder else []
        if len(paths) != 1:
            return self.trouble or Gap(f"the run left {len(paths)} reports")
        try:
            return json.loads(paths[0].read_text("utf-8"))
        except ValueError:
            return Gap("the report is not JSON")

    def field(self, *path: str | int) -> Any:
        """A field of the report, or a Gap. A name picks the item of a list that has that name."""
        value = self.report
        for step in path:
            if isinstance(value, Gap):
                break
            if isinstance(value, list):
                value = {item.get("name"): item for item in value} | dict(enumerate(value))
            value = value.get(step, Gap(f"the report has no {step}"))
        return value


class Part:
    def __init__(
        self,
        machine: Machine,
        section: Section,
        folder: Path,
        deadline: float,
        only: str = "",
        brief: bool = False,
    ) -> None:
        self.machine, self.section, self.folder = machine, section, folder
        self.deadline, self.only, self.brief = deadline, only, brief
        # What a command needs if --brief is to leave it out.
        self.full_check = Gap("--brief leaves it out") if brief else None
        self.numbers = itertools.count(1)
        folder.mkdir()

    def left_s(self) -> float:
        return self.deadline - time.monotonic()

    def chosen(self, cases: Mapping[str, Case], in_brief: int) -> dict[str, Case]:
        """The cases that the options ask for. --brief runs only the first few."""
        named = [(name, case) for name, case in cases.items() if self.only in name]
        return dict(named[:in_brief] if self.brief else named)

    def run(
        self,
        name: str,
        *command: object,
        limit_s: float,
        variables: Mapping[str, object] | None = None,
        needs: Gap | None = None,
        may_fail: bool = False,
        keep_s: float | None = None,
    ) -> Done:
        """Runs a command in a folder of its own. It leaves `keep_s` of the part's time, or half."""
        room_s = self.left_s() / 2 if keep_s is None else self.left_s() - keep_s
        limit_s = math.floor(min(limit_s * self.machine.patience, room_s))
        if needs or limit_s < 1:
            return Done(needs or Gap("no time was left"))
        folder = self.folder / f"{next(self.numbers):03}-{re.sub(r'[^A-Za-z0-9]+', '_', name)[:80]}"
        folder.mkdir()
        # `timeout` makes a process group, so the command's children end with it.
        words: list[object] = ["timeout", "--signal=KILL", limit_s, "env"]
        words += [f"{key}={value}" for key, value in (variables or {}).items()]
        started = time.monotonic()
        with (folder / "output.txt").open("w+", encoding="utf-8", errors="replace") as log:
            process = subprocess.Popen(
                [str(word) for word in (*words, *command)],
                cwd=folder,
                env=self.machine.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            try:
                status = process.wait()
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            log.seek(0)
            output = log.read()
        if status == 0:
            return Done(None, output, folder)
        ending = f"ended with signal {-status}" if status < 0 else f"exited with {status}"
        if time.monotonic() - started >= limit_s:
            ending = f"was stopped after {limit_s} s"
        if not may_fail:
            self.section.block(f"`{name}` {ending}", output, Verdict(Kind.FAILED))
        return Done(Gap(f"{name} {ending}"), output, folder)

    def on_gpu(
        self,
        name: str,
        *command: object,
        traced: bool = False,
        records: bool = True,
        stand_ins: bool = False,
        variables: Mapping[str, object] | None = None,
        **options: Any,
    ) -> Done:
        """`stand_ins` is for a program that uses NVIDIA's libraries, which a rehearsal replaces."""
        settings: dict[str, object] = {**self.machine.gpu_variables(stand_ins), **(variables or {})}
        if traced:
            settings["LD_PRELOAD"] = joined(PROFILER, settings.get("LD_PRELOAD"))
            # The tests replay any pair of files with such names that is put among the fixtures.
            settings["GPUMEMTRACE_OUTPUT"] = "run.%p.rec.json"
            settings["GPUMEMTRACE_SUMMARY"] = "summary.txt"
            settings |= {"GPUMEMTRACE_RECORD": "run.%p.rec"} if records else {}
        return self.run(name, *command, variables=settings, **options)


def side_by_side(work: Callable[[Case], Answer], cases: Iterable[Case]) -> Iterable[Answer]:
    """Gives the answers in order, each as soon as it is ready."""
    pool = ThreadPoolExecutor(WORKERS)
    answers = pool.map(work, cases)
    pool.shutdown(wait=False)
    return answers
