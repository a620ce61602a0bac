"""Edited and merged reports, for tests that need more than a small program gives."""

import json

from harness import MiB

HOSTILE = '</script><!--<img src=x onerror="window.ran=true">\';a\\b\n${x} é'


def edited(run, edit):
    """The path of a copy of the run's report, after `edit` has changed it."""
    report = json.loads(run.path.read_text())
    edit(report)
    path = run.path.with_suffix(".edited")
    path.write_text(json.dumps(report))
    return path


def with_hostile_frames(report):
    for frame in report["frames"] + [it for leak in report["leaks"] for it in leak["stack"]]:
        frame.update(function=HOSTILE, signature=HOSTILE, file=HOSTILE, module=HOSTILE)
    report["process"].update(command=[HOSTILE], host=HOSTILE)
    report["warnings"] = [HOSTILE]


def with_tensors(report):
    """3 MiB of tensors from one line of Python, inside device 0's bytes."""
    sizes = dict.fromkeys(("allocated_bytes", "peak_bytes", "at_peak_bytes"), 3 * MiB)
    site = {"kind": "tensor", "device": 0, "owner": "framework", "frames": [len(report["frames"])]}
    report["sites"].append(site | sizes)
    report["frames"].append({"function": "step", "file": "train.py", "line": 7, "python": True})
    layers = [{"owner": "framework", "bytes": [0, 3 * MiB]}]
    timeline = {"bucket_s": 0.01, "peak_bytes": [0, 3 * MiB], "owners": layers}
    framework = {"name": "pytorch", "peak_allocated_bytes": 3 * MiB, "timeline": timeline}
    report["devices"][0]["framework"] = framework


def merged(lab, *scenarios):
    """The path of a job that has a rank for each scenario."""
    paths = [lab.scenario(*words, RANK=rank).path for rank, words in enumerate(scenarios)]
    return lab.cli("merge", *paths, "-o", "job").folder / "job"
