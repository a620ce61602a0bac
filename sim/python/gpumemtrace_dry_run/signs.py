"""Knows of a norm that it is not negative, though its value was not computed.

Programs replace a norm that is not finite by -1, and test its sign later. That test is no guess.
"""

from typing import Any

import torch

from . import compute, contents
from .contents import ASSUMED, GUESSED, TRUE
from .operation import Call

NEVER_NEGATIVE = {"linalg_vector_norm", "norm", "sqrt", "abs"}
MOST_ELEMENTS = 1024


def is_never_negative(tensor: Any) -> bool:
    if not isinstance(tensor, torch.Tensor) or not tensor.is_cuda:
        return False
    entry = contents.entry_of(tensor) if 0 < tensor.numel() <= MOST_ELEMENTS else None
    if entry is None or entry.dtype != tensor.dtype or not tensor.is_floating_point():
        return False
    return entry.is_never_negative or (
        entry.trust == TRUE and not contents.load(tensor).lt(0).any()
    )


def is_marked(tensor: Any) -> bool:
    entry = contents.entry_of(tensor) if tensor.is_cuda else None
    return entry is not None and entry.is_never_negative and entry.dtype == tensor.dtype


def selects_nothing(mask: Any) -> bool:
    is_known = mask.is_cuda and not compute.is_large(mask) and contents.trust_in(mask) >= ASSUMED
    return is_known and not contents.load(mask).any()


def gives_no_negative(call: Call, outputs: list[Any]) -> bool:
    """This reads the inputs, so it comes before the outputs are given their values."""
    name, arguments, output = call.operation.name.rstrip("_"), call.arguments, outputs[0]
    if call.operation.namespace != "aten":
        return False
    if len(outputs) != 1 or output.numel() > MOST_ELEMENTS or not output.is_floating_point():
        return False
    if name == "pow" and isinstance(arguments[1], int | float):
        return output.numel() == 1 and arguments[1] % 2 != 1
    if name in NEVER_NEGATIVE:
        return bool(output.numel() == 1)
    if name == "where":
        return selects_nothing(arguments[0]) and is_never_negative(arguments[2])
    if name == "masked_fill":
        return selects_nothing(arguments[1]) and is_never_negative(arguments[0])
    return name == "cat" and all(map(is_never_negative, call.inputs))


def note_never_negative(tensor: Any) -> None:
    if tensor.numel() > MOST_ELEMENTS:
        return
    if contents.entry_of(tensor) is None:
        contents.store(tensor, contents.stand_in(tensor), GUESSED)
    entry = contents.entry_of(tensor)
    if entry is not None and entry.end - entry.start == tensor.nbytes:
        contents.entries[contents.block_of(tensor)] = entry._replace(is_never_negative=True)


def answer_to_sign_check(call: Call) -> bool | None:
    """If the call looks for a negative number where there is none, its answer. Otherwise None."""
    name = call.operation.name
    if name not in ("lt", "ge", "eq", "ne") or not isinstance(call.arguments[1], int | float):
        return None
    tensor, number = call.arguments[:2]
    if number > 0 or (number == 0 and name in ("eq", "ne")) or contents.trust_in(tensor) == TRUE:
        return None
    return name in ("ge", "ne") if is_never_negative(tensor) else None
