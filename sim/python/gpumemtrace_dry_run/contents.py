"""How far the bytes of each tensor on the device can be trusted, and copies to and from the CPU.

A table has an entry for each of PyTorch's blocks that holds meaningful bytes. Its key is the
address, since a reference to the storage would stop PyTorch from reusing it as it does on a GPU.
"""

import operator
import weakref
from typing import Any, NamedTuple

import torch

from . import driver

# The levels of trust, from lowest to highest:
#   VOID     The bytes mean nothing. A reader gets made-up values, called a stand-in.
#   GUESSED  They were computed from stand-ins.
#   ASSUMED  They are right if no value is NaN or infinite.
#   TRUE     They are what a GPU would have computed.
VOID, GUESSED, ASSUMED, TRUE = range(4)

SMALL_ELEMENTS = 1 << 16


class Entry(NamedTuple):
    """The addresses from `start` to `end` hold bytes of this level of trust."""

    trust: int
    start: int
    end: int
    unwatched_kernels: int  # The driver's count of such kernels when the bytes were written.
    dtype: Any
    constant: Any = None  # If set, the value of every element. It is not written to the device.
    is_never_negative: bool = False  # See signs.py.

    def doubted(self) -> "Entry":
        return self._replace(trust=GUESSED, is_never_negative=False)


entries: dict[int, Entry] = {}
offloaded: weakref.WeakSet[Any] = weakref.WeakSet()
unwatched_kernels = driver.unwatched_kernels()


def block_of(tensor: Any) -> int:
    """The address at which the tensor's storage starts."""
    return int(tensor.data_ptr() - tensor.storage_offset() * tensor.element_size())


def span_elements(tensor: Any) -> int:
    """How many elements lie from the tensor's first to its last, with any gaps between them."""
    if tensor.is_contiguous():
        return int(tensor.numel())
    steps = tensor.stride()
    return int(1 + sum(map(operator.mul, tensor.shape, steps)) - sum(steps))


def span_of(tensor: Any) -> tuple[int, int]:
    start = tensor.data_ptr()
    return start, start + span_elements(tensor) * tensor.element_size()


def entry_of(tensor: Any) -> Entry | None:
    """The entry that covers all of the tensor, if there is one."""
    start, element_bytes = tensor.data_ptr(), tensor.element_size()
    entry = entries.get(start - tensor.storage_offset() * element_bytes)
    if entry is None:
        return None
    if start < entry.start or start + span_elements(tensor) * element_bytes > entry.end:
        return None
    if entry.constant is not None and entry.dtype != tensor.dtype:
        return None
    if entry.unwatched_kernels == unwatched_kernels.value:
        return entry
    # A kernel from outside PyTorch has run since. It may have changed these bytes, though few do.
    return entry.doubted() if entry.dtype == tensor.dtype else None


def trust_in(tensor: Any) -> int:
    entry = entry_of(tensor)
    return entry.trust if entry is not None else VOID if tensor.numel() else TRUE


def forget(tensor: Any) -> None:
    entries.pop(block_of(tensor), None)


def doubt(tensor: Any) -> None:
    """Notes that the tensor may have been changed."""
    if (entry := entries.get(block_of(tensor))) is not None:
        entries[block_of(tensor)] = entry.doubted()


def note_offload(host_tensor: Any, trust: int) -> None:
    """Marks host memory that was given values which were not computed, in case they come back."""
    storage = host_tensor.untyped_storage()
    if trust < ASSUMED:
        offloaded.add(storage)
    elif offloaded and host_tensor.nbytes == storage.nbytes():
        offloaded.discard(storage)


def was_offloaded(host_tensor: Any) -> bool:
    return bool(offloaded) and host_tensor.untyped_storage() in offloaded


def note_write(tensor: Any, trust: int) -> None:
    """Notes that the tensor's bytes have just been written."""
    block, (start, end) = block_of(tensor), span_of(tensor)
    old = entries.get(block)
    has_gaps = span_elements(tensor) > tensor.numel()
    if old is None or old.constant is not None or end < old.start or start > old.end:
        trust = min(trust, GUESSED) if has_gaps else trust
    elif has_gaps or start > old.start or end < old.end:
        is_outdated = old.unwatched_kernels != unwatched_kernels.value
        has_new_gaps = has_gaps and (start < old.start or end > old.end)
        trust = min(trust, GUESSED if is_outdated or has_new_gaps else old.trust, old.trust)
        start, end = min(start, old.start), max(end, old.end)
    entries[block] = Entry(trust, start, end, unwatched_kernels.value, tensor.dtype)


def note_constant(tensor: Any, value: Any, trust: int) -> None:
    """Gives every element this value. For a large tensor, only the table records it."""
    constant = value.reshape(()).to(tensor.dtype)
    if tensor.numel() <= SMALL_ELEMENTS:
        store(tensor, constant, trust)
    elif span_elements(tensor) == tensor.numel():
        entry = Entry(trust, *span_of(tensor), unwatched_kernels.value, tensor.dtype, constant)
        entries[block_of(tensor)] = entry
    else:
        forget(tensor)


def ranking(rows: int, length: int, count: int) -> Any:
    """The first `count` columns of each row of a stand-in, from the highest value down.

    The best column moves on by one with each row, which gives experts an even load. It starts in
    the middle, since a vocabulary has the tokens that end a text at one of its ends.
    """
    first = torch.arange(rows, device="cpu").unsqueeze(1) + length // 2
    return (first + torch.arange(count, device="cpu")) % length


def stand_in(tensor: Any) -> Any:
    """Values that are the same on every run, and that pass for scores, scales and probabilities."""
    if not tensor.is_floating_point() or tensor.numel() == 0:
        is_mask = tensor.dtype == torch.bool  # A mask that selects all takes the most memory.
        return torch.full(tensor.shape, int(is_mask), dtype=tensor.dtype, device="cpu")
    length = tensor.shape[-1] if tensor.dim() else 1
    order = ranking(tensor.numel() // length, length, length)
    falling = torch.linspace(0.75, 0.25, length, device="cpu", dtype=torch.float32)
    values = torch.empty_like(order, dtype=torch.float32).scatter_(
        1, order, falling.expand_as(order)
    )
    return values.to(tensor.dtype).reshape(tensor.shape)


def read_span(tensor: Any) -> Any:
    flat = torch.empty(span_elements(tensor), dtype=tensor.dtype, device="cpu")
    driver.copy(flat.data_ptr(), tensor.data_ptr(), flat.nbytes)
    return flat.as_strided(tensor.shape, tensor.stride())


def load(tensor: Any) -> Any:
    """The tensor's values on the CPU. A constant comes as a view of one element."""
    entry = entry_of(tensor) if tensor.numel() else None
    if entry is None:
        return stand_in(tensor)
    return read_span(tensor) if entry.constant is None else entry.constant.expand(tensor.shape)


def store(tensor: Any, values: Any, trust: int) -> None:
    """Writes values from the CPU into the tensor."""
    if tensor.numel() == 0 or tensor.data_ptr() == 0:  # Autograd has zeros that take no memory.
        return
    size = span_elements(tensor)
    if size > tensor.numel():
        image = read_span(tensor).copy_(values)
    elif (values.shape, values.stride(), values.dtype) == (
        tensor.shape,
        tensor.stride(),
        tensor.dtype,
    ):
        image = values
    else:
        flat = torch.empty(size, dtype=tensor.dtype, device="cpu")
        image = flat.as_strided(tensor.shape, tensor.stride()).copy_(values)
    driver.copy(tensor.data_ptr(), image.data_ptr(), size * tensor.element_size())
    note_write(tensor, trust)


def write_out_constant(tensor: Any, most_bytes: int) -> None:
    """Writes a constant that only the table has to the device, so that a part can be changed."""
    entry = entries.get(block_of(tensor))
    if entry is None or entry.constant is None or entry.end - entry.start > most_bytes:
        return
    count = (entry.end - entry.start) // entry.constant.element_size()
    image = entry.constant.expand(count).contiguous()
    driver.copy(entry.start, image.data_ptr(), image.nbytes)
    entries[block_of(tensor)] = entry._replace(constant=None)
