"""IREE's own tools, from its wheels."""

import importlib.util
import subprocess
from pathlib import Path

# The scripts that pip installs start Python first, which takes longer than these tools do.
FOLDERS = {"iree-compile": "compiler/_mlir_libs"}
TARGET = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
TARGET += ["--iree-llvmcpu-target-cpu=generic"]


def iree(tool, *arguments, check=True, **options):
    root = Path(importlib.util.find_spec("iree").submodule_search_locations[0])
    result = subprocess.run(
        [root / FOLDERS.get(tool, "_runtime_libs") / tool, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=300,
        check=False,
        **options,
    )
    assert result.returncode == 0 or not check, result.stderr
    return result


def compiled(source, phase=None, *flags):
    """The path of `source` at a phase, or of its .vmfb."""
    output = source.with_suffix(f".{phase}.mlir" if phase else ".vmfb")
    stop = [f"--compile-to={phase}"] if phase else []
    if not output.exists():
        iree("iree-compile", source, *TARGET, *stop, *flags, "-o", output)
    return output


def run_module(module, function, inputs, *flags, **options):
    flags = [*flags, *(f"--input={each}" for each in inputs)]
    common = [f"--module={module}", f"--function={function}", "--device=local-sync"]
    return iree("iree-run-module", *common, *flags, check=False, **options)
