"""Helpers for the tests that describe a program as the arguments of the scenario `steps`."""

import shlex


def words(text):
    return " ".join(text.split())


def program(lab, steps):
    return [lab.programs / "driver", "steps", *shlex.split(steps)]


def command_line(lab, steps):
    return shlex.join(map(str, program(lab, steps)))


def trace(lab, steps, **options):
    return lab.trace(*program(lab, steps), **{"summary": "off"} | options)


def check(lab, *arguments, status):
    """What `check` prints, on one line."""
    done = lab.cli("check", *arguments, status=status)
    return words(done.stdout + done.stderr)


def gate(lab, flags, script, status, **options):
    """What `run` prints for a shell script, on one line."""
    tool = [lab.build / "bin/gpumemtrace", "run", "--summary=off", *flags]
    return words(lab.on_gpu(*tool, "--", "sh", "-c", script, status=status, **options).stderr)
