"""What `hbmfit fit` says and writes, and what it refuses. The steps are in fit_programs.py."""

import json
import os
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import COMMAND
from test_explain_golden import compare
from test_saved_reports import assert_opens_whole

GOLDEN = Path(__file__).parent / "golden"
JOBS = {
    "tiled": ["attend.mlir", "--on=h100", "--memory=1GiB"],
    "sharded": ["attend.mlir", "--on=h100:2", "--memory=1GiB"],
    "offloaded": ["simulate.mlir", "--on=h100", "--memory=100MiB"],
    "short": ["layers.mlir", "--on=h100", "--memory=2700MiB"],
    "unchanged": ["attend.mlir", "--on=h100", "--memory=16GiB"],
    "hopeless": ["shift.mlir", "--on=h100", "--memory=1GiB"],
    "leanest": ["attend.mlir", "--leanest"],
}
TILED = JOBS["tiled"]


@pytest.fixture
def folder(fit_programs, tmp_path):
    return Path(shutil.copytree(fit_programs, tmp_path / "work"))


@pytest.fixture
def answer(hbmfit, folder):
    def run(*args, stdin=None):
        result = hbmfit(*args, stdin=stdin, cwd=folder)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture
def fit(answer):
    return lambda *args: json.loads(answer("fit", *args, "--json"))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("name", JOBS)
def test_text(answer, request, name):
    compare(request, GOLDEN / f"fit-{name}.txt", answer("fit", *JOBS[name]))


def test_markdown(answer, request):
    text = answer("fit", *JOBS["sharded"], "--markdown", "-o", "fitted.mlir")
    compare(request, GOLDEN / "fit-sharded.md", text)


@pytest.mark.parametrize("name", JOBS)
def test_the_edits_account_for_the_whole_change(fit, name):
    report = fit(*JOBS[name])
    edits, before = report["rewriting"]["edits"], report["rewriting"]["before"]
    assert bool(edits) == (name not in ("unchanged", "hopeless"))
    assert sum(row["bytes"] for row in before["rows"]) == before["total_bytes"]
    saved = before["total_bytes"] - report["memory"]["total_bytes"]
    assert sum(edit["saving_bytes"] for edit in edits) == saved
    if before["step_seconds"]:
        after = before["step_seconds"] + sum(edit["seconds"] for edit in edits)
        assert after == pytest.approx(report["setup"]["step_seconds"])


def test_the_report_is_about_the_program_that_was_written(answer, fit):
    report = fit(*TILED, "-o", "fitted.mlir")
    again = json.loads(answer("estimate", "fitted.mlir", *TILED[1:], "--json"))
    assert report["verdict"] == "fits"
    for key in ("rows", "total_bytes", "high_bytes"):
        assert report["memory"][key] == again["memory"][key]
    assert report["notes"][-1] == "The program was written to fitted.mlir."


def test_a_program_that_is_fitted_twice_is_marked_once(fit, folder):
    fit(*JOBS["unchanged"], "-o", "same.mlir")
    assert "hbmfit.rewritten" not in (folder / "same.mlir").read_text()
    fit(*TILED, "-o", "once.mlir")
    assert fit("once.mlir", "--leanest", "-o", "twice.mlir")["rewriting"]["edits"]
    assert (folder / "twice.mlir").read_text().count("hbmfit.rewritten") == 1


def test_offloading_shows_the_hosts_memory(fit):
    report = fit(*JOBS["offloaded"])
    (edit,) = (edit for edit in report["rewriting"]["edits"] if edit["kind"] == "offload")
    assert f"{report['memory']['host_bytes'] / 2**20:.1f} MiB of its RAM" in edit["summary"]


def test_nothing_that_fit_does_is_advised_again(answer, fit):
    def actions(report):
        holders = [*report["findings"], report["remedy"] or {"fixes": []}]
        return {fix["action"] for holder in holders for fix in holder["fixes"]}

    spent = {"remat", "flash-attention", "blockwise-loss", "accumulate-gradients", "split-array"}
    report = fit(*JOBS["hopeless"], "-o", "fitted.mlir")
    plain = json.loads(answer("estimate", "fitted.mlir", *JOBS["hopeless"][1:], "--json"))
    assert actions(plain) & spent
    assert "donate" in actions(report)
    for leanest in report, fit(*JOBS["short"]):
        assert leanest["rewriting"]["leanest"]
        assert not actions(leanest) & spent
        assert not re.search(r"hbmfit(\.jax\.| )fit", json.dumps(leanest))


def test_what_to_write_by_hand_is_in_jax(fit):
    advice = " ".join(
        edit["by_hand"] for job in JOBS.values() for edit in fit(*job)["rewriting"]["edits"]
    )
    names = set(re.findall(r"`(jax[\w.]+)`", advice))
    assert len(names) >= 5
    subprocess.run(
        [sys.executable, "-c", "import jax.ad_checkpoint;" + ";".join(names)], check=True
    )


@pytest.mark.parametrize("name", JOBS)
def test_a_saved_report_says_the_same(answer, name):
    saved = assert_opens_whole(answer, ["fit", *JOBS[name]])
    assert answer("-", "--html=-", stdin=saved).rstrip().endswith("</html>")


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        (-0.02, "at no cost in time"),
        (0.001, "at no cost in time"),
        (0.25, "slows a step by 250 ms (25%)"),
        (-0.25, "shortens a step by 250 ms (25%)"),
    ],
)
def test_a_small_difference_in_time_is_no_cost(answer, fit, seconds, words):
    report = fit(*TILED)
    report["rewriting"]["before"]["step_seconds"] = 1
    report["rewriting"]["edits"][0]["seconds"] = seconds
    assert words in answer("-", stdin=json.dumps(report))


def test_a_damaged_edit_is_named(hbmfit, fit):
    report = fit(*TILED)
    report["rewriting"]["edits"][0]["seconds"] = "soon"
    result = hbmfit("-", stdin=json.dumps(report))
    assert result.returncode == 2
    assert "rewriting.edits[0].seconds: expected a number" in result.stderr


def test_redaction_covers_the_edits(answer, fit):
    report = fit(*TILED)
    for key in "summary", "source", "by_hand":
        report["rewriting"]["edits"][0][key] = "/home/lovelace/model.py:3"
    redacted = answer("-", "--json", "--redact", stdin=json.dumps(report))
    assert "lovelace" not in redacted
    assert json.loads(redacted)["rewriting"]["edits"][0]["source"] == "~/model.py:3"


def test_the_program_may_go_to_standard_output(hbmfit, answer, folder):
    answer("fit", *TILED, "-o", "fitted.mlir")
    text = (folder / "attend.mlir").read_text()
    result = hbmfit("fit", "-", *TILED[1:], "-o", "-", "--json", stdin=text, cwd=folder)
    assert result.stdout == (folder / "fitted.mlir").read_text()
    assert json.loads(result.stderr)["verdict"] == "fits"


def test_check_fails_unless_it_fits_and_the_program_is_still_written(hbmfit, folder):
    assert hbmfit("fit", *TILED, "--check", cwd=folder).returncode == 0
    assert hbmfit("fit", *JOBS["short"], "--check", "-o", "lean.mlir", cwd=folder).returncode == 1
    assert "stablehlo.while" in (folder / "lean.mlir").read_text()


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([*TILED, "-o", "attend.mlir"], "is the input"),
        ([*TILED, "-o", "../work/attend.mlir"], "is the input"),
        ([*TILED, "-o", "soft.mlir"], "is the input"),
        ([*TILED, "-o", "hard.mlir"], "is the input"),
        ([*TILED, "-o", "."], "is a folder"),
        ([*TILED, "-o", "absent/fitted.mlir"], "its folder does not exist"),
        ([*TILED, "-o", "both", "--html", "./both"], "is also where --html goes"),
        ([*TILED, "-o", "-", "--html", "-"], "is also where --html goes"),
        ([*TILED, "--html", "attend.mlir"], "is also an input"),
        ([*TILED, "--batch=2", "-o", "shift.mlir"], "--batch: fit keeps the program's batch"),
        ([*TILED, "--grad-accum=2"], "--grad-accum: fit keeps the program's batch"),
        (["attend.mlir", "-o", "shift.mlir"], "say what it must fit"),
        ([GOLDEN / "step.hlo", "--on=h100"], "step.hlo: is not StableHLO as text"),
        (["llama3-8b", "--on=h100"], "for a model, hbmfit plan"),
        (["config.json", "--on=h100"], "config.json: describes a model"),
        (["absent.mlir", "--on=h100"], "absent.mlir: there is no such file"),
    ],
)
def test_a_refusal_says_why_and_changes_no_file(hbmfit, folder, args, words):
    (folder / "soft.mlir").symlink_to("attend.mlir")
    os.link(folder / "attend.mlir", folder / "hard.mlir")
    (folder / "config.json").write_text('{"model_type": "llama", "hidden_size": 64}')
    before = contents(folder)
    result = hbmfit("fit", *args, cwd=folder)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr
    assert contents(folder) == before


def test_the_file_behind_standard_input_is_an_input_too(folder):
    with (folder / "attend.mlir").open() as program:
        command = [COMMAND, "fit", "-", *TILED[1:], "-o", "attend.mlir"]
        result = subprocess.run(
            command, stdin=program, cwd=folder, capture_output=True, check=False
        )
    assert result.returncode == 2
    assert b"is the input" in result.stderr


def test_a_failed_write_keeps_the_old_file_and_the_report(hbmfit, folder):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    before = contents(folder)
    result = hbmfit("fit", *TILED, "-o", "shift.mlir", cwd=folder, preexec_fn=limit_files)
    assert result.returncode == 2
    assert "shift.mlir: cannot be written" in result.stderr
    assert "What was changed" in result.stdout
    assert "was written" not in result.stdout
    assert contents(folder) == before
