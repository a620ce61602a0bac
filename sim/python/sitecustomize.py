"""`gpumemtrace run --sim` puts this folder on PYTHONPATH, so every Python process starts here.

It arranges for the dry run to start when the program imports PyTorch. It then runs the
sitecustomize that Python would have found without this one, if there is any.
"""

import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    if sys.hexversion >= 0x030A0000:
        import gpumemtrace_dry_run

        gpumemtrace_dry_run.start()
    sys.path[:] = [it for it in sys.path if os.path.abspath(it) != here]
    own = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        sys.modules["sitecustomize"] = own
        if error.name != "sitecustomize":
            raise


_start()
