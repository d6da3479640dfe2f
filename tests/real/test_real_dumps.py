"""Dumps and profiles that the real XLA writes, against its own figures."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

JOB = Path(__file__).parent / "cpu_jobs.py"


def compiled(folder, *arguments):
    flags = f"--xla_dump_to={folder} --xla_dump_hlo_as_text --xla_dump_hlo_as_proto"
    printed = subprocess.run(
        [sys.executable, JOB, *map(str, arguments)],
        env={**os.environ, "XLA_FLAGS": flags},
        capture_output=True,
        check=True,
    ).stdout
    figures = json.loads(printed)

    def file(ending):
        [path] = folder.glob(f"*jit_train_step*{ending}")
        return path

    total = sum(figures.values()) - 2 * figures["alias_bytes"]
    return SimpleNamespace(folder=folder, file=file, figures=figures, total=total)


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    return tmp_path_factory.mktemp("profile")


@pytest.fixture(scope="module")
def short(tmp_path_factory, profile):
    return compiled(tmp_path_factory.mktemp("short"), 4, 128, profile)


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("long"), 2, 4096)


@pytest.fixture
def report(hbmfit):
    def run(*arguments):
        result = hbmfit(*arguments, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run


def rows(answer):
    return {row["role"]: row["bytes"] for row in answer["memory"]["rows"]}


def test_an_assignment_gives_xlas_figures_to_the_byte(report, short, profile):
    text = short.file("after_optimizations.txt")
    for inputs in (
        [short.folder],
        [text, short.file("buffer-assignment.txt")],
        [short.file("after_optimizations.hlo.pb")],
        [profile],
    ):
        answer = report(*inputs)
        assert {key: answer["memory"][key] for key in short.figures} == short.figures, inputs
        assert sum(rows(answer).values()) == answer["memory"]["total_bytes"] == short.total
        assert answer["memory"]["basis"] == "read"


def test_the_text_alone_gives_a_range_that_holds_them(report, short, long):
    for job in (short, long):
        memory = report(job.file("after_optimizations.txt"))["memory"]
        assert memory["basis"] == "estimated"
        assert memory["low_bytes"] <= job.total <= memory["high_bytes"]
        assert memory["total_bytes"] == pytest.approx(job.total, rel=0.03)


def test_the_usage_report_settles_the_total(report, long):
    answer = report(long.file("after_optimizations.txt"), long.file("memory-usage-report.txt"))
    assert answer["memory"]["total_bytes"] == pytest.approx(long.total, abs=4096)
    assert sum(rows(answer).values()) == answer["memory"]["total_bytes"]


def test_the_main_cause_follows_the_job(report, short, long):
    assert report(short.folder)["findings"][0]["cause"] == "logits"
    answer = report(long.folder)
    assert answer["findings"][0]["cause"] == "attention-scores"
    assert answer["buffers"][0]["source"].startswith("cpu_jobs.py:")
    assert answer["buffers"][0]["axes"][-2:] == ["query", "key"]


def test_roles_need_no_names(report, long, tmp_path):
    text = long.file("after_optimizations.txt")
    bare = tmp_path / "bare"
    bare.write_text(re.sub(r', metadata=\{(?:[^"}]|"(?:[^"\\]|\\.)*")*\}', "", text.read_text()))
    named = rows(report(text))
    assert named["weights"] == named["optimizer-state"] > 0
    assert rows(report(bare)) == named


def test_a_folder_lists_its_modules(report, hbmfit, short):
    modules = report(short.folder)["modules"]
    assert modules[0]["name"] == "jit_train_step"
    assert [m["total_bytes"] for m in modules] == sorted(
        (m["total_bytes"] for m in modules), reverse=True
    )
    number = Path(modules[-1]["input"]).name.split(".")[0].removeprefix("module_")
    assert report(short.folder, "--module", int(number))["modules"][0] == modules[-1]
    assert "jit_train_step" in hbmfit(short.folder, "--module", "step").stderr


@pytest.mark.parametrize("ending", ["buffer-assignment.txt", "memory-usage-report.txt"])
def test_another_modules_files_are_refused(hbmfit, short, long, ending):
    result = hbmfit(short.file("after_optimizations.txt"), long.file(ending))
    assert result.returncode == 2
    assert "another module" in result.stderr


def test_an_assignment_that_is_cut_short_is_refused(hbmfit, short, tmp_path):
    lines = short.file("buffer-assignment.txt").read_text().splitlines(keepends=True)
    (tmp_path / "cut").write_text("".join(lines[:40]))
    result = hbmfit(short.file("after_optimizations.txt"), tmp_path / "cut")
    assert (result.returncode, "line 41" in result.stderr) == (2, True)


def test_a_program_before_compilation_is_estimated(report, short):
    memory = report(short.file("before_optimizations.txt"), "--on", "cpu:1")["memory"]
    assert memory["basis"] == "estimated"
    assert memory["low_bytes"] <= short.total <= memory["high_bytes"]


def test_diff(report, hbmfit, short, long):
    answer = report("diff", short.folder, long.folder)
    assert answer["change_bytes"] == long.total - short.total
    assert answer["roles"][0]["role"] == "attention-scores"
    for key in ("roles", "sources"):
        assert sum(row["change_bytes"] for row in answer[key]) == answer["change_bytes"]
        assert "weights" not in {row["role"] for row in answer[key]}
    assert hbmfit("diff", short.folder, long.folder, "--check", "--budget", "10%").returncode == 1
    assert hbmfit("diff", short.folder, long.folder, "--check", "--budget", "1TiB").returncode == 0
    assert hbmfit("diff", long.folder, short.folder, "--check").returncode == 0
