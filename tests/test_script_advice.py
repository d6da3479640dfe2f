"""When a report points to `rehearse` or to fitting. bench/rehearse.py runs those commands."""

import json
import os
import sys

import pytest
from manual import ROOT

GOLDEN = ROOT / "tests" / "golden"
CONFIGS = {
    "maxtext": ("model_name: llama3-8b\nper_device_batch_size: 2\n", "max_target_length=512"),
    "levanter": (
        "model:\n  type: llama\ntrainer:\n  train_batch_size: 8\n",
        "--trainer.train_batch_size=16",
    ),
}


@pytest.mark.parametrize("trainer", CONFIGS)
def test_an_installed_trainer_gets_the_command_that_rehearses_it(hbmfit, tmp_path, trainer):
    text, override = CONFIGS[trainer]
    (tmp_path / "my run.yml").write_text(text)
    (tmp_path / "installed" / trainer).mkdir(parents=True)
    (tmp_path / "installed" / trainer / "__init__.py").write_text("raise SystemExit")

    def advice(**variables):
        words = ["estimate", "my run.yml", override, "--on", "v5e-16", "--json"]
        variables = os.environ | {"HBMFIT_PYTHON": sys.executable} | variables
        report = json.loads(hbmfit(*words, cwd=tmp_path, env=variables).stdout)
        return [own["how"] for own in report["missing"] if "rehearse" in own["how"]]

    assert advice() == []
    assert advice(HBMFIT_PYTHON="no-such-python") == []
    (how,) = advice(PYTHONPATH=str(tmp_path / "installed"))
    assert how.startswith(f"`hbmfit rehearse --on v5e-16 -- {sys.executable} -m {trainer}.")
    assert f"'my run.yml' {override} " in how
    usual = how.split("`")[1].partition(" -m ")[2].replace(f"'my run.yml' {override}", "config.yml")
    assert f"`python -m {usual}`" in (ROOT / "docs" / "guide" / "script.md").read_text()


@pytest.mark.parametrize(
    ("log", "options", "start"),
    [
        ("tpu-activations", [], "`hbmfit run --fit -- ...` would probably have prevented this"),
        ("gpu-oversized-buffer", [], "If the memory was for a jitted function's"),
        ("tpu-activations", ["--fit"], None),
        ("tpu-model-state", [], None),
        ("host-numpy", [], None),
        ("pytorch-fragmentation", [], None),
    ],
)
def test_run_says_whether_fitting_would_have_helped(hbmfit, log, options, start):
    job = ["sh", "-c", 'cat "$0"; exit 1', GOLDEN / f"{log}.log"]
    notes = json.loads(hbmfit("run", "--json", *options, "--", *job).stderr)["notes"]
    assert [own.startswith(start) for own in notes if "--fit" in own] == [True] * bool(start)
