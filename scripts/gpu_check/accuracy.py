"""Real runs beside dry runs of the workloads in tests/bench/accuracy_workloads."""

import itertools
import json
import re
import runpy
import sys
from typing import Any

from .dry_run import dry_run, simulated_card
from .machine import ROOT, lacking
from .part import Done, Part, side_by_side
from .results import Figure, Gap, in_mib, measured

BENCH = ROOT / "tests/bench"
FIGURES = "tensors", "reserved", "device"


def workloads() -> dict[str, Any]:
    """The scripts take turns, so that every kind of model is tried before time can run out."""
    rows = runpy.run_path(str(BENCH / "accuracy_rows.py"))["WORKLOADS"]
    scripts = [list(own) for _, own in itertools.groupby(rows, lambda it: it.command.split()[0])]
    scripts.sort(key=lambda own: "course_model" not in own[0].command)  # It starts the quickest.
    turns = itertools.chain.from_iterable(itertools.zip_longest(*scripts))
    return {row.name: row for row in turns if row}


def figure_of(done: Done, name: str) -> Figure:
    printed = re.search(r"(?m)^figures: (.*)", done.output)
    return int(json.loads(printed[1])[name]) if printed else done.trouble or Gap("no figures")


def errors(real: list[Figure], dry: list[Figure]) -> str:
    return ", ".join(
        "exact" if ours == true else f"{ours / true - 1:+.2%}"
        for true, ours in zip(real, dry, strict=True)
        if isinstance(true, int) and isinstance(ours, int)
    )


def run(part: Part) -> None:
    card, rows = simulated_card(part), part.chosen(workloads(), in_brief=1)

    def command_of(row: Any) -> tuple[list[object], Gap | None]:
        script, *arguments = row.command.split()
        needs = Gap(f"it takes {row.ranks} GPUs") if row.ranks > 1 else lacking(*row.packages)
        return [sys.executable, BENCH / "accuracy_workloads" / script, *arguments], needs

    def run_dry(row: Any) -> Done:
        command, needs = command_of(row)
        return dry_run(part, row.name, card, *command, needs=needs, limit_s=90)

    part.section.text(
        "Peak MiB, on the GPU with no profiler and then in the dry run. The verdict has the dry "
        "run's errors, which are negative where the GPU needed more."
    )
    part.section.table("Workload", *(title for name in FIGURES for title in (name, "dry run")))
    # The dry runs need no GPU, so they run beside the real ones, which have it to themselves.
    dry_runs = iter(side_by_side(run_dry, rows.values()))
    for name, row in rows.items():
        command, needs = command_of(row)
        done = part.on_gpu(name, *command, stand_ins=True, needs=needs, limit_s=60)
        real, dry = ([figure_of(it, key) for key in FIGURES] for it in (done, next(dry_runs)))
        cells = [in_mib(figure) for pair in zip(real, dry, strict=True) for figure in pair]
        part.section.row(name, *cells, verdict=measured(*real, *dry, detail=errors(real, dry)))
