"""Markers that limit a test's GPU peak and leaks."""

from collections.abc import Generator
from contextlib import ExitStack

import pytest

from ._devices import Device
from ._library import is_loaded, size_bytes
from ._measure import measure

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


# Innermost of the wrappers, so that other plug-ins' work is not measured.
@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    limits = {} if item.config.getoption("no_gpu_limits") else _limits(item)
    if limits and not is_loaded():
        pytest.fail(
            "This test has a GPU memory limit, and nothing is measuring it. Use "
            "`gpumemtrace run -- pytest`, or pass --no-gpu-limits.",
            pytrace=False,
        )
    with ExitStack() as stack:
        measures = {
            device: stack.enter_context(
                measure(item.nodeid, device, synchronize=True, collect_garbage=True)
            )
            for device in limits
        }
        result = yield
    faults = []
    for device, done in measures.items():
        found = {
            "gpu_peak_limit": ("rose by", done.peak_bytes - done.before_bytes),
            "gpu_leak_limit": ("was left higher by", done.delta_bytes),
        }
        faults += [
            f"{name}: GPU memory {verb} {actual:,} bytes, over the limit of {limit:,}.\n{done}"
            for name, (verb, actual) in found.items()
            if (limit := limits[device].get(name)) is not None and actual > limit
        ]
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)
    return result
