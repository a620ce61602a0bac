"""Lowers the trust in the tensors that a Triton kernel is given, and in no others."""

from typing import Any

from . import compute, contents
from .operation import device_tensors, hidden_from_stacks, watched


def install(jit: Any) -> None:
    launch = watched(jit.JITFunction.run)

    @hidden_from_stacks
    def run(*arguments: Any, **options: Any) -> Any:
        try:
            return launch(*arguments, **options)
        finally:
            values = (*arguments, *options.values())
            # A descriptor of a tensor has that tensor as its base.
            for tensor in device_tensors([*values, *(getattr(it, "base", None) for it in values)]):
                if tensor.is_floating_point() and not compute.is_large(tensor):
                    contents.forget(tensor)
                else:
                    contents.doubt(tensor)

    jit.JITFunction.run = run
