"""A pytest plug-in that limits each test's time, and writes each outcome down at once."""

import json
import os
import signal
from collections.abc import Iterator

import pytest


def write(test: str, outcome: str, detail: str = "") -> None:
    with open(os.environ["GPU_CHECK_OUTCOMES"], "a", encoding="utf-8") as file:
        print(json.dumps([test, outcome, detail]), file=file)


@pytest.fixture(autouse=True)
def time_limit() -> Iterator[None]:
    limit_s = int(os.environ["GPU_CHECK_TEST_LIMIT_S"])
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"it was stopped after {limit_s} s"))
    signal.alarm(limit_s)
    yield
    signal.alarm(0)


def pytest_collection_finish(session: pytest.Session) -> None:
    for item in session.items:
        write(item.nodeid, "not run")


def pytest_runtest_logstart(nodeid: str) -> None:
    write(nodeid, "failed", "pytest ended during this test")  # Any later line replaces this one.


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if isinstance(report.longrepr, tuple):
        write(report.nodeid, report.outcome, report.longrepr[2].removeprefix("Skipped: "))
    elif report.failed:
        crash = getattr(report.longrepr, "reprcrash", None)
        write(report.nodeid, "failed", crash.message if crash else report.longreprtext)
    elif report.when == "call":
        write(report.nodeid, "passed")
