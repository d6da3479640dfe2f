"""The `hbmfit` command. It is a native program, which takes this process's place."""

import os
import signal
import sys
from pathlib import Path

from . import _core


def main() -> None:
    # Python ignores these, and a program that it starts would too.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(Path(_core.__file__).with_name("bin") / "hbmfit", ["hbmfit", *sys.argv[1:]])


if __name__ == "__main__":
    main()
