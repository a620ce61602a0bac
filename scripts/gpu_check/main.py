"""Checks the profiler and the simulator against a real GPU. See docs/gpu-check.md."""

import argparse
import os
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from . import accuracy, costs, evidence, leaks, libraries, peaks, probes, suites
from .machine import Machine
from .part import Part
from .results import Kind, Results, Verdict

# Each part and its seconds, the most valuable first.
PARTS: dict[str, tuple[Callable[[Part], None], int]] = {
    "leaks": (leaks.run, 60),
    "peaks": (peaks.run, 150),
    "probes": (probes.run, 110),
    "libraries": (libraries.run, 100),
    "tests": (suites.run_end_to_end, 290),
    "costs": (costs.run, 130),
    "accuracy": (accuracy.run, 250),
    "pytorch": (suites.run_pytorch, 170),
}
# Parts whose seconds add up to less than this share the rest.
COMMAND_S = 420


def part_names(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(PARTS):
        raise argparse.ArgumentTypeError(f"no part is named {', '.join(map(repr, unknown))}")
    return [name for name in PARTS if name in text.split(",")]


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "scripts/gpu-check.sh", description=__doc__, allow_abbrev=False
    )
    parser.add_argument("--sim", action="store_true", help="rehearse on the simulated GPU")
    parser.add_argument(
        "--parts", type=part_names, default=list(PARTS), help=f"some of {','.join(PARTS)}"
    )
    parser.add_argument("--only", default="", help="part of the names of the cases to run")
    parser.add_argument("--brief", action="store_true", help="run a few cases of each part")
    parser.add_argument(
        "results", nargs="?", type=Path, default=Path(os.environ["GPU_CHECK_RESULTS"])
    )
    return parser.parse_args()


def run_parts(options: argparse.Namespace, scratch: Path) -> Counter[Kind]:
    deadline = time.monotonic()
    machine = Machine(options.sim, scratch)
    results = Results(options.results / "results.md", list(PARTS))
    stretch = max(1, COMMAND_S / sum(PARTS[name][1] for name in options.parts))
    tally: Counter[Kind] = Counter()
    for name in options.parts:
        body, seconds = PARTS[name]
        deadline += seconds * stretch * machine.patience  # What a part leaves goes to the next.
        section = results.start(name, machine.description())
        if options.brief or options.only:
            section.text("Only some of the cases were chosen, with `--brief` or `--only`.")
        part = Part(machine, section, scratch / name, deadline, options.only, options.brief)
        try:
            body(part)
        except Exception:
            section.block("The check itself failed", traceback.format_exc(), Verdict(Kind.FAILED))
        section.text(evidence.pack(part.folder, options.results / f"{name}.tar.xz"))
        section.finish()
        tally += section.tally
    return tally


def main() -> int:
    options = read_options()
    options.results.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as scratch:
        tally = run_parts(options, Path(scratch))
    print(f"The results are in {options.results / 'results.md'}")
    if tally[Kind.FAILED] or tally[Kind.DIFFERENT]:
        return 1
    return 3 if tally[Kind.NOT_CHECKED] and not options.sim else 0
