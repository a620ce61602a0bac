"""Runs the probes, which show what only a real GPU can settle, and prints Markdown."""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[1] / "tests/programs/python"
PROBE_LIMIT_S = 40


@dataclass
class Probe:
    command: list[str]
    traced: bool = False
    variables: dict[str, str] = field(default_factory=dict)


def questions(build: Path, simulated: bool, libraries: str) -> dict[str, list[Probe] | str]:
    """The probes of each question, or why it cannot be asked here."""
    programs = build / "tests/programs"

    def probe(*arguments: str, **variables: str) -> Probe:
        return Probe([str(programs / "probes"), *arguments], variables=variables)

    def traced(program: str, scenario: str, **variables: str) -> Probe:
        return Probe([str(programs / program), scenario], True, variables)

    symbols = subprocess.check_output(["nm", "-D", "--defined-only", profiler(build)], text=True)
    hooks = [name for name in symbols.split() if name.startswith("cu") and name[2].isupper()]
    torch = [sys.executable, str(SCRIPTS / "torch_profiler.py")]
    kinds = ("virtual_memory", "graph_nodes", "host_registration", "ipc", "arrays", "statics")
    return {
        "Which kinds of memory have MEMORY2 records?": [probe(f"records_of_{k}") for k in kinds],
        "Does the driver's own memory have records?": [
            probe("records_of_drivers_own_memory"),
            traced("driver", "no_leak"),
        ],
        "What size does a record give a 1-byte allocation?": [probe("records_of_one_byte")],
        "Are there release records at a reset, and at exit?": [
            probe("records_at_reset"),
            probe("records_at_exit"),
        ],
        "How many records with one context, and with three?": [probe("records_per_context")],
        "Is deviceId renumbered by CUDA_VISIBLE_DEVICES?": (
            [probe("records_of_one_byte", CUDA_VISIBLE_DEVICES="1,0")]
            if simulated or count_gpus() > 1
            else "it takes two GPUs"
        ),
        "What do the records cost in time and device memory?": [
            probe("cost_of_records", state) for state in ("off", "on")
        ],
        "After cuInit, does cuGetProcAddress still answer with exported functions?": [
            Probe([sys.executable, str(SCRIPTS / "look_ups.py"), "--init", *hooks], True)
        ],
        "Does cudaGetDriverEntryPoint answer with the profiler's wrappers?": [
            traced(f"runtime_{link}", "places_of_entry_points") for link in ("static", "shared")
        ],
        "What do cuBLAS, cuDNN and cuFFT keep after their handles end?": [
            Probe([sys.executable, str(SCRIPTS / "library_leftovers.py"), name, libraries], True)
            for name in ("cublas", "cudnn", "cufft")
        ],
        "Is it safe to unload a CUPTI that was refused the slot?": [probe("unload_refused_cupti")],
        "What kind of file is an exported descriptor?": [probe("exported_descriptors")],
        "In which order do the runtime and the profiler shut down?": [
            traced(f"runtime_{link}", "teardown_order", GPUMEMTRACE_LOG="trace")
            for link in ("static", "shared")
        ],
        "Which queries break a global capture?": [
            probe("queries_under_capture", thread, mode)
            for thread in ("same-thread", "other-thread")
            for mode in ("global", "relaxed")
        ],
        "Does a forked child exit while CUPTI is on?": [
            traced("driver", "fork_then_exit", GPUMEMTRACE_CUPTI="on")
        ],
        "Does torch.profiler see the GPU alone, beside us, and after we yield?": (
            [Probe(torch), Probe(torch, True), Probe(torch, True, {"GPUMEMTRACE_CUPTI": "on"})]
            if not simulated and importlib.util.find_spec("torch")
            else "it takes PyTorch and a real GPU"
        ),
    }


def profiler(build: Path) -> str:
    return str(build / "lib/libgpumemtrace.so")


def count_gpus() -> int:
    return subprocess.check_output(["nvidia-smi", "-L"], text=True).count("(UUID: GPU-")


def ask(probe: Probe, build: Path, limit_s: float) -> tuple[str, bool]:
    """What the probe printed, and whether it ran to its end."""
    environment = os.environ | probe.variables
    if probe.traced:
        environment |= {"LD_PRELOAD": profiler(build), "GPUMEMTRACE_SUMMARY": "off"}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        try:
            status = subprocess.call(
                probe.command,
                cwd=folder,
                env=environment,
                stdout=output,
                stderr=output,
                timeout=limit_s,
            )
            ending = f"exit status {status}"
        except subprocess.TimeoutExpired:
            status, ending = 1, f"stopped after {limit_s:.0f} s"
        output.seek(0)
        lines = output.read().splitlines()
        for path in Path(folder).glob("*.json"):
            report = json.loads(path.read_text())
            brief = {key: report[key] for key in ("complete", "warnings", "sources", "totals")}
            lines.append(f"report: {json.dumps(brief)}")
            for leak in report["leaks"] + report["suppressed_leaks"]:
                brief = {key: leak.get(key) for key in ("bytes", "count", "owner", "suppressed_by")}
                brief["stack"] = [
                    frame["function"] or frame["module"] for frame in leak["stack"][:8]
                ]
                lines.append(f"live at exit: {json.dumps(brief)}")
    return "\n".join([*lines, ending]), status == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=lambda text: Path(text).resolve())
    parser.add_argument("--sim", action="store_true", help="rehearse on the simulated GPU")
    parser.add_argument("--limit-s", type=float, required=True, help="for all probes together")
    parser.add_argument("--libraries", required=True, help="the folder of cuBLAS, cuDNN and cuFFT")
    options = parser.parse_args()
    deadline = time.monotonic() + options.limit_s
    if options.sim:
        search = [str(options.build / "lib/gpumemtrace/sim"), os.environ.get("LD_LIBRARY_PATH")]
        os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, search))
        os.environ["GPUMEMTRACE_SIM"] = "2xh100"

    print("# Answers of", "the simulator, not of hardware" if options.sim else "a real GPU")
    unfinished = 0
    for question, probes in questions(options.build, options.sim, options.libraries).items():
        print(f"\n## {question}\n")
        if isinstance(probes, str):
            print(f"Not asked: {probes}.")
            continue
        for probe in probes:
            limit_s = max(0, min(PROBE_LIMIT_S, deadline - time.monotonic()))
            answer, finished = ask(probe, options.build, limit_s)
            unfinished += not finished
            words = [f"{name}={value}" for name, value in probe.variables.items()]
            words += [Path(word).name for word in probe.command[:4]]
            note = " (traced)" if probe.traced else ""
            print(f"```\n$ {' '.join(words)}{note}\n{answer}\n```", flush=True)
    if unfinished:
        print(f"{unfinished} probes did not finish: see answers.md", file=sys.stderr)
    return 1 if unfinished else 0


if __name__ == "__main__":
    sys.exit(main())
