"""The preloaded library's table of functions, as gpumemtrace.h declares it."""

import ctypes
import operator
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint,
    c_uint64,
    c_void_p,
)
from functools import cache

PEAK_ALLOCATED, PEAK_RESERVED = 1, 2
SYNCHRONIZE = 1
CANNOT_VOUCH, PASSED, FAILED = range(3)


class Error(RuntimeError):
    """The profiler could not do what was asked. A bad argument is a ValueError instead."""


class OutOfMemoryError(Error):
    """The device has too little free memory for the ballast."""


def _counts(names: str) -> list[tuple[str, type[c_uint64]]]:
    return [(name, c_uint64) for name in names.split()]


class Stats(Structure):
    _fields_ = [
        ("device", c_int64),
        *_counts(
            """allocated_bytes peak_allocated_bytes reserved_bytes peak_reserved_bytes idle_bytes
            live_bytes peak_live_bytes pool_idle_bytes framework_allocated_bytes
            peak_framework_allocated_bytes framework_reserved_bytes custom_bytes ballast_bytes
            limit_bytes allocations frees pool_count"""
        ),
    ]


class Pool(Structure):
    _fields_ = [("type", c_char_p), *_counts("used_bytes reserved_bytes release_threshold_bytes")]


class Moment(Structure):
    _fields_ = _counts(
        "allocated_bytes reserved_bytes free_bytes total_bytes host_rss_bytes time_ns"
    )


class Measurement(Structure):
    _fields_ = [
        ("before", Moment),
        ("after", Moment),
        *_counts("peak_bytes peak_reserved_bytes"),
        ("delta_bytes", c_int64),
        ("host_rss_delta_bytes", c_int64),
        ("elapsed_s", c_double),
        ("device", c_int64),
        ("id", c_uint64),
    ]


class Limit(Structure):
    _fields_ = [*_counts("max_bytes bytes"), ("outcome", c_int), ("text", c_char_p)]


class _Table(Structure):
    _fields_ = [
        ("last_error", CFUNCTYPE(c_char_p)),
        ("stats", CFUNCTYPE(c_int, POINTER(Stats), POINTER(Pool), c_size_t, c_int)),
        ("reset_peaks", CFUNCTYPE(c_int, c_uint, c_int)),
        ("mem_get_info", CFUNCTYPE(c_int, POINTER(c_uint64), POINTER(c_uint64), c_int)),
        ("summary", CFUNCTYPE(c_int, POINTER(c_char_p), c_int)),
        ("empty_cache", CFUNCTYPE(c_int, c_int)),
        ("snapshot", CFUNCTYPE(c_int, c_char_p, POINTER(c_char_p))),
        ("measure_begin", CFUNCTYPE(c_int, POINTER(Measurement), c_char_p, c_uint, c_int)),
        ("measure_end", CFUNCTYPE(c_int, POINTER(Measurement), POINTER(c_char_p))),
        ("reserve", CFUNCTYPE(c_int, c_uint64, c_int)),
        ("release", CFUNCTYPE(c_int, c_int)),
        ("set_limit", CFUNCTYPE(c_int, c_uint64, c_int)),
        ("parse_size", CFUNCTYPE(c_int, c_char_p, POINTER(c_uint64))),
        ("block_allocated", CFUNCTYPE(c_int, c_char_p, c_uint64, c_uint64, c_int)),
        ("block_freed", CFUNCTYPE(c_int, c_char_p, c_uint64)),
    ]


class _SecondTable(Structure):
    _fields_ = [
        ("watch_begin", CFUNCTYPE(c_int, POINTER(c_uint64), c_int)),
        ("watch_end", CFUNCTYPE(c_int, c_uint64, c_void_p)),
    ]


class _ThirdTable(Structure):
    _fields_ = [("watch_judge", CFUNCTYPE(c_int, c_uint64, POINTER(Limit), POINTER(Limit)))]


_TABLES = _Table, _SecondTable, _ThirdTable


@cache
def _table(layout: type[Structure] = _Table) -> Structure | None:
    try:
        find = getattr(ctypes.CDLL(None), f"gpumemtrace_api_v{_TABLES.index(layout) + 1}")
    except (AttributeError, TypeError):  # Windows has no such handle.
        return None
    find.restype = POINTER(layout)
    found = find()
    return found.contents if found else None


def is_loaded() -> bool:
    """Whether the profiler is preloaded into this process."""
    return _table() is not None


def call(function: str, *arguments: object) -> bool:
    """Calls the library's function, or returns False if no preloaded library has it."""
    first = _table()
    table = _table(next(layout for layout in _TABLES if hasattr(layout, function)))
    if first is None or table is None:
        return False
    if status := getattr(table, function)(*arguments):
        kinds: dict[int, type[Exception]] = {2: ValueError, 4: OutOfMemoryError}
        raise kinds.get(status, Error)(first.last_error().decode(errors="replace"))
    return True


def call_for_text(function: str, before: tuple[object, ...], after: tuple[object, ...]) -> str:
    """Calls a function whose output, a text, is the argument between `before` and `after`."""
    text = c_char_p(b"")
    call(function, *before, text, *after)
    return (text.value or b"").decode(errors="replace")


def encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace").replace(b"\0", b"\\0")


def unsigned(number: int, what: str) -> int:
    """Checks that the number fits in 64 bits, since ctypes would silently wrap it."""
    if not 0 <= operator.index(number) < 1 << 64:
        raise ValueError(f"{number} is not a valid {what}.")
    return operator.index(number)


def size_bytes(size: int | str) -> int:
    """Takes bytes, or a text such as "512MiB". Without the library, any text gives 0."""
    if not isinstance(size, str):
        return unsigned(size, "size")
    parsed = c_uint64()
    call("parse_size", encode(size), parsed)
    return parsed.value
