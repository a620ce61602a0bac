"""Runs the probes, which show what only a real GPU can settle."""

import json
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

from . import programs
from .machine import COMMAND, PROFILER, PROGRAMS, ROOT, SCRIPTS, lacking
from .part import Done, Part
from .results import Gap, Kind, Verdict


@dataclass
class Probe:
    command: list[object]
    traced: bool = False
    variables: dict[str, object] = field(default_factory=dict)
    needs: Gap | None = None
    uses_pytorch: bool = False


def questions(part: Part) -> dict[str, list[Probe]]:
    machine = part.machine

    def probe(*arguments: str, needs: Gap | None = None, **variables: str) -> Probe:
        command = [PROGRAMS / "probes", *arguments]
        return Probe(command, False, {**machine.names_cupti, **variables}, needs)

    def traced(program: str, scenario: str, **variables: str) -> Probe:
        needs = None if (PROGRAMS / program).exists() else unbuilt
        return Probe(
            [PROGRAMS / program, scenario], True, {**machine.names_cupti, **variables}, needs
        )

    def pytorch(script: str, traced: bool = True, **variables: str) -> Probe:
        needs = part.full_check or lacking("torch")
        return Probe([sys.executable, SCRIPTS / script], traced, {**variables}, needs, True)

    unbuilt = programs.build(part, "runtime")
    symbols = part.run("nm", "nm", "-D", "--defined-only", PROFILER, limit_s=10)
    hooks = re.findall(r"(?m) (cu[A-Z]\w+)$", symbols.output)
    look_ups = [sys.executable, ROOT / "tests/programs/python/look_ups.py", "--init", *hooks]
    card = part.on_gpu("counting the GPUs", sys.executable, SCRIPTS / "card.py", limit_s=20)
    one_gpu = card.trouble or (Gap("it takes two GPUs") if card.note("count") == 1 else None)
    no_gpu = Gap("it takes a real GPU") if machine.simulated else None
    kinds = ("virtual_memory", "graph_nodes", "host_registration", "ipc", "arrays", "statics")
    return {
        "What does the machine have?": [
            Probe([COMMAND, "doctor"]),
            Probe(["nvidia-smi"], needs=no_gpu),
            Probe([machine.nvcc, "--version"], needs=None if machine.nvcc else unbuilt),
        ],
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
        "Is deviceId renumbered by CUDA_VISIBLE_DEVICES?": [
            probe("records_of_one_byte", needs=one_gpu, CUDA_VISIBLE_DEVICES="1,0")
        ],
        "After cuInit, does cuGetProcAddress still answer with exported functions?": [
            Probe(look_ups, True, needs=symbols.trouble)
        ],
        "Does cudaGetDriverEntryPoint answer with the profiler's wrappers?": [
            traced(f"runtime_{link}", "places_of_entry_points") for link in ("static", "shared")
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
        "What is reported when cuDNN is refused a workspace?": [pytorch("nearly_full.py")],
        "Does torch.profiler see the GPU alone, beside us, and while we hold CUPTI?": [
            pytorch("torch_profiler.py", traced=False),
            pytorch("torch_profiler.py"),
            pytorch("torch_profiler.py", GPUMEMTRACE_CUPTI="on"),
        ],
    }


def in_short(done: Done) -> list[str]:
    """What a traced probe's report found."""
    report = done.report
    if isinstance(report, Gap):
        return [f"no report: {report.reason}"]
    lines = [f"{key}: {json.dumps(report[key])}" for key in ("complete", "warnings", "sources")]
    wanted = "id", "bytes", "count", "owner", "suppressed_by", "error", "recovered"
    for key in "leaks", "suppressed_leaks", "failures", "diagnoses":
        for item in report.get(key, []):
            brief = {name: item[name] for name in wanted if name in item}
            brief["stack"] = [it.get("function") or it.get("module") for it in item["stack"][:4]]
            lines.append(f"{key}: {json.dumps(brief)}")
    return lines


def ask(part: Part, heading: str, probe: Probe) -> None:
    words = [f"{key}={value}" for key, value in probe.variables.items() if "LIBRARY" not in key]
    words += [Path(str(word)).name for word in probe.command[:4]]
    name = " ".join(words) + (", traced" if probe.traced else "")
    done = part.on_gpu(
        name,
        *probe.command,
        traced=probe.traced,
        stand_ins=probe.uses_pytorch,
        variables=probe.variables,
        needs=probe.needs,
        may_fail=True,
        limit_s=40 if probe.uses_pytorch else 10,
    )
    verdict = Verdict(Kind.MEASURED)
    if done.trouble:
        reason = done.trouble.reason.removeprefix(f"{name} ")
        verdict = Verdict(Kind.FAILED if done.folder else Kind.NOT_CHECKED, reason)
    lines = done.output.splitlines() + (in_short(done) if probe.traced and done.folder else [])
    part.section.block(f"{heading}`{name}`", "\n".join(lines), verdict, most_lines=40)


def run(part: Part) -> None:
    every = questions(part)
    for question, probes in part.chosen(every, in_brief=len(every)).items():
        for index, probe in enumerate(probes):
            ask(part, "" if index else f"### {question}\n\n", probe)
