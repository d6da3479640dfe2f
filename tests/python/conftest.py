import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def python():
    """Runs a new interpreter that can import the package from the build tree."""

    def run(*args, path=(), prefix=(), **options):
        folders = os.pathsep.join(map(str, (*path, ROOT / "build" / "python")))
        return subprocess.run(
            [*prefix, sys.executable, *map(str, args)],
            env=os.environ | {"PYTHONPATH": folders} | options.pop("env", {}),
            capture_output=True,
            encoding="utf-8",
            timeout=300,
            check=False,
            **options,
        )

    return run
