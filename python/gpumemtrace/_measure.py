"""Measures a block or a function, which also becomes a region in the report."""

import functools
import gc
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ParamSpec, TypeVar

from . import _library
from ._devices import Device, ordinal

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


@dataclass(eq=False)
class Measure:
    """What measure() returns. Its figures and its message are those of its latest finished use."""

    tag: str
    device: Device = None
    synchronize: bool = False
    collect_garbage: bool = False
    log: Callable[[str], object] | None = None
    message: str = field(default="", init=False)
    _finished: _library.Measurement = field(
        default_factory=_library.Measurement, init=False, repr=False
    )
    _open: list[_library.Measurement] = field(default_factory=list, init=False, repr=False)

    def __enter__(self) -> "Measure":
        self._collect()
        flags = _library.SYNCHRONIZE if self.synchronize else 0
        result = _library.Measurement()
        tag = _library.encode(self.tag)
        _library.call("measure_begin", result, tag, flags, ordinal(self.device))
        self._open.append(result)
        return self

    def __exit__(self, *_: object) -> None:
        self._collect()
        result = self._open.pop()
        line = _library.call_for_text("measure_end", (result,), ())
        self._finished = result
        self.message = line or f"{self.tag}: not measured, as gpumemtrace is not preloaded"
        if line and self.log:
            self.log(line)

    def __call__(self, function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        lazy = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
        if any(is_lazy(function) for is_lazy in lazy):
            raise TypeError(
                f"{function!r} returns before its body runs: use `with measure(...)` inside it."
            )

        @functools.wraps(function)
        def measured(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
            own = replace(self)  # Calls may overlap on several threads.
            try:
                with own:
                    return function(*args, **kwargs)
            finally:
                self._finished, self.message = own._finished, own.message

        return measured

    def __str__(self) -> str:
        return self.message

    def _collect(self) -> None:
        if self.collect_garbage and _library.is_loaded():
            gc.collect()

    @property
    def before_bytes(self) -> int:
        return int(self._finished.before.allocated_bytes)

    @property
    def after_bytes(self) -> int:
        return int(self._finished.after.allocated_bytes)

    @property
    def delta_bytes(self) -> int:
        return int(self._finished.delta_bytes)

    @property
    def peak_bytes(self) -> int:
        return int(self._finished.peak_bytes)

    def as_dict(self) -> dict[str, Any]:
        """Free and total bytes are None where the device could not be asked."""
        result = self._finished
        figures: dict[str, Any] = {"tag": self.tag, "device": result.device}
        for end, moment in ("before", result.before), ("after", result.after):
            figures |= {
                f"{end}_bytes": moment.allocated_bytes,
                f"reserved_{end}_bytes": moment.reserved_bytes,
                f"free_{end}_bytes": moment.free_bytes if moment.total_bytes else None,
                f"total_{end}_bytes": moment.total_bytes or None,
                f"host_rss_{end}_bytes": moment.host_rss_bytes,
            }
        names = "delta_bytes peak_bytes peak_reserved_bytes host_rss_delta_bytes elapsed_s"
        return figures | {name: getattr(result, name) for name in names.split()}


def measure(
    tag: str,
    device: Device = None,
    *,
    synchronize: bool = False,
    collect_garbage: bool = False,
    log: Callable[[str], object] | None = None,
) -> Measure:
    """Measures a `with` block, or each call of a function that it decorates.

    `synchronize` and `collect_garbage` act just before the figures are read, at the start and at
    the end. `log`, such as print, is given a one-line message after each use.
    """
    if not isinstance(tag, str):
        raise TypeError('measure() takes a tag first, as in @measure("step").')
    return Measure(tag, device, synchronize, collect_garbage, log)
