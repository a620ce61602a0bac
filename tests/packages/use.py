"""Uses one installed copy of gpumemtrace, in a folder that has ./leak and train.py.

usage: use.py COMMAND LIBRARY_FOLDER [--pytorch]
scripts/test-packages.sh runs this with the checkout hidden, so it imports nothing from there.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

MiB = 1 << 20
LEAK_STATUS = 23


def run(*command, status=0, **variables):
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == status, f"{command}: exit {done.returncode}\n{done.stderr}"
    return done


def find_the_leak(command, libraries):
    run(command, "doctor", "--sim")
    gated = run(
        command,
        "run",
        "--sim",
        "--max-leak=0",
        "-o",
        "leak.json",
        "--",
        "./leak",
        status=LEAK_STATUS,
    )
    assert "clear_histogram at leak.cu:" in gated.stderr, gated.stderr
    run(command, "report", "leak.json", "-o", "leak.html")
    assert "clear_histogram" in Path("leak.html").read_text()

    sim = f"{libraries}/gpumemtrace/sim"
    preload = f"{libraries}/libgpumemtrace.so:{sim}/libcudart.so.13"
    alone = run("./leak", LD_PRELOAD=preload, LD_LIBRARY_PATH=sim)
    assert "Leaked 3.00 MiB" in alone.stderr, alone.stderr


def make_dry_runs(command):
    roomy = run(command, "run", "--sim=t4", "--", "./leak")
    assert "Dry run: it fits" in roomy.stderr, roomy.stderr
    tight = run(command, "run", "--sim=t4:24MiB", "--", "./leak", status=1)
    assert "Out of memory on GPU 0" in tight.stderr, tight.stderr


def train_with_pytorch(command):
    done = run(command, "run", "--sim", "-o", "train.json", "--", sys.executable, "train.py")
    printed, report = json.loads(done.stdout), json.loads(Path("train.json").read_text())
    device = report["devices"][0]
    (peak,) = (it["peak"] for it in device["allocators"] if it["name"] == "pytorch")

    assert device["framework"]["peak_allocated_bytes"] == printed["peak_bytes"], printed
    assert (report["steps"], report["warnings"]) == (3, []), report["warnings"]
    kinds = [peak["kinds"][kind] for kind in ("parameter", "gradient", "optimizer")]
    assert kinds == [8 * MiB, 8 * MiB, 16 * MiB], peak["kinds"]
    parameters = {it["name"]: it["kinds"]["parameter"] for it in peak["modules"]}
    assert parameters["up"] == parameters["down"] == 4 * MiB, parameters
    assert "<module> at train.py:" in done.stderr, done.stderr
    assert printed["small_sum"] == 10, "the dry run did not compute a small tensor"

    assert Path(printed["package"]).is_relative_to(Path.cwd()), printed
    assert printed["measured_bytes"] >= printed["peak_bytes"], printed
    assert ["training"] in [region["path"] for region in report["regions"]]


if __name__ == "__main__":
    command, libraries, *flags = sys.argv[1:]
    find_the_leak(command, libraries)
    make_dry_runs(command)
    if flags == ["--pytorch"]:
        train_with_pytorch(command)
