"""The installed package, on any system. scripts/test-installed runs this."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from pastes import MIB, nvidia_smi

import hbmfit as package

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_it_is_not_the_checkouts():
    assert Path(package.__file__).is_relative_to(sys.prefix)


def test_the_module_and_the_command_fit_a_program_alike(hbmfit, tmp_path):
    program, fitted = EXAMPLES / "attention.mlir", tmp_path / "fitted.mlir"
    result = hbmfit("fit", program, "--on=h100", "--memory=160MiB", "-o", fitted, "--json")
    report = json.loads(result.stdout)
    assert report["verdict"] == "fits"
    assert report["rewriting"]["edits"]
    assert package.fit(program, on="h100", memory="160MiB").program == fitted.read_text()


def test_python_runs_the_command_as_a_module():
    printed = subprocess.check_output([sys.executable, "-m", "hbmfit", "--version"], text=True)
    assert printed == f"hbmfit {package.__version__}\n"


def test_verify_asks_the_python_that_hbmfit_is_installed_in(hbmfit):
    result = hbmfit("estimate", EXAMPLES / "attention.mlir", "--on=cpu", "--verify")
    assert f"{Path(sys.prefix)}/bin/python" in result.stderr
    assert "lacks JAX" in result.stderr


def test_a_paste_of_devices_is_read(hbmfit):
    result = hbmfit("devices", "-", "--json", stdin=nvidia_smi((900, [])))
    assert json.loads(result.stdout)["devices"][0]["used_bytes"] == 900 * MIB


@pytest.mark.skipif(sys.platform == "linux", reason="they work here")
@pytest.mark.parametrize("line", ["devices", "run --fit -- true", "rehearse --on h100 -- true"])
def test_three_commands_say_that_they_need_linux(line):
    result = subprocess.run(["hbmfit", *line.split()], capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert "works only on Linux" in result.stderr
