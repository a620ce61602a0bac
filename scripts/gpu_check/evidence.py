"""Packs a part's logs, reports and recordings into one file that is small enough to travel."""

import tarfile
import time
import zlib
from collections import defaultdict
from pathlib import Path

from .results import MiB

LIMIT_BYTES = 12 * MiB
LIMIT_S = 8
# Room for what the compressor has not written yet.
SLACK_BYTES = MiB // 4


def size_of(paths: list[Path]) -> int:
    return sum(path.stat().st_size for path in paths)


def pack(folder: Path, archive: Path, limit_bytes: int = LIMIT_BYTES) -> str:
    """Takes the smallest files first, each recording with its report. Says what it left out."""
    groups = defaultdict(list)
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            groups[str(path).removesuffix(".json")].append(path)
    deadline, left_out = time.monotonic() + LIMIT_S, []
    with archive.open("wb") as file, tarfile.open(None, "w:xz", file, preset=1) as tar:
        for group in sorted(groups.values(), key=size_of):
            fits = time.monotonic() < deadline and size_of(group) < 8 * limit_bytes
            room_bytes = limit_bytes - SLACK_BYTES - file.tell()
            if fits and sum(len(zlib.compress(it.read_bytes(), 1)) for it in group) < room_bytes:
                for path in group:
                    tar.add(path, path.relative_to(folder.parent))
            else:
                left_out += group
    text = f"The logs, reports and recordings are in `{archive.name}`."
    if left_out:
        text += (
            f" It leaves out {len(left_out)} large files, of {size_of(left_out) / MiB:,.1f} MiB."
        )
    return text
