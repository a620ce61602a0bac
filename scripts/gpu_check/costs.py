"""The cost of launches, allocations and training steps: no profiler, CUPTI off, and CUPTI on."""

import sys
from statistics import median_low

from .machine import PROGRAMS, SCRIPTS, lacking
from .part import Done, Part
from .results import Figure, Gap, measured

MODES = "no profiler", "off", "on"
ROUNDS = 3
NATIVE = {
    "launch_ns": "A launch",
    "waited_launch_ns": "A launch and a synchronize",
    "small_pair_ns": "cuMemAlloc and cuMemFree, 1 KiB",
    "large_pair_ns": "cuMemAlloc and cuMemFree, 64 MiB",
    "pool_pair_ns": "cuMemAllocAsync and cuMemFreeAsync",
    "device_used_bytes": "The device's memory in use, in bytes",
}
PYTORCH = {
    "tensor_ns": "Making and dropping a tensor",
    "small_step_ns": "A training step of small kernels",
    "large_step_ns": "A training step of large kernels",
}


def figure_of(done: Done, mode: str, key: str) -> Figure:
    """A time counts only if the report shows that the profiler ran in the mode that was asked."""
    state = mode if mode == "no profiler" else done.field("sources", "cupti", "state")
    if state == mode:
        return done.note(key)
    reason = done.field("sources", "cupti", "reason")
    return state if isinstance(state, Gap) else Gap(f"CUPTI was {state}: {reason}")


def middle(figures: list[Figure]) -> Figure:
    known = [figure for figure in figures if isinstance(figure, int)]
    return median_low(known) if known else figures[0]


def cell(figures: list[Figure], base: Figure) -> str:
    known, value = [figure for figure in figures if isinstance(figure, int)], middle(figures)
    if isinstance(value, Gap):
        return str(value)
    ratio = f", {value / base:.2f}x" if isinstance(base, int) and base else ""
    spread = f"{min(known):,} to {max(known):,}" if len(known) > 1 else "one process"
    return f"{value:,} ({spread}){ratio}"


def run_once(part: Part, program: str, mode: str) -> Done:
    variables: dict[str, object] = {} if mode == "no profiler" else {"GPUMEMTRACE_CUPTI": mode}
    repeats = 1 if part.machine.simulated else 20  # The simulator's times are worth nothing.
    needs = lacking("torch") or (None if mode == "on" else part.full_check)
    command: tuple[object, ...] = sys.executable, SCRIPTS / "training_step.py", repeats
    if program == "CUDA":
        command, needs = (PROGRAMS / "probes", "costs", 100 * repeats), None
        variables |= part.machine.names_cupti
    return part.on_gpu(
        f"{program}, {mode}",
        *command,
        traced=mode != "no profiler",
        records=False,
        stand_ins=program == "PyTorch",
        variables=variables,
        needs=needs,
        limit_s=15 if program == "CUDA" else 60,
    )


def run(part: Part) -> None:
    part.section.text(
        "Nanoseconds on the clock: the median of the processes, which took turns, with their "
        "range, and the ratio to no profiler."
    )
    part.section.table("Work", "No profiler", "CUPTI off", "CUPTI on")
    for program, titles in part.chosen({"CUDA": NATIVE, "PyTorch": PYTORCH}, in_brief=2).items():
        runs: dict[str, list[Done]] = {mode: [] for mode in MODES}
        for _ in range(1 if part.brief else ROUNDS):
            for mode, own in runs.items():
                if not own or not own[-1].trouble:  # A mode that hangs gets no second turn.
                    own.append(run_once(part, program, mode))
        for key, title in titles.items():
            columns = [[figure_of(done, mode, key) for done in runs[mode]] for mode in MODES]
            cells = [cell(figures, middle(columns[0])) for figures in columns]
            part.section.row(title, *cells, verdict=measured(*map(middle, columns)))
