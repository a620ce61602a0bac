"""Repeats an operation on the CPU where that is cheap, and stores the results on the device."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from . import contents
from .contents import GUESSED, SMALL_ELEMENTS, TRUE, VOID
from .operation import Call, Tensor, device_tensors

# Masks, labels and indices steer programs, so they are computed even when they are large.
MOST_INTEGER_BYTES = 32 << 20
MOST_INPUT_BYTES = 128 << 20
# The limit for a floating-point tensor that is made only from masks, labels and indices.
MOST_DERIVED_ELEMENTS = 1 << 20

PRODUCTS = {"mm", "addmm", "bmm", "baddbmm"}
# These put known values among unknown ones, as when a search rules out some tokens.
MASKING = {"add", "sub", "where", "masked_fill", "scatter", "_index_put_impl", "index_fill", "cat"}

CPU = torch.device("cpu")


@contextlib.contextmanager
def own_random_numbers(call: Call) -> Iterator[None]:
    """Seeds the CPU's generator from the GPU's for one operation, and then restores it."""
    device = call.by_name.get("device") or next(
        (it.device for it in call.written + call.inputs), None
    )
    ordinal = getattr(device, "index", None) or 0
    generator = call.by_name.get("generator") or torch.cuda.default_generators[ordinal]
    cpu_state = torch.get_rng_state()
    torch.default_generator.manual_seed(hash((generator.initial_seed(), generator.get_offset())))
    try:
        yield
    finally:
        torch.set_rng_state(cpu_state)


def is_large(tensor: Any) -> bool:
    return bool(tensor.numel() > SMALL_ELEMENTS)


def is_constant(tensor: Any) -> bool:
    entry = contents.entry_of(tensor)
    return entry is not None and entry.constant is not None


def can_load(call: Call) -> bool:
    """Whether the inputs are few enough to bring to the CPU."""
    span_bytes = 0
    for tensor in call.inputs:
        if tensor.is_complex() or tensor.is_neg():  # PyTorch may not have applied a sign yet.
            return False
        entry = contents.entry_of(tensor)
        if entry is not None:
            span_bytes += (
                max(tensor.numel(), contents.span_elements(tensor)) * tensor.element_size()
            )
        # A large floating-point input beside another input is a weight or an activation.
        if is_large(tensor) and (
            entry is None or (tensor.is_floating_point() and len(call.inputs) > 1)
        ):
            return False
    return call.operation.has_cpu_kernel and span_bytes <= MOST_INPUT_BYTES


def can_store(call: Call, tensor: Any) -> bool:
    """Whether this output is small enough to compute."""
    size_bytes = contents.span_elements(tensor) * tensor.element_size()
    if not is_large(tensor) or not (tensor.is_floating_point() or tensor.is_complex()):
        return bool(size_bytes <= MOST_INTEGER_BYTES)
    is_derived = not any(it.is_floating_point() and it.numel() > 1 for it in call.inputs)
    return is_derived and not call.operation.is_random and size_bytes <= 4 * MOST_DERIVED_ELEMENTS


def run_on_cpu(call: Call, one_element: bool = False) -> list[Any]:
    """Runs the operation on CPU copies, and returns its outputs in the order of outputs_of()."""
    operation = call.operation

    def on_cpu(name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [on_cpu(name, it) for it in value]
        if isinstance(value, torch.device):
            return CPU
        if isinstance(value, torch.Generator):
            return None
        if not isinstance(value, Tensor):
            return value
        if not value.is_cuda:
            return value.clone() if name in operation.written else value
        if value.layout is not torch.strided:
            raise TypeError("a sparse tensor has no entry")
        if name in operation.overwritten:
            return torch.zeros((1,) if one_element else value.shape, dtype=value.dtype, device=CPU)
        loaded = contents.load(value)
        if one_element and loaded.dim():
            loaded = loaded[(0,) * loaded.dim()].reshape(1)
        return loaded.clone() if name in operation.written else loaded

    mirror = {name: on_cpu(name, value) for name, value in call.by_name.items()}
    values = list(mirror.values())
    positional = len(call.arguments)
    options = {name: mirror[name] for name in call.options}
    randomness = own_random_numbers(call) if operation.is_random else contextlib.nullcontext()
    with randomness:
        result = operation.function(*values[:positional], **options)
    return flat_tensors([mirror.get(name) for name in operation.written] or [result])


def flat_tensors(values: list[Any]) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, list | tuple):
            found += flat_tensors(list(value))
        elif isinstance(value, Tensor):
            found.append(value)
    return found


def try_on_cpu(call: Call, one_element: bool = False) -> list[Any] | None:
    try:
        return run_on_cpu(call, one_element)
    except (RuntimeError, IndexError, ValueError, TypeError, OverflowError):
        return None  # The CPU lacks this type of element, or a stand-in was no valid input.


def trust_in_result(call: Call) -> int:
    return max(GUESSED, min(map(contents.trust_in, call.inputs), default=TRUE))


def is_pointwise_on_constants(call: Call, outputs: list[Any]) -> bool:
    operation = call.operation
    if len(outputs) != 1 or not is_large(outputs[0]) or operation.is_random:
        return False
    is_pointwise = operation.is_pointwise or operation.name in ("fill_", "zero_", "copy_")
    on_host = (it for it in call.by_name.values() if isinstance(it, Tensor) and not it.is_cuda)
    return (
        is_pointwise
        and all(it.numel() == 1 for it in on_host)
        and all(
            is_constant(it) or (it.numel() == 1 and contents.entry_of(it)) for it in call.inputs
        )
    )


def outputs_of(call: Call, result: Any) -> list[Any]:
    """The tensors to compute. If the operation changes its arguments, only those count."""
    returned = device_tensors([result])
    written = call.written
    if call.by_name.get("training", True):  # The schemas of batch normalization leave these out.
        for tensor in device_tensors(map(call.by_name.get, ("running_mean", "running_var"))):
            contents.forget(tensor)
    changed = {contents.block_of(it) for it in written}
    for tensor in returned:
        # A new block may lie where an old one did. An output may also be a view of an input.
        block = contents.block_of(tensor)
        if (
            block in contents.entries
            and block not in changed
            and all(contents.block_of(it) != block for it in call.inputs)
        ):
            contents.forget(tensor)
    return written or returned


def store_all(outputs: list[Any], values: list[Any] | None, trust: int) -> bool:
    if values is None or [it.shape for it in values] != [it.shape for it in outputs]:
        return False
    for tensor, value in zip(outputs, values, strict=True):
        contents.write_out_constant(tensor, MOST_INTEGER_BYTES)
        contents.store(tensor, value, trust)
    return True


def resize_as_on_cpu(call: Call, outputs: list[Any]) -> None:
    """Corrects the shapes of outputs that the real kernel sized by values that were missing."""
    values = try_on_cpu(call) if can_load(call) else None
    if values is None or len(values) != len(outputs) or call.operation.name.endswith("_"):
        return
    for tensor, value in zip(outputs, values, strict=True):
        if tensor.shape != value.shape and tensor.dim() == value.dim():
            tensor.resize_(value.shape)


def is_arithmetic_on_stand_ins(call: Call, outputs: list[Any]) -> bool:
    """Such arithmetic is skipped, since its result is no better than a new stand-in."""
    if call.operation.is_solver:  # A stand-in may be singular.
        return trust_in_result(call) != TRUE
    if not call.inputs or not all(it.is_floating_point() for it in outputs):
        return False
    levels = [contents.trust_in(it) for it in call.inputs]
    name = call.operation.name.rstrip("_")
    if name in PRODUCTS:
        return min(levels) != TRUE
    return max(levels) == VOID or (min(levels) == VOID and name not in MASKING)


def compute(call: Call, outputs: list[Any], trust: int | None = None) -> bool:
    """Gives the outputs their values if that is cheap, with the inputs' trust or the given one."""
    if is_pointwise_on_constants(call, outputs):
        (output,), entry = outputs, contents.entries.get(contents.block_of(outputs[0]))
        start, end = contents.span_of(output)
        is_whole = entry is None or (start <= entry.start and end >= entry.end)
        if is_whole and (values := try_on_cpu(call, one_element=True)):
            contents.note_constant(output, values[0], trust or trust_in_result(call))
            return True
    if is_arithmetic_on_stand_ins(call, outputs):
        return False
    if not all(can_store(call, it) for it in outputs) or not can_load(call):
        return False
    trust = trust or trust_in_result(call)
    return store_all(outputs, try_on_cpu(call), trust)
