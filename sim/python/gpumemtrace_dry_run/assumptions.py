"""The results that are assumed for an operation whose inputs were not computed."""

import math
from typing import Any

import torch

from . import compute, contents, signs
from .contents import ASSUMED, GUESSED, TRUE
from .operation import Call


def answer_to_nan_check(call: Call) -> bool | None:
    """If the call only looks for NaN or infinity, its answer for finite values. Otherwise None."""
    name = call.operation.name
    if name not in ("isnan", "isposinf", "isneginf", "eq", "ne"):
        return None
    first, *rest = call.arguments
    if not first.is_floating_point():
        return None
    if not rest:
        return False
    if rest[0] is first:
        return name == "eq"
    return name == "ne" if isinstance(rest[0], float) and math.isinf(rest[0]) else None


def assume_finite(call: Call, outputs: list[Any]) -> bool:
    """Answers a check for NaN or infinity. Returns False if the call is something else."""
    answer = answer_to_nan_check(call)
    if answer is None:
        answer = signs.answer_to_sign_check(call)
    if answer is None or len(outputs) != 1:
        return False
    if not compute.compute(call, outputs, max(ASSUMED, compute.trust_in_result(call))):
        contents.note_constant(outputs[0], torch.tensor(answer, device="cpu"), ASSUMED)
    return True


def guess_ranking(call: Call, indices: Any) -> None:
    """Stores the indices that ranking the input's stand-in would give, without making it."""
    shape, axis = call.arguments[0].shape, call.by_name.get("dim", -1)
    is_flat = call.operation.name.startswith("arg") and call.by_name.get("dim") is None
    length = shape.numel() if is_flat else shape[axis]
    rows = shape.numel() // length
    ranking = contents.ranking(rows, length, indices.numel() // rows)
    if indices.dim() == len(shape) and not is_flat:
        ranking = ranking.reshape(indices.movedim(axis, -1).shape).movedim(-1, axis)
    contents.store(indices, ranking.reshape(indices.shape), GUESSED)


def guess_the_rest(call: Call, outputs: list[Any]) -> None:
    """For outputs that could not be computed: stores a better guess than a stand-in, if any."""
    name, last = call.operation.name, outputs[-1]
    if last.numel() == 0 or not compute.can_store(call, last):
        return
    if name in ("topk", "sort", "argmax", "argmin", "max", "min", "multinomial"):
        if last.dtype == torch.int64 and call.arguments[0].is_floating_point():
            guess_ranking(call, last)
    elif name == "any":  # The usual use is a check that nothing is wrong.
        contents.note_constant(last, torch.zeros((), device="cpu"), GUESSED)
    elif call.operation.is_solver and name.endswith("_ex") and last.dtype == torch.int32:
        contents.note_constant(last, torch.zeros((), device="cpu"), TRUE)  # The solver succeeded.
