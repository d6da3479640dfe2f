"""Whatever edits are made to a program, its results stay the same. With none, nothing is lost."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
SCALE = int(os.environ.get("HBMFIT_SEEDS", "1"))
FIRST_SEED = 1000


def run(script, *arguments):
    done = subprocess.run(
        [sys.executable, HERE / script, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=1800 * SCALE,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-1000:] + done.stderr[-3000:]
    return done.stdout.splitlines()


def edits_compared(folder, judge, variants, programs):
    """How many of each kind, and in each family. It fails if any changed a result."""
    counts = (variants, 0) if judge == "compiled" else (0, variants)
    seeds = [
        f"{name}:{FIRST_SEED}:{FIRST_SEED + count * SCALE}" for name, count in programs.items()
    ]
    lines = run("compare_edits.py", folder, *counts, *seeds)
    (folder / "reports.jsonl").write_text("\n".join(lines))
    reports = [json.loads(line) for line in lines]
    assert {own["program"]: own["faults"] for own in reports if own["faults"]} == {}, folder
    made = Counter()
    for report in reports:
        for edit in (edit for variant in report[judge] for edit in variant):
            made.update([edit.split()[0], report["program"].partition(":")[0]])
            made["in a block"] += "in=block" in edit
    return made


def short_of(made, least):
    return {kind: made[kind] for kind, count in least.items() if made[kind] < count * SCALE}


def test_results_are_the_same_under_xla(tmp_path):
    programs = {
        "plain": 1,
        "kernels": 3,
        "windows": 1,
        "scans": 2,
        "effects": 2,
        "sharded": 4,
        "gspmd": 1,
        "cuda": 1,
    }
    made = edits_compared(tmp_path, "compiled", 3, programs)
    least = dict.fromkeys(programs, 3) | {"tile": 30, "recompute": 3, "segment": 2}
    assert short_of(made, least) == {}


def test_results_are_the_same_under_the_interpreter(tmp_path):
    programs = {"plain": 16, "windows": 10, "loops": 8, "scans": 6, "sharded": 4, "cuda": 4}
    made = edits_compared(tmp_path, "interpreted", 12, programs)
    kinds = {
        "tile": 500,
        "recompute": 80,
        "segment": 30,
        "offload": 8,
        "sink": 8,
        "in a block": 200,
    }
    assert short_of(made, dict.fromkeys(programs, 10) | kinds) == {}


def assert_whole(files):
    lines = [line.strip() for line in run("round_trip.py", *files)]
    assert lines == [f"{len(files)} as it is, whole", f"{len(files)} generic, whole"]


def test_reading_and_writing_loses_nothing():
    corpus = ROOT / "fuzz" / "corpus"
    names = "collectives collectives-generic control offloaded sharded sharded-gspmd"
    others = [corpus / "mlir" / name for name in names.split()]
    valid = [path for path in corpus.glob("edits/*") if not path.name.startswith("refused-")]
    assert_whole([*valid, *others])


def test_reading_and_writing_loses_nothing_of_outside_programs():
    files = sorted(ROOT.parent.glob("shared/programs/*/lowered.mlir*"))
    if not files:
        pytest.skip("there is no ../shared")
    assert_whole(files if SCALE > 1 else files[::6])
