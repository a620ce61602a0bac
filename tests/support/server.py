"""A traced program that keeps running, for the tests that look at one from outside."""

import subprocess
from contextlib import contextmanager


@contextmanager
def server(lab):
    """`run` over a program that allocates when told to. Gives both processes, and the telling."""
    command = [lab.build / "bin/gpumemtrace", "run", "--sim", "-o", "final.json", "--"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*command, lab.programs / "driver", "serve"], cwd=lab.folder, bufsize=0, **pipes
    ) as launcher:

        def request(count):
            for _ in range(count):
                launcher.stdin.write(b".")
                launcher.stdout.readline()

        yield launcher, int(launcher.stdout.readline().split(b"=")[1]), request
        launcher.communicate(timeout=60)
