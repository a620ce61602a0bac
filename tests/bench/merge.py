"""Merges 1,024 generated reports, and fails past 10 s or 1 GiB. Usage: merge.py [GPUMEMTRACE]"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RANKS, SITES, DEPTH, LEAKS, REGIONS = 1024, 200, 24, 10, 50


def one_report():
    frames = [
        {"function": f"solver::stage_{n}", "file": f"/src/stage_{n}.cu", "line": n + 1}
        | {"module": "solver", "offset": 4096 + n}
        for n in range(SITES + DEPTH)
    ]
    origin = {"kind": "device", "device": 0, "api": "cudaMalloc", "region": ["solve"]}
    held = [origin | {"bytes": 4096, "count": 1, "stack": frames[n : n + DEPTH]} for n in range(20)]
    usage = {"ordinal": 0, "peak_bytes": SITES * 4096, "allocations": SITES}
    figures = {"allocations": 1, "allocated_bytes": 4096, "peak_bytes": 4096, "at_peak_bytes": 4096}
    return {
        "schema_version": 1,
        "complete": True,
        "totals": {"leaked_bytes": LEAKS * 4096, "leaked_allocations": LEAKS},
        "devices": [usage | {"peak": {"holders": held}, "timeline": {"peak_bytes": [4096] * 512}}],
        "regions": [{"path": [f"phase {n}"], "devices": [usage]} for n in range(REGIONS)],
        "leaks": held[:LEAKS],
        "sites": [origin | figures | {"frames": list(range(n, n + DEPTH))} for n in range(SITES)],
        "frames": frames,
    }


def main():
    command = sys.argv[1] if sys.argv[1:] else Path(__file__).parents[2] / "build/bin/gpumemtrace"
    report = one_report()
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{rank}.json") for rank in range(RANKS)]
        for rank, path in enumerate(paths):
            report["process"] = {"pid": 1, "host": f"n{rank // 8}", "rank": rank, "ended": "exit"}
            report["devices"][0]["uuid"] = f"GPU-{rank}"
            path.write_text(json.dumps(report))
        merged = Path(folder, "job.json")
        start = time.monotonic()
        subprocess.run([command, "merge", *paths, "-o", merged], check=True)
        wall_s = time.monotonic() - start
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        print(
            f"{RANKS} reports of {paths[0].stat().st_size >> 10} KiB: {wall_s:.1f} s, "
            f"{used.ru_utime + used.ru_stime:.1f} s of CPU, {used.ru_maxrss >> 10} MiB resident, "
            f"{merged.stat().st_size >> 20} MiB written"
        )
        assert json.loads(merged.read_text())["totals"]["leaked_bytes"] == RANKS * LEAKS * 4096
    return wall_s >= 10 or used.ru_maxrss >= 1 << 20


if __name__ == "__main__":
    sys.exit(main())
