"""The `hbmfit` command. It is a native program, which takes this process's place.

This is outside the package because importing that takes far longer than most answers do.
"""

import os
import signal
import sys


def main() -> None:
    # Python ignores these, and a program that it starts would too.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    if "--verify" in sys.argv and not os.environ.get("HBMFIT_PYTHON"):
        os.environ["HBMFIT_PYTHON"] = sys.executable  # whose JAX compiles
    folder = os.path.dirname(__file__)  # noqa: PTH120  (pathlib too is slow to import)
    os.execv(f"{folder}/hbmfit/bin/hbmfit", ["hbmfit", *sys.argv[1:]])
