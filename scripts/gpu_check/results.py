"""The file of results, and the verdicts in it. A figure that is missing never equals another."""

import re
import threading
import time
from collections import Counter
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

MiB = 1 << 20
TITLE = "# The GPU check\n"


class Kind(Enum):
    FAILED = "FAILED"
    DIFFERENT = "DIFFERENT"
    NOT_CHECKED = "NOT CHECKED"
    SAME = "same"
    PASSED = "passed"
    MEASURED = "measured"


@dataclass(frozen=True)
class Verdict:
    kind: Kind
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.kind.value}: {self.detail}" if self.detail else self.kind.value


@dataclass(frozen=True)
class Gap:
    """Stands where a figure could not be had."""

    reason: str

    def __str__(self) -> str:
        return "?"


Figure = int | Gap


def unchecked(*figures: object) -> Verdict | None:
    """The verdict on these figures, if any of them is missing."""
    reasons = dict.fromkeys(figure.reason for figure in figures if isinstance(figure, Gap))
    return Verdict(Kind.NOT_CHECKED, "; ".join(reasons)) if reasons else None


def same(*figures: Figure) -> Verdict:
    """For figures that must be equal. Two that differ do so even if a third is missing."""
    if len({figure for figure in figures if not isinstance(figure, Gap)}) > 1:
        return Verdict(Kind.DIFFERENT)
    return unchecked(*figures) or Verdict(Kind.SAME)


def measured(*figures: object, detail: str = "") -> Verdict:
    """For figures that are shown, and not judged."""
    return unchecked(*figures) or Verdict(Kind.MEASURED, detail)


def minus(left: Figure, right: Figure) -> Figure:
    if isinstance(left, Gap):
        return left
    return right if isinstance(right, Gap) else left - right


def in_mib(figure: Figure) -> str:
    return str(figure) if isinstance(figure, Gap) else f"{figure / MiB:,.2f}"


def clipped(text: str, most_lines: int) -> str:
    """The start and the end of a program's output."""
    lines = [line if len(line) <= 400 else f"{line[:400]}..." for line in text.splitlines()]
    if len(lines) > most_lines:
        half = most_lines // 2
        lines[half:-half] = [f"... {len(lines) - 2 * half} lines are left out ..."]
    return "\n".join(lines)


class Results:
    """The file is whole after every change, and keeps the sections of parts that ran earlier."""

    def __init__(self, path: Path, order: list[str]) -> None:
        self.path, self.order = path, order
        self.lock = threading.RLock()
        earlier = path.read_text("utf-8") if path.exists() else ""
        self.sections = {
            found[1]: found[0].rstrip()
            for found in re.finditer(r"(?ms)^## (\w+): .*?(?=^## \w+: |\Z)", earlier)
        }

    def start(self, name: str, description: str) -> "Section":
        section = Section(self, name)
        section.text(description)
        return section

    def store(self, name: str, text: str) -> None:
        self.sections[name] = text
        absent = ", ".join(name for name in self.order if name not in self.sections)
        texts = [TITLE, f"These parts are not in this file: {absent}.\n"] if absent else [TITLE]
        texts += [f"{self.sections[name]}\n" for name in self.order if name in self.sections]
        draft = self.path.with_suffix(".new")
        draft.write_text("\n".join(texts), "utf-8")
        draft.replace(self.path)


class Section:
    """The results of one part. Its heading counts its verdicts."""

    def __init__(self, results: Results, name: str) -> None:
        self.results, self.name = results, name
        self.tally: Counter[Kind] = Counter()
        self.lines: list[str] = []
        self.blocks: list[str] = []  # These follow the tables, so that none splits one.
        self.started = time.monotonic()
        self.state = "UNFINISHED"

    def text(self, text: str) -> None:
        self._add(self.lines, f"\n{text}")

    def table(self, *headings: str) -> None:
        self.text(f"| {' | '.join(headings)} | Verdict |\n{'|---' * len(headings)}|---|")

    def row(self, *cells: object, verdict: Verdict) -> None:
        texts = (f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in (*cells, verdict))
        safe = (" ".join(text.replace("|", "/").split())[:400] for text in texts)
        self._add(self.lines, f"| {' | '.join(safe)} |", verdict)

    def block(self, title: str, output: str, verdict: Verdict, most_lines: int = 16) -> None:
        lines = clipped(output, most_lines).splitlines()
        indented = "".join(f"\n    {line}" for line in lines)
        self._add(self.blocks, f"\n{title} ({verdict})\n{indented}".rstrip(), verdict)

    def finish(self) -> None:
        if not self.tally:
            self.block("No case was run", "", Verdict(Kind.NOT_CHECKED))
        self.state = f"took {time.monotonic() - self.started:.0f} s"
        self._store()
        print(self._heading(), flush=True)

    def _heading(self) -> str:
        counts = [f"{self.tally[kind]} {kind.value}" for kind in Kind if self.tally[kind]]
        return f"## {self.name}: {', '.join([*counts, self.state])}"

    def _add(self, place: list[str], text: str, verdict: Verdict | None = None) -> None:
        with self.results.lock:
            place.append(text)
            self.tally.update([verdict.kind] if verdict else [])
            self._store()

    def _store(self) -> None:
        self.results.store(self.name, "\n".join([self._heading(), *self.lines, *self.blocks]))
