"""Runs the `verbline` command, which is a program inside the package."""

import os
import signal
import sys
from pathlib import Path

from . import _native


def main() -> None:
    """Replace this process by the command."""
    # Python ignores these signals, and a program under `verbline run` would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(_native.__file__).parent / "bin" / "verbline", ["verbline", *sys.argv[1:]])


if __name__ == "__main__":
    main()
