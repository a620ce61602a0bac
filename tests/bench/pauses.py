"""Measures how long the agent holds up a PyTorch program that has millions of objects in RAM.

usage: python tests/bench/pauses.py BUILD PYTHON_WITH_PYTORCH [MILLIONS]

Each figure is processor time beyond that of a run with --python off, so the bounds apply as they
stand. A full garbage collection of the same heap is given for comparison.
"""

import contextlib
import gc
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LONGEST_PAUSE_S = 0.25


def seconds_of(work):
    start = time.thread_time()
    work()
    return time.thread_time() - start


def measure(millions, is_scattered):
    import torch

    torch.nn.functional.linear(*[torch.empty(8, 8, device="cuda")] * 2)
    gc.disable()
    data = [[number] for number in range(int(millions * 1e6))]
    if is_scattered:  # The collector's order then has nothing to do with the addresses.
        random.Random(0).shuffle(data)
        for at in range(len(data)):
            data[at] = None
            data[at] = [at]
    gc.collect()
    figures = {"a full collection": seconds_of(gc.collect)}
    before_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    model, batch = torch.nn.Linear(64, 64).cuda(), torch.empty(8, 64, device="cuda")
    optimizer = torch.optim.SGD(model.parameters())

    def fail():
        with contextlib.suppress(torch.OutOfMemoryError):
            torch.empty(1 << 50, dtype=torch.uint8, device="cuda")

    figures["a new model's first call"] = seconds_of(lambda: model(batch))
    figures["an optimizer's step"] = seconds_of(optimizer.step)
    failures = [seconds_of(fail) for _ in range(100)]
    figures["the slowest caught failure"] = max(failures)
    figures["100 caught failures"] = sum(failures)
    figures["MiB"] = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before_kib) / 1024
    print(json.dumps(figures))


def main(build, python, millions="5"):
    is_within_bounds = True
    for heap in ("in order", "scattered"):
        with tempfile.TemporaryDirectory() as folder:
            run = Path(build, "bin/gpumemtrace").resolve(), "run", "--sim", "--summary=off"
            script = Path(python).absolute(), Path(__file__).resolve(), "--measure", millions, heap
            on, off = (
                json.loads(subprocess.check_output([*run, flag, "--", *script], cwd=folder))
                for flag in ("--python=on", "--python=off")
            )
        collection_s = off.pop("a full collection")
        print(f"{millions} million objects, {heap}. A full collection takes {collection_s:.2f} s.")
        print(f"  {'more memory':28} {on['MiB'] - off.pop('MiB'):6.0f} MiB")
        for name in off:
            added_s = on[name] - off[name]
            print(f"  {name:28} {added_s:6.3f} s, {added_s / collection_s:5.2f} collections")
            is_within_bounds &= added_s <= LONGEST_PAUSE_S or name.startswith("100")
    sys.exit(None if is_within_bounds else "A pause was over a quarter of a second.")


if sys.argv[1:2] == ["--measure"]:
    measure(float(sys.argv[2]), sys.argv[3] == "scattered")
elif len(sys.argv) in (3, 4):
    main(*sys.argv[1:])
else:
    sys.exit(__doc__)
