"""The `gpumemtrace` command of the wheel. It only starts the native command in the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    command = Path(__file__).parent / "native/bin/gpumemtrace"
    if not command.exists():
        sys.exit(f"gpumemtrace: {command} is missing: this package was not installed by pip")
    # Python ignores these, and the profiled program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(command, [str(command), *sys.argv[1:]])


if __name__ == "__main__":
    main()
