"""--redact takes people and machines out of every format, and changes nothing else."""

import json
import os
import socket

import pytest
from pages import DUMP, GOLDEN, LOG, LOWERED

FORMATS = [[], ["--markdown"], ["--json"], ["--html", "-"]]


@pytest.mark.parametrize("flags", FORMATS, ids=str)
def test_every_format(hbmfit, tmp_path, flags):
    home = tmp_path / "home" / "q_zed"
    home.mkdir(parents=True)
    (home / "q_zed-run.log").write_text(LOG.read_text())
    (home / "step.hlo").write_text(DUMP[0].read_text().replace("train.py", "q_zed_train.py"))
    (home / "next.hlo").write_text((home / "step.hlo").read_text().replace("[8,", "[4,"))
    (home / "step.mlir").write_text(LOWERED.read_text())
    jobs = [[home / "q_zed-run.log"], [home / "step.hlo"], ["diff", *home.glob("*.hlo")]]
    jobs += [[command, home / "step.mlir", "--on=v4-8"] for command in ("estimate", "plan")]
    for job in jobs:
        assert "q_zed" in hbmfit(*job, *flags).stdout.replace("\\", "")
        redacted = hbmfit(*job, *flags, "--redact").stdout.replace("\\", "")
        assert "~/" in redacted
        assert "q_zed" not in redacted
        assert tmp_path.name not in redacted


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("home/ada/a.log", "~/a.log"),
        ("nfs/home/a/ada/a.log", "~/a.log"),
        ("x/Users/ada.lovelace/ada.lovelace.log", "~/USER.log"),
        ("C:\\Users\\Ada Lovelace\\a.log", "~\\a.log"),
        ("x/scratch/ada/ada_1.log", "x/scratch/USER/USER_1.log"),
        ("pytest-of-ada/a.log", "pytest-of-USER/a.log"),
        ("ada@node7:a.log", "USER@HOST:a.log"),
        ("gpu-3.cluster.example.edu/gpu-3.log", "HOST/HOST.log"),
        ("t1v-n-3fa9c2d1-w-0.log", "HOST.log"),
        ("ip-10-0-3-17/10.0.3.17:8470.log", "HOST/HOST:8470.log"),
        ("hostname=orion/orion.log", "hostname=HOST/HOST.log"),
        ("jax-0.4.31/v5e-256/run.1.2.log", "jax-0.4.31/v5e-256/run.1.2.log"),
    ],
)
def test_kinds_of_name(hbmfit, tmp_path, name, expected):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(LOG.read_text())
    report = json.loads(hbmfit(name, "--json", "--redact", cwd=tmp_path).stdout)
    assert report["message"]["input"] == expected


def test_this_machines_own_names(hbmfit, tmp_path):
    host = socket.gethostname()
    log = tmp_path / f"on-{host}-by-grace.log"
    log.write_text(LOG.read_text())
    own = os.environ | {"USER": "grace", "HOME": str(tmp_path)}
    report = json.loads(hbmfit(log, "--json", "--redact", env=own).stdout)
    tells_nothing = len(host) < 3 or host in ("localhost", "ubuntu", "runner")
    assert report["message"]["input"] == f"~/on-{host if tells_nothing else 'HOST'}-by-USER.log"


def test_a_name_that_is_a_word_stays_in_sentences_and_settings(hbmfit):
    log = LOG.read_text() + '  File "/home/need/train.py", line 3, in main\n'
    env = os.environ | {"USER": "position", "LOGNAME": "tiling"}
    plain = hbmfit("-", "--framework=maxtext", stdin=log).stdout
    assert all(word in plain for word in (" need ", " position ", "`num_vocab_tiling="))
    assert hbmfit("-", "--framework=maxtext", "--redact", stdin=log, env=env).stdout == plain


def test_a_report_with_no_names_is_unchanged(hbmfit):
    for log in GOLDEN.glob("*.log"):
        plain = hbmfit(log.name, "--json", cwd=GOLDEN).stdout
        assert hbmfit(log.name, "--json", "--redact", cwd=GOLDEN).stdout == plain
