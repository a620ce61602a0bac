"""A traced program that keeps running, for the tests that look at one from outside."""

import subprocess
from contextlib import contextmanager


@contextmanager
def server(lab):
    """Starts `run` on a program that allocates on request.

    Yields the `run` process, the program's pid, and a function that makes a number of requests.
    """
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
