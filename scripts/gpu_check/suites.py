"""The ordinary tests, with the same expectations, on the GPU."""

import json
import re
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass

from . import programs
from .machine import ROOT, joined, lacking
from .part import Part, side_by_side
from .results import Kind, Verdict, measured

# A test's name, and its outcome with the reason.
Outcomes = dict[str, tuple[str, str]]
FIRST = "test_example.py", "test_allocations.py", "test_cupti.py", "/tracing/", "/hosts/"
MOST_FAILURES = 60


def gist(message: str) -> str:
    """A failure's start, and the first exception of the program whose output it quotes."""
    first, _, rest = message.partition("\n")
    exception = re.search(r"\w+Error: .*", rest)
    return " ".join(f"{first} {exception[0] if exception else rest}".split())[:240]


@dataclass
class Suite:
    part: Part
    folder: str
    test_limit_s: int

    def pytest(self, name: str, *arguments: str, keep_s: float | None = None) -> Outcomes:
        machine = self.part.machine
        variables = {
            **machine.names_cupti,
            "PATH": machine.search_path,
            "PYTHONPATH": joined(
                ROOT / "vendor/python", ROOT / "scripts", machine.environment.get("PYTHONPATH")
            ),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1,
            "GPU_CHECK_OUTCOMES": "outcomes.txt",
            "GPU_CHECK_TEST_LIMIT_S": self.test_limit_s * machine.patience,
        }
        command = [sys.executable, "-m", "pytest", "-p", "gpu_check.outcomes", "--tb=short"]
        command += ["-p", "no:cacheprovider", "-m", "not no_gpu and not sim_only", "--record=."]
        command += [f"--pytorch={sys.executable}", *([] if machine.simulated else ["--real-gpu"])]
        done = self.part.run(
            name,
            *command,
            *arguments,
            variables=variables,
            may_fail="--collect-only" not in arguments,
            limit_s=self.part.left_s(),
            keep_s=keep_s,
        )
        log = done.folder and done.folder / "outcomes.txt"
        if not log or not log.exists():
            if done.folder and "--collect-only" not in arguments:
                self.part.section.block(f"`{name}` ran no test", done.output, Verdict(Kind.FAILED))
            return {}
        lines = log.read_text("utf-8").splitlines()
        return {test: (outcome, detail) for test, outcome, detail in map(json.loads, lines)}

    def run(self, name: str, tests: list[str], keep_s: float) -> Outcomes:
        return self.pytest(name, *(f"{ROOT}/{test}" for test in tests), keep_s=keep_s)

    def check(self, files_in_brief: int) -> None:
        collecting = "--collect-only", "--quiet", str(ROOT / self.folder)
        outcomes = self.part.chosen(self.pytest("collecting", *collecting), sys.maxsize)
        files = defaultdict(list)
        for test in sorted(outcomes, key=lambda test: [word not in test for word in FIRST]):
            files[test.partition("::")[0]].append(test)
        chosen = list(files)[: files_in_brief if self.part.brief else None]
        self.part.section.table("Tests", "Passed", "Skipped", "Failed", "Not run")
        keep_s = self.part.left_s() / 5  # For the second tries.
        answers = side_by_side(lambda file: self.run(file, files[file], keep_s), chosen)
        for file, found in zip(chosen, answers, strict=True):
            outcomes |= found
            self.count(file, [outcomes[test][0] for test in files[file]])
        if others := [test for file in files if file not in chosen for test in files[file]]:
            self.count("those that --brief leaves out", ["not run"] * len(others))
        skips = Counter(why for outcome, why in outcomes.values() if outcome == "skipped")
        for why, count in skips.items():
            self.part.section.text(f"{count} skipped: {why}")
        self.list_failures({test: why for test, (it, why) in outcomes.items() if it == "failed"})

    def count(self, name: str, outcomes: list[str]) -> None:
        counts = [outcomes.count(it) for it in ("passed", "skipped", "failed", "not run")]
        verdict = Verdict(Kind.FAILED if "failed" in outcomes else Kind.PASSED)
        if verdict.kind == Kind.PASSED and (missing := len(outcomes) - outcomes.count("passed")):
            verdict = Verdict(Kind.NOT_CHECKED, f"{missing} of {len(outcomes)}")
        self.part.section.row(name.removeprefix(f"{self.folder}/"), *counts, verdict=verdict)

    def list_failures(self, failures: dict[str, str]) -> None:
        """Some tests read the device's free bytes, so each failure is tried again alone."""
        if not failures:
            return
        alone = self.run("alone", list(failures), keep_s=0)
        lines = []
        for test, why in failures.items():
            outcome, why_alone = alone.get(test, ("not run", ""))
            lines.append(
                f"- `{test.rpartition('/')[2]}` (alone: {outcome}): {gist(why_alone or why)}"
            )
        if len(lines) > MOST_FAILURES:
            lines[MOST_FAILURES:] = [f"- and {len(lines) - MOST_FAILURES} more, in the logs"]
        self.part.section.text(
            "\n".join(["The failures, and how each did when run alone:\n", *lines])
        )


def run_end_to_end(part: Part) -> None:
    if unbuilt := programs.build(part, *programs.SOURCES):
        part.section.text(f"The tests of programs that link a runtime will fail: {unbuilt.reason}.")
    Suite(part, "tests/e2e", test_limit_s=40).check(files_in_brief=1)


def run_pytorch(part: Part) -> None:
    if absent := lacking("torch"):
        part.section.block("tests/pytorch", "", measured(absent))
    else:
        Suite(part, "tests/pytorch", test_limit_s=90).check(files_in_brief=0)
