"""Times how long the HTML page of a long run with many sites takes to make and to open."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests/support"))

from readers import chromium  # noqa: E402

BUDGET_S = 2.0


def seconds_of(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, default=ROOT / "build")
    parser.add_argument("--events", type=int, default=50_000_000)
    parser.add_argument("--sites", type=int, default=10_000)
    options = parser.parse_args()
    command = options.build_dir / "bin/gpumemtrace"
    program = [options.build_dir / "tests/programs/driver", "many_sites"]
    program += [str(options.sites), str(options.events)]

    with tempfile.TemporaryDirectory() as name:
        report, page = Path(name, "report.json"), Path(name, "page.html")
        flags = ["--sim", "--cupti=off", "--summary=off", "-o", report]
        subprocess.check_call([command, "run", *flags, "--", *program])
        making_s = seconds_of(subprocess.check_call, [command, "report", report, "-o", page])
        times_s = []
        for attempt in range(5):
            with chromium(Path(name, f"profile{attempt}")) as browser:
                times_s.append(seconds_of(browser.open, page))
                assert browser.texts(".flame .api, .flame .crowd") and not browser.errors
        print(f"{options.events:,} events, {options.sites:,} sites")
        print(f"page: {page.stat().st_size / 1e6:.1f} MB, made in {making_s:.2f} s")

    median_s = statistics.median(times_s)
    print(f"drawn in {median_s:.2f} s (median of 5, slowest {max(times_s):.2f} s)")
    return f"over the budget of {BUDGET_S} s" if median_s > BUDGET_S else 0


if __name__ == "__main__":
    sys.exit(main())
