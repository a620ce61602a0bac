"""Markers that limit a test's GPU peak and leaks."""

from collections.abc import Generator
from contextlib import ExitStack, suppress
from ctypes import c_uint64

import pytest

from ._devices import Device, ordinal
from ._library import FAILED, PASSED, Error, Limit, call, is_loaded, size_bytes
from ._measure import Measure, measure

_MARKERS = {
    "gpu_peak_limit": "(size, device=None): fail if GPU memory rises by more during the test",
    "gpu_leak_limit": "(size=0, device=None): fail if the test ends with more still allocated",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("gpumemtrace").addoption(
        "--no-gpu-limits", action="store_true", help="run marked tests without their GPU limits"
    )


def pytest_configure(config: pytest.Config) -> None:
    for name, text in _MARKERS.items():
        config.addinivalue_line("markers", name + text)


def _peak_arguments(size: int | str, device: Device = None) -> tuple[int, Device]:
    return size_bytes(size), device


def _leak_arguments(size: int | str = 0, device: Device = None) -> tuple[int, Device]:
    return size_bytes(size), device


def _limits(item: pytest.Item) -> dict[Device, dict[str, int]]:
    """For each device, the closest marker of each kind."""
    limits: dict[Device, dict[str, int]] = {}
    for name, parse in zip(_MARKERS, (_peak_arguments, _leak_arguments), strict=True):
        for marker in item.iter_markers(name):
            try:
                limit_bytes, device = parse(*marker.args, **marker.kwargs)
            except (TypeError, ValueError) as error:
                pytest.fail(f"{name} is not valid: {error}", pytrace=False)
            limits.setdefault(device, {}).setdefault(name, limit_bytes)
    return limits


def _discard(watch: c_uint64) -> None:
    with suppress(ValueError):  # It has ended already.
        call("watch_end", watch, None)


def _faults(done: Measure, watch: c_uint64, limits: dict[str, int]) -> list[str]:
    """A message for each limit that the test exceeded, or may have."""
    unjudged = b"the preloaded library is older than this plug-in.\n"
    judged = {name: Limit(size, text=unjudged) for name, size in limits.items()}
    try:
        call("watch_judge", watch, judged.get("gpu_leak_limit"), judged.get("gpu_peak_limit"))
    except Error as error:
        return [f"gpumemtrace cannot vouch for this test. {error}"]
    verbs = {"gpu_peak_limit": "rose by", "gpu_leak_limit": "was left higher by"}
    return [
        (
            f"{name}: GPU memory {verbs[name]} {limit.bytes:,} bytes, "
            f"over the limit of {limit.max_bytes:,}.\n"
            if limit.outcome == FAILED
            else f"{name}: gpumemtrace cannot vouch for this test: "
        )
        + f"{limit.text.decode(errors='replace')}{done}"
        for name, limit in judged.items()
        if limit.outcome != PASSED
    ]


# This is the innermost wrapper, so that other plug-ins' work is not measured.
@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    limits = {} if item.config.getoption("no_gpu_limits") else _limits(item)
    if limits and not is_loaded():
        pytest.fail(
            "This test has a GPU memory limit, and nothing is measuring it. Use "
            "`gpumemtrace run -- pytest`, or pass --no-gpu-limits.",
            pytrace=False,
        )
    watches = {device: c_uint64() for device in limits}
    measures = {
        device: measure(item.nodeid, device, synchronize=True, collect_garbage=True)
        for device in limits
    }
    with ExitStack() as watching:
        with ExitStack() as measuring:
            for device, watch in watches.items():
                measuring.enter_context(measures[device])
                call("watch_begin", watch, ordinal(device))
                watching.callback(_discard, watch)
            result = yield
        faults = [
            fault
            for device, watch in watches.items()
            for fault in _faults(measures[device], watch, limits[device])
        ]
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)
    return result
