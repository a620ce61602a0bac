"""Tells the driver when a value that was not computed steers the program, or may do so."""

import math
import os
import sys
import threading
from collections.abc import Callable, Container
from types import FrameType
from typing import Any

import torch

from . import driver, flow, frames
from .operation import hidden_from_stacks

HERE = os.path.dirname(__file__)

# This code only makes text of the values that it reads.
PRINTERS = ("/torch/_tensor_str.py", "/logging/__init__.py")
# Where this code copies a tensor to the host, it only saves or moves it.
MOVERS = (
    *("/torch/serialization.py", "/torch/storage.py", "/torch/nn/modules/module.py"),
    *("/torch/autograd/graph.py", "/torch/distributed/checkpoint/", "/torch/distributed/fsdp/"),
    *("/safetensors/", "/lightning/fabric/utilities/apply_func.py"),
    "/torch/_inductor/runtime/triton_heuristics.py",
)
# What the first file copies to the host during a call of that function is a result for the user.
RESULTS = {
    "/transformers/trainer_pt_utils.py": "evaluate",
    "/transformers/pipelines/base.py": "_ensure_tensor_on_device",
    "/diffusers/image_processor.py": "pt_to_numpy",
}
# This code only raises an error where a value is out of range.
VALIDATORS = ("/torch/distributions/distribution.py",)


class Pending(threading.local):
    is_deferring = False  # The read is inside Tensor.item() or Tensor.tolist().
    has_read = False


pending = Pending()


def innermost_program_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(HERE):
        frame = frame.f_back
    return frame


def is_validating() -> bool:
    frame = innermost_program_frame()
    return frame is not None and frame.f_code.co_filename.endswith(VALIDATORS)


def is_within(frame: FrameType | None, functions: Container[str]) -> bool:
    while frame is not None and frame.f_code.co_name not in functions:
        frame = frame.f_back
    return frame is not None


def makes_text(frame: FrameType) -> bool:
    path, name = frame.f_code.co_filename, frame.f_code.co_name
    return path.endswith(PRINTERS) or (
        path.endswith("/torch/_tensor.py") and name in ("__format__", "__repr__")
    )


def fate_of_text(frame: FrameType | None) -> int:
    """Text of a tensor or a GuessedFloat is taken to be logged, unless it is seen to steer."""
    while frame is not None and makes_text(frame):
        frame = frame.f_back
    steers = frames.fate_in(frame, is_text=True) == flow.STEERS
    # A logger may well choose a layout by the text.
    return flow.STEERS if steers and not is_within(frame, flow.LOGS) else flow.LOGGED


def fate_of_read(is_copy: bool = False) -> int:
    frame = innermost_program_frame()
    if frame is None:
        return flow.STEERS  # Only a backward pass has no Python frame, and it logs nothing.
    code, path = frame.f_code, frame.f_code.co_filename
    if makes_text(frame):
        return fate_of_text(frame)
    if is_copy and (
        any(it in path for it in MOVERS)
        or any(path.endswith(it) and is_within(frame, [RESULTS[it]]) for it in RESULTS)
    ):
        return flow.LOGGED
    if path.endswith("/torch/_tensor.py") and code.co_name == "__reduce_ex__":
        return flow.LOGGED
    return frames.fate_in(frame)


def note_guess() -> None:
    frame = innermost_program_frame()
    if frame is None or not frame.f_code.co_filename.endswith(PRINTERS):
        driver.tell(driver.GUESS)


def note_fate(fate: int) -> None:
    if fate != flow.LOGGED:
        driver.tell(driver.GUESS if fate == flow.STEERS else driver.READ_BACK)


def note_read(is_copy: bool = False) -> None:
    if pending.is_deferring:
        pending.has_read = True
    else:
        note_fate(fate_of_read(is_copy))


class GuessedFloat(float):
    """A number that was not computed. Any use but printing and arithmetic is reported."""

    __slots__ = ()

    def __repr__(self) -> str:
        note_fate(fate_of_text(innermost_program_frame()))
        return float.__repr__(self)

    def __format__(self, layout: str) -> str:
        note_fate(fate_of_text(innermost_program_frame()))
        return format(float.__float__(self), layout)

    def __hash__(self) -> int:
        note_guess()
        return float.__hash__(self)

    def __reduce_ex__(self, _protocol: Any) -> tuple[Any, ...]:
        return float, (float.__float__(self),)

    def __round__(self, digits: Any = None) -> Any:
        if digits is not None:
            return GuessedFloat(float.__round__(self, digits))
        note_guess()
        return float.__round__(self)


def keeping_the_guess(operator: Callable[..., Any]) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        result = operator(*operands)
        return GuessedFloat(result) if isinstance(result, float) else result

    return method


def reporting_a_guess(operator: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: float, *others: Any) -> Any:
        result = operator(self, *others)
        # A run is taken to have no NaN and no infinity, so a test for those is no guess.
        is_nan_check = operator in (float.__eq__, float.__ne__) and (
            others[0] is self or (isinstance(others[0], float) and math.isinf(others[0]))
        )
        if result is not NotImplemented and not is_nan_check:
            note_guess()
        return result

    return method


def as_guessed(value: Any) -> Any:
    return list(map(as_guessed, value)) if isinstance(value, list) else GuessedFloat(value)


def deferring(real: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Wraps item() or tolist(). A float of unknown fate is judged later, when it is used."""

    @hidden_from_stacks
    def method(self: Any) -> Any:
        if pending.is_deferring:
            return real(self)
        pending.is_deferring, pending.has_read = True, False
        try:
            value = real(self)
        finally:
            pending.is_deferring = False
        if not pending.has_read:
            return value
        fate = fate_of_read()
        if fate == flow.ESCAPES and self.is_floating_point():
            if yaml := sys.modules.get("yaml"):
                yaml.SafeDumper.add_representer(GuessedFloat, yaml.SafeDumper.represent_float)
            return as_guessed(value)
        note_fate(fate)
        return value

    method.__name__, method.__doc__ = real.__name__, real.__doc__
    return method


def install() -> None:
    torch.serialization.add_safe_globals([float])  # A GuessedFloat is pickled as a call of this.
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
        for method in (f"__{name}__", f"__r{name}__"):
            setattr(GuessedFloat, method, keeping_the_guess(getattr(float, method)))
    for method in ("__neg__", "__pos__", "__abs__"):
        setattr(GuessedFloat, method, keeping_the_guess(getattr(float, method)))
    for name in ("lt", "le", "gt", "ge", "eq", "ne", "bool", "int", "ceil", "floor", "trunc"):
        setattr(GuessedFloat, f"__{name}__", reporting_a_guess(getattr(float, f"__{name}__")))
    for method in ("item", "tolist"):
        setattr(torch.Tensor, method, deferring(getattr(torch.Tensor, method)))
