"""Reads a generated PyTorch snapshot of 1 GB, and fails past 30 s or 2 GiB."""

import argparse
import json
import os
import pickle
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BASE, SLOT_BYTES, SLOTS = 1 << 40, 1 << 20, 2000


def write(path, events):
    """The entries have the fields and the sharing of those that PyTorch 2.16 writes."""
    chance = random.Random(1)
    frames = [{"name": f"f{n}", "filename": f"m{n % 9}.py", "line": n} for n in range(600)]
    stacks = [chance.sample(frames, 24) for _ in range(500)]
    trace, live = [], {}
    while len(trace) < events:
        address = BASE + chance.randrange(SLOTS) * SLOT_BYTES
        actions = ["free_requested", "free_completed"] if address in live else ["alloc"]
        if address not in live:
            live[address] = chance.randrange(1, SLOT_BYTES), list(chance.choice(stacks))
        size_bytes, stack = live[address] if actions == ["alloc"] else live.pop(address)
        for action in actions:
            fields = {"action": action, "addr": address, "size": size_bytes, "stream": 0}
            rest = {"compile_context": "N/A", "user_metadata": "", "frames": stack}
            trace.append(fields | {"time_us": 1_800_000_000_000_000 + len(trace)} | rest)
    blocks = [
        {"size": SLOT_BYTES, "requested_size": live.get(at, (0,))[0], "frames": []}
        | {"state": "active_allocated" if at in live else "inactive"}
        for at in range(BASE, BASE + SLOTS * SLOT_BYTES, SLOT_BYTES)
    ]
    segment = {"device": 0, "address": BASE, "total_size": SLOTS * SLOT_BYTES, "blocks": blocks}
    with path.open("wb") as file:
        pickle.dump({"segments": [segment], "device_traces": [trace]}, file)
    print(sum(size_bytes for size_bytes, _ in live.values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, default=Path("build"))
    parser.add_argument("--events", type=int, default=9_000_000)
    parser.add_argument("--write", type=Path, help="only write the snapshot, to this file")
    options = parser.parse_args()
    if options.write:
        return write(options.write, options.events)
    with tempfile.TemporaryDirectory() as folder:
        path, report = Path(folder, "large.pickle"), Path(folder, "report.json")
        # A process of its own writes the file, so that its memory is not taken for the reader's.
        writer = [sys.executable, __file__, f"--events={options.events}", f"--write={path}"]
        live_bytes = int(subprocess.check_output(writer))
        start = time.monotonic()
        command = [options.build_dir / "bin/gpumemtrace", "report", path, "-o", report]
        _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
        seconds, gib = time.monotonic() - start, usage.ru_maxrss / 2**20
        assert status == 0
        assert json.loads(report.read_text())["devices"][0]["in_use_bytes"] == live_bytes
        print(f"{path.stat().st_size / 1e9:.2f} GB in {seconds:.1f} s and {gib:.2f} GiB")
    sys.exit(seconds > 30 or gib > 2)


if __name__ == "__main__":
    main()
