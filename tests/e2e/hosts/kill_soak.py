"""Kills a busy program at random moments, and compares each state file with the books."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
sys.path.append(str(ROOT / "tests/sim"))

from books import read_books  # noqa: E402

# The program has one thread, so one event, of at most 1 MiB, can be in flight.
SLACK = {"allocations": 1, "frees": 1, "live_bytes": 1 << 20, "peak_bytes": 1 << 20}


def differences(build, seed, folder):
    environment = os.environ | {
        "LD_PRELOAD": str(build / "lib/libgpumemtrace.so"),
        "LD_LIBRARY_PATH": str(build / "lib/gpumemtrace/sim"),
        "GPUMEMTRACE_SIM_BOOKS": str(folder / "books"),
        "GPUMEMTRACE_CUPTI": ("on", "off")[seed % 2],
    }
    command = [build / "tests/programs/driver", "churn_for_ever", str(seed)]
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        time.sleep(10 ** random.Random(seed).uniform(-4, -1))
        program.kill()
    (state,) = folder.glob("*.state")
    reader = [build / "bin/gpumemtrace", "report", state, "--format", "json"]
    ours = json.loads(subprocess.check_output(reader))["devices"][0]
    books = read_books(folder / "books")["devices"][0]
    return {k: (ours[k], books[k]) for k, slack in SLACK.items() if abs(ours[k] - books[k]) > slack}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, default=ROOT / "build")
    parser.add_argument("--runs", type=int, default=1000)
    options = parser.parse_args()
    good = 0
    for seed in range(options.runs):
        with tempfile.TemporaryDirectory() as folder:
            if wrong := differences(options.build_dir.resolve(), seed, Path(folder)):
                print(f"seed {seed}: (report, books) = {wrong}")
            else:
                good += 1
    print(f"{good} of {options.runs} reports were within one event of the books")
    return good != options.runs


if __name__ == "__main__":
    sys.exit(main())
