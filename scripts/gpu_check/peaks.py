"""Our peaks beside NVML's, and beside each framework's own counts, all from one run."""

import sys
from dataclasses import dataclass, field

from .machine import SCRIPTS, lacking
from .part import Done, Part
from .results import Figure, Gap, Kind, Verdict, in_mib, measured, minus, same

UNSEEN = Gap("the profiler does not see the blocks of this pool")


@dataclass
class Workload:
    arguments: str  # Those of peaks.py.
    package: str | None = None
    variables: dict[str, str] = field(default_factory=dict)
    allocator: str | None = None  # Its name in the report, or None for the driver's pool.


def pytorch(arguments: str, **variables: str) -> Workload:
    return Workload(f"pytorch {arguments}", "torch", variables, "pytorch")


ASYNC_TORCH = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
ASYNC_JAX = {"XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
# They run one at a time, since NVML counts every process on the device.
WORKLOADS = {
    "Driver calls": Workload("driver"),
    "PyTorch, transformer": pytorch("transformer"),
    "CuPy": Workload("cupy", "cupy", allocator="cupy"),
    "JAX": Workload("jax", "jax", allocator="xla"),
    "PyTorch, convolutions, CUPTI on": pytorch("convolutional", GPUMEMTRACE_CUPTI="on"),
    "PyTorch, DDP with one rank": pytorch("mlp ddp"),
    "PyTorch, expandable segments": pytorch(
        "convolutional", PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True"
    ),
    "PyTorch, cudaMallocAsync": Workload("pytorch transformer", "torch", ASYNC_TORCH),
    "JAX, cuda_async": Workload("jax", "jax", ASYNC_JAX),
}


def against_nvml(ours: Figure, nvml: Figure) -> Verdict:
    """NVML also counts code and the driver's own memory, so it may be higher but never lower."""
    more = minus(nvml, ours)
    if isinstance(more, Gap) or more <= 0:
        return same(ours, nvml)
    return measured(detail=f"NVML has {in_mib(more)} MiB more")


def cleanliness(done: Done) -> Verdict:
    """Each workload is a correct program, so its report should find nothing wrong."""
    report = done.trouble or done.report
    if isinstance(report, Gap):
        return measured(report)
    findings = [] if report["complete"] else ["incomplete"]
    findings += [f"{it['bytes']:,} bytes leaked by {it['owner']}" for it in report["leaks"]]
    findings += [f"{it['count']} x {it['error']}" for it in report["failures"]]
    # A doubt about only some figures is usual, as for a pool whose blocks cannot be seen.
    findings += [f"a doubt: {it['text']}" for it in report["doubts"] if "all" in it["figures"]]
    findings += [f"growth of {it['owner']}" for it in report["growth"]]
    if findings:
        return Verdict(Kind.DIFFERENT, "; ".join(findings))
    return Verdict(Kind.PASSED, " ".join(report["warnings"]))


def our_counts(done: Done, allocator: str | None) -> dict[str, Figure]:
    """The report's figures for what a framework calls its reserved and its used bytes."""
    if allocator is None:
        pool = "devices", 0, "pools", 0
        return {what: done.field(*pool, f"peak_{what}_bytes") for what in ("reserved", "used")}
    path = "devices", 0, "allocators", allocator
    is_opaque = done.field(*path, "sees_blocks") is False
    used = UNSEEN if is_opaque else done.field(*path, "peak_allocated_bytes")
    return {"reserved": done.field(*path, "peak_reserved_bytes"), "used": used}


def compare(part: Part, name: str, workload: Workload, done: Done) -> None:
    ours = done.field("devices", 0, "peak_reserved_bytes")
    nvml = minus(done.note("nvml_at_peak"), done.note("nvml_with_context"))
    part.section.row(name, "NVML", ours, nvml, verdict=against_nvml(ours, nvml))
    for what, ours in our_counts(done, workload.allocator).items() if workload.package else ():
        theirs = done.note(f"own_{what}")
        part.section.row(name, f"its own, {what}", ours, theirs, verdict=same(ours, theirs))
    part.section.row(name, "a clean report", "", "", verdict=cleanliness(done))


def run(part: Part) -> None:
    part.section.text("Peak bytes. NVML's figure is its rise from a bare context to the peak.")
    part.section.table("Workload", "Against", "Ours", "Theirs")
    for name, workload in part.chosen(WORKLOADS, in_brief=2).items():
        needs = lacking(workload.package) if workload.package else None
        if workload.package == "cupy" and part.machine.simulated:
            needs = needs or Gap("CuPy's own runtime cannot run on the simulator")
        command = sys.executable, SCRIPTS / "peaks.py", *workload.arguments.split()
        done = part.on_gpu(
            name,
            *command,
            traced=True,
            stand_ins=True,
            variables=workload.variables,
            needs=needs,
            limit_s=75,
        )
        if done.folder:
            compare(part, name, workload, done)
        else:
            part.section.row(name, "all", "?", "?", verdict=measured(done.trouble))
