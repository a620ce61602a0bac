"""Statistics, caps, ballast and custom pools. A device of None means the current one."""

import json
import os
from ctypes import Structure, c_uint64
from typing import Any

from . import _library
from ._devices import Device, ordinal, torch_cuda
from ._library import call, call_for_text, encode, size_bytes, unsigned


def _stats(device: Device) -> _library.Stats:
    stats = _library.Stats()
    call("stats", stats, None, 0, ordinal(device))
    return stats


def _fields(struct: Structure) -> dict[str, Any]:
    return {field[0]: getattr(struct, field[0]) for field in struct._fields_}


def memory_allocated(device: Device = None) -> int:
    """Bytes in use: a framework's tensors, and all that was allocated outside its cache."""
    return int(_stats(device).allocated_bytes)


def max_memory_allocated(device: Device = None) -> int:
    """The most that memory_allocated() has been since its last reset."""
    return int(_stats(device).peak_allocated_bytes)


def memory_reserved(device: Device = None) -> int:
    """Bytes in use, and those that a framework's cache and the driver's pools hold idle."""
    return int(_stats(device).reserved_bytes)


def max_memory_reserved(device: Device = None) -> int:
    """The most that memory_reserved() has been since its last reset."""
    return int(_stats(device).peak_reserved_bytes)


def reset_peak_memory_stats(device: Device = None) -> None:
    """Resets both peaks. The report's peaks, and a framework's own, stay as they are."""
    call("reset_peaks", _library.PEAK_ALLOCATED | _library.PEAK_RESERVED, ordinal(device))


def reset_max_memory_allocated(device: Device = None) -> None:
    """Resets only the peak of memory_allocated()."""
    call("reset_peaks", _library.PEAK_ALLOCATED, ordinal(device))


def reset_max_memory_reserved(device: Device = None) -> None:
    """Resets only the peak of memory_reserved()."""
    call("reset_peaks", _library.PEAK_RESERVED, ordinal(device))


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """Free and total bytes, within any cap. Raises Error if the device has no context yet."""
    free, total = c_uint64(), c_uint64()
    call("mem_get_info", free, total, ordinal(device))
    return free.value, total.value


def memory_stats(device: Device = None) -> dict[str, Any]:
    """Every figure of one instant, with the driver's pools as a list under "pools"."""
    stats, capacity = _library.Stats(), 8
    while True:
        pools = (_library.Pool * capacity)()
        call("stats", stats, pools, capacity, ordinal(device))
        if stats.pool_count <= capacity:
            break
        capacity = stats.pool_count
    figures = _fields(stats)
    listed = pools[: figures.pop("pool_count")]
    return figures | {"pools": [_fields(pool) | {"type": pool.type.decode()} for pool in listed]}


def memory_summary(device: Device = None) -> str:
    """The statistics as a table."""
    return call_for_text("summary", (), (ordinal(device),))


def empty_cache(device: Device = None) -> None:
    """Empties PyTorch's cache on every device, then trims the driver's pools on this one."""
    chosen = ordinal(device)
    if cuda := torch_cuda():
        cuda.empty_cache()
    call("empty_cache", chosen)


def snapshot(path: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """The report of the whole process so far. It is also written to the path, if one is given."""
    text = call_for_text("snapshot", (None if path is None else os.fsencode(path),), ())
    return dict(json.loads(text or "{}"))


def reserve(size: int | str, device: Device = None) -> bool:
    """Holds this much memory as ballast, so that the program has less, or raises OutOfMemoryError.

    Returns False without the preload.
    """
    return call("reserve", size_bytes(size), ordinal(device))


def release(device: Device = None) -> None:
    """Gives back all of the device's ballast."""
    call("release", ordinal(device))


def set_limit(size: int | str | None, device: Device = None) -> bool:
    """Caps the device's memory. None or 0 removes the cap. Returns False without the preload."""
    return call("set_limit", 0 if size is None else size_bytes(size), ordinal(device))


def block_allocated(pool: str, address: int, size: int, device: Device = None) -> None:
    """Reports a block of a custom pool. Its address need only be unique within the pool."""
    address = unsigned(address, "address")
    call("block_allocated", encode(pool), address, size_bytes(size), ordinal(device))


def block_freed(pool: str, address: int) -> None:
    """Reports that a block from block_allocated() has gone back to its pool."""
    call("block_freed", encode(pool), unsigned(address, "address"))
