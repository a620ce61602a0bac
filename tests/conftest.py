"""Command-line options of the Python tests."""

from pathlib import Path


def absolute(text):
    return Path(text).resolve()


def pytest_addoption(parser):
    default_build = Path(__file__).resolve().parents[1] / "build"
    parser.addoption("--build-dir", type=absolute, default=default_build, help="what to test")
    parser.addoption("--real-gpu", action="store_true", help="use the GPU, not the simulator")
    parser.addoption("--record", type=absolute, help="folder for raw hook and CUPTI events")
