"""Measures the profiler beside its peers, interleaved, and prints medians and ratios."""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parent
HEAPTRACK = "/usr/lib/heaptrack/libheaptrack_preload.so"
MiB = 1 << 20
# The profiler puts itself back into the programs that a traced shell starts, unless told not to.
WITHOUT_PROFILER = (
    "GPUMEMTRACE_FOLLOW=off LD_PRELOAD=${LD_PRELOAD#*:} "
    "NVTX_INJECTION64_PATH= CUDA_INJECTION64_PATH="
)


class Bench:
    def __init__(self, build, rounds, folder):
        self.build, self.rounds, self.folder = build, rounds, folder
        self.ours = {"LD_PRELOAD": build / "lib/libgpumemtrace.so", "GPUMEMTRACE_SUMMARY": "off"}
        self.heaptrack = {"LD_PRELOAD": HEAPTRACK, "DUMP_HEAPTRACK_OUTPUT": "/dev/null"}
        self.instant = {"LD_LIBRARY_PATH": build / "tests/bench/instant"}
        self.sim = {"LD_LIBRARY_PATH": build / "lib/gpumemtrace/sim"}

    def numbers(self, command, variables):
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        output = subprocess.check_output(map(str, command), cwd=self.folder, env=environment)
        for left in [*self.folder.glob("*.state"), *self.folder.glob("*.json")]:
            left.unlink()
        return [float(word) for word in output.split()]

    def medians(self, *measures, rounds=None):
        """Each measure in turn, again and again, so that a busy moment hits them all alike."""
        results = [[measure() for measure in measures] for _ in range(rounds or self.rounds)]
        return [median(column) for column in zip(*results, strict=True)]

    def pairs(
        self, variables, mode="cuda", depth=16, sites=100, threads=1, live=10, churning=10, column=0
    ):
        command = [
            self.build / "tests/bench/pairs",
            mode,
            depth,
            sites,
            threads,
            live,
            churning,
            500_000,
        ]
        return lambda: self.numbers(command, self.instant | variables)[column]

    def added(self, variables, base=None, **shape):
        traced, plain = self.pairs(variables, **shape), self.pairs(base or {}, **shape)
        return lambda: traced() - plain()


def row(name, ours, peer=None, unit="ns", target=""):
    against = f"{peer:.4g} {unit} | {ours / peer:.2f}x" if peer else " | "
    print(f"| {name} | {ours:.4g} {unit} | {against} | {target} |", flush=True)


def events(bench):
    for depth, target in ((16, "0.7x"), (64, "0.4x")):
        ours = bench.added(bench.ours, depth=depth)
        peer = bench.added(bench.heaptrack, mode="malloc", depth=depth)
        row(f"Pair, {depth} frames, against heaptrack", *bench.medians(ours, peer), target=target)
    for depth in (16, 64):
        two, one = (bench.pairs(bench.ours, depth=depth, threads=count) for count in (2, 1))
        row(f"Pair, {depth} frames, 2 threads against 1", *bench.medians(two, one), target="1x")
    large = bench.added(bench.ours, sites=10_000, live=1_000_000)
    churned = bench.added(bench.ours, sites=10_000, live=1_000_000, churning=1_000_000)
    small, ranges = bench.added(bench.ours), bench.added(bench.ours, mode="nvtx")
    large_ns, churned_ns, small_ns, ranges_ns = bench.medians(large, churned, small, ranges)
    row(
        "Pair, 1,000,000 blocks and 10,000 sites against 10 blocks", large_ns, small_ns, target="2x"
    )
    row("The same, freeing among all 1,000,000 at random", churned_ns, small_ns, target="4x")
    row("NVTX push and pop against a pair", ranges_ns, small_ns, target="0.5x")
    for mode, call, target in (("launch", "kernel launch", ""), ("transfer", "copy", "+30 ns")):
        traced, plain = (bench.pairs(variables, mode=mode) for variables in (bench.ours, {}))
        times = (hundred / 100 for hundred in bench.medians(traced, plain))
        name = f"A {call} on a driver that does nothing, against an untraced one"
        row(name, *times, target=target)
    on, off = (
        bench.added(bench.ours | bench.sim | {"GPUMEMTRACE_CUPTI": state}, base=bench.sim)
        for state in ("on", "off")
    )
    row("Pair on the simulator, its CUPTI on against off", *bench.medians(on, off))


def block(bench, mode):
    command = [bench.build / "tests/bench/blocks", mode]
    return lambda: bench.numbers(command, bench.instant | bench.ours)[0]


def blocks(bench):
    times = bench.medians(block(bench, "region"), block(bench, "tensor"))
    row("A block of an NVTX heap, against the hook of a tensor with no Python", *times)


def holds(bench):
    phases = (
        "allocating 1,000,000 blocks at 10,000 sites",
        "making 1,000,000 tensors",
        "ending a small context beside them",
        "freeing the tensors",
        "a new peak of tensors",
        "registering 1,000,000 regions of an NVTX heap",
        "resetting that heap",
        "ending a context with 1,000,000 blocks",
    )
    command, variables = [bench.build / "tests/bench/holds"], bench.instant | bench.ours
    runs = [bench.numbers(command, variables) for _ in range(bench.rounds)]
    # An interrupt can only lengthen a hold, and among a million calls it is sure to hit one.
    for phase, times in zip(phases, zip(*runs, strict=True), strict=True):
        row(f"Longest hold of the lock, {phase}", min(times) / 1000, unit="ms", target="1 ms")


def memory(bench):
    def grown(live):
        return bench.medians(bench.added(bench.ours, live=live, column=1), rounds=1)[0]

    fixed = grown(10)
    row("Fixed memory", fixed / MiB, unit="MiB", target="16 MiB")
    worst = max((grown(live) - fixed) / live for live in range(600_000, 1_200_001, 50_000))
    row("Memory per live block, at worst", worst, unit="B", target="80 B")


def recording(bench):
    path, count = bench.folder / "pairs.rec", 1_000_000
    recorded = bench.ours | {"GPUMEMTRACE_RECORD": path}
    row(
        "Pair with a recording, against without",
        *bench.medians(*map(bench.added, (recorded, bench.ours))),
    )
    bench.pairs(recorded)()
    row("Size of a recorded event", path.stat().st_size / count, unit="B", target="32 B")

    def rate():
        start = time.perf_counter()
        bench.numbers([bench.build / "bin/gpumemtrace", "report", path, "-o", "read.json"], {})
        return count / (time.perf_counter() - start) / 1e6

    row("Replay, with the report", *bench.medians(rate), unit="million events/s", target="2")


def start_up(bench):
    def microseconds(variables):
        environment = {name: str(value) for name, value in variables.items()}

        def measure():
            start = time.perf_counter_ns()
            os.waitpid(os.posix_spawn("/bin/true", ["true"], environment), 0)
            return (time.perf_counter_ns() - start) / 1000

        return measure

    measures = map(microseconds, (bench.ours, bench.heaptrack, {}))
    ours, peer, plain = bench.medians(*measures, rounds=300)
    row("Start-up without CUDA, against heaptrack", ours - plain, peer - plain, "µs", "0.3x")


def build_large_library(folder):
    """10,000 leaking functions with debug information, among 400,000 symbols in 400 MB."""
    sites = range(10_000)
    (folder / "large.c").write_text(
        "int cuMemAlloc_v2(unsigned long*, unsigned long);\n"
        + "".join(f"void f{n}(void) {{ unsigned long a; cuMemAlloc_v2(&a, 1); }}\n" for n in sites)
        + "void leak(int n) { if (n) return leak(n - 1);\n"
        + "".join(f"f{n}();\n" for n in sites)
        + "}\n"
    )
    names = (f"_ZN2at6native{'7padding' * 10}7f{n:06}Ev" for n in range(400_000))
    (folder / "filler.s").write_text(
        "".join(f".type {n},%function\n{n}: .skip 1000\n.size {n},1000\n" for n in names)
        + '.section .note.GNU-stack,"",%progbits\n'
    )
    (folder / "main.c").write_text(
        "#include <stdio.h>\n#include <time.h>\n"
        "int cuInit(int); int cuCtxSetCurrent(void*); void leak(int);\n"
        "int main() { struct timespec t; cuInit(0); cuCtxSetCurrent(&t); leak(60);\n"
        'clock_gettime(CLOCK_MONOTONIC, &t); printf("%f", t.tv_sec + t.tv_nsec / 1e9); }\n'
    )
    subprocess.check_call(
        "cc -g -shared -fPIC large.c filler.s -o large.so", shell=True, cwd=folder
    )


def exit_report(bench):
    build_large_library(bench.folder)
    driver = bench.instant["LD_LIBRARY_PATH"] / "libcuda.so.1"
    subprocess.check_call(["cc", "main.c", "./large.so", driver, "-o", "large"], cwd=bench.folder)

    def seconds():
        (left_main,) = bench.numbers(["./large"], bench.instant | bench.ours)
        return time.monotonic() - left_main

    (taken,) = bench.medians(seconds, rounds=3)
    row("Exit, 10,000 leaks of 64 frames in a 400 MB library", taken, unit="s", target="2 s")


def tensors(bench, python):
    def start(*flags, preload=True, replay="off"):
        # On a GPU, only a recording turns on the trace of the cache.
        options = "--sim", "--summary=off", f"--replay={replay}"
        launcher = [bench.build / "bin/gpumemtrace", "run", *options, "--"]
        # The simulator's own preloads stay, but its Python code would hide all other costs.
        strip = "" if preload else f"{WITHOUT_PROFILER} "
        wrapper = ["sh", "-c", f'GPUMEMTRACE_SIM_VALUES=off {strip}exec "$@"', "sh"]
        flags += () if preload else ("--untraced",)
        command = [*launcher, *wrapper, python, HERE / "pytorch_work.py", *flags]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=bench.folder, **pipes)

    def nanoseconds(process, work):
        print(work, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    # The machine's speed drifts within seconds, so four live processes take short turns. Each
    # process also has a speed of its own, so all are started again several times.
    added = {"tensor": [], "step": []}
    for _ in range(bench.rounds):
        recorded = start("--pytorch-recorder", preload=False)
        with start() as traced, start(replay="on") as kept, recorded, start(preload=False) as plain:
            processes = traced, kept, recorded, plain
            for work, results in added.items():
                turns = [[nanoseconds(it, work) for it in processes] for _ in range(70)]
                results += [[it - base for it in others] for *others, base in turns[30:]]
    for work, what, target in (("tensor", "Tensor", "0.5x"), ("step", "Training step", "0.3x")):
        ours, with_trace, peer = map(median, zip(*added[work], strict=True))
        row(f"{what}, against PyTorch's recorder", ours, peer, target=target)
        row("The same, with the trace of the cache", with_trace, peer)
    (block_ns,) = bench.medians(block(bench, "region"))
    tensor_ns = median(ours for ours, *_ in added["tensor"])
    row("A block of an NVTX heap, against our tensor", block_ns, tensor_ns, target="1x")


def replay(bench):
    def nanoseconds(settings):
        return lambda: bench.numbers([bench.build / "tests/bench/replays", settings], {})[0]

    for settings in ("expandable_segments:False", "expandable_segments:True"):
        (taken,) = bench.medians(nanoseconds(settings))
        row(f"Replaying an event, `{settings}`", taken, target="1000 ns")


def main():
    native = (events, blocks, holds, memory, recording, start_up, exit_report, replay)
    parts = {part.__name__: part for part in native}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--pytorch", type=Path, help="a Python that has PyTorch")
    parser.add_argument("--only", choices=[*parts, "tensors"], action="append")
    options = parser.parse_args()
    if options.pytorch:
        parts["tensors"] = lambda bench: tensors(bench, options.pytorch)
    print("| Time or memory added | Ours | Peer or base | Ratio | Target |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.only or parts:
            parts[name](Bench(options.build_dir.resolve(), options.rounds, Path(folder)))


if __name__ == "__main__":
    main()
