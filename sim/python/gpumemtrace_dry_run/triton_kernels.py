"""Lowers the trust in the tensors that a Triton kernel is given, and in no others."""

from typing import Any

from . import compute, contents, driver
from .operation import device_tensors, hidden_from_stacks


def install(jit: Any) -> None:
    launch = jit.JITFunction.run

    @hidden_from_stacks
    def run(*arguments: Any, **options: Any) -> Any:
        watch = driver.threads.watch
        launches = watch.kernels
        watch.depth += 1
        try:
            return launch(*arguments, **options)
        finally:
            watch.depth, watch.kernels = watch.depth - 1, launches
            values = (*arguments, *options.values())
            # A descriptor of a tensor has that tensor as its base.
            for tensor in device_tensors([*values, *(getattr(it, "base", None) for it in values)]):
                if tensor.is_floating_point() and not compute.is_large(tensor):
                    contents.forget(tensor)
                else:
                    contents.doubt(tensor)

    jit.JITFunction.run = run
