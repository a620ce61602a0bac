"""What each library's handle and loaded kernels take, on the GPU and in a dry run."""

import sys

from .dry_run import dry_run, simulated_card
from .machine import ROOT, SCRIPTS, joined, lacking
from .part import Done, Part, side_by_side
from .results import Figure, Gap, in_mib, measured, minus, same, unchecked

LIBRARIES = "cublas", "cudnn", "cufft", "nccl", "cublasLt", "cusolver", "cusparse", "curand"
STAGES = {"first": "first handle", "second": "second handle", "left": "left after both end"}
# The functions of first_uses.py, in the order in which it calls them.
OPERATIONS = (
    *("context", "elementwise", "product", "half_product", "convolution", "attention"),
    *("recurrent", "fourier", "solver", "sparse", "collective"),
)


def rise(done: Done, stage: str, figure: str) -> Figure:
    """The scripts print `STAGE=1` after each stage's figures, or else why the stage failed."""
    finished = done.note(stage)
    return finished if isinstance(finished, Gap) else done.note(f"{stage}_{figure}")


def handles(part: Part, card: str | Gap) -> None:
    def command_for(name: str) -> tuple[list[object], Gap | None]:
        path = part.machine.library(name)
        command = [sys.executable, SCRIPTS / "library_handles.py", name, path]
        return command, None if path else Gap(f"lib{name} was not found")

    def run_dry(name: str) -> Done:
        command, needs = command_for(name)
        return dry_run(part, name, card, *command, needs=needs, limit_s=20)

    names = part.chosen(dict.fromkeys(LIBRARIES), in_brief=1)
    package = {"PYTHONPATH": joined(ROOT / "python", part.machine.environment.get("PYTHONPATH"))}
    part.section.text(
        "MiB of each handle, after the library is loaded. The device's figure has the driver's "
        "rounding, and the kernels that the handle loads."
    )
    part.section.table("Library", "Stage", "Device", "Tracked by us", "Device in a dry run")
    for name, dry in zip(names, side_by_side(run_dry, names), strict=True):
        command, needs = command_for(name)
        real = part.on_gpu(
            name, *command, traced=True, stand_ins=True, variables=package, needs=needs, limit_s=20
        )
        for stage, title in STAGES.items():
            device, tracked = rise(real, stage, "device"), rise(real, stage, "tracked")
            figures = device, tracked, rise(dry, stage, "device")
            part.section.row(name, title, *map(in_mib, figures), verdict=measured(*figures))
        # What a library keeps for itself must be covered by the built-in suppressions.
        leaked = real.field("totals", "leaked_bytes")
        verdict = unchecked(real.trouble, real.note("left")) or same(leaked, 0)
        part.section.row(
            name, "reported as a leak, against none", "", in_mib(leaked), "", verdict=verdict
        )


def first_uses(part: Part, card: str | Gap) -> None:
    names = part.chosen(dict.fromkeys(OPERATIONS), in_brief=len(OPERATIONS))
    if not names:
        return
    command = sys.executable, SCRIPTS / "first_uses.py", *names
    needs = lacking("torch")

    def run_one(is_real: bool) -> Done:
        if is_real:
            return part.on_gpu("first uses", *command, stand_ins=True, needs=needs, limit_s=60)
        return dry_run(
            part, "first uses", card, *command, needs=needs or part.full_check, limit_s=60
        )

    runs = list(side_by_side(run_one, (True, False)))
    part.section.text(
        "MiB of PyTorch's first use of each library, in this order in one process. Outside is the "
        "rise of the device's memory outside PyTorch's cache, which is handles and loaded kernels. "
        "Inside is the peak of the operation's tensors, with its workspaces."
    )
    part.section.table("Operation", "Outside", "In a dry run", "Inside", "In a dry run")
    for name in names:
        outside = [minus(rise(it, name, "device"), rise(it, name, "cache")) for it in runs]
        figures = [*outside, *(rise(it, name, "tensors") for it in runs)]
        part.section.row(name, *map(in_mib, figures), verdict=measured(*figures))


def run(part: Part) -> None:
    card = simulated_card(part)
    first_uses(part, card)
    handles(part, card)
