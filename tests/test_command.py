"""The command line: inputs, exit statuses, errors and terminals."""

import gzip
import json
import os
import pty
import subprocess
from pathlib import Path

import pytest
from conftest import COMMAND

GOLDEN = Path(__file__).parent / "golden"
LOG = GOLDEN / "tpu-model-state.log"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (gzip.compress(b""), "is empty"),
        (bytes(range(256)) * 8, "binary"),
        (b"PK\x03\x04" + b"a" * 64, "zip archive"),
        (b"\x1f\x8b\x08\x00" + b"\xff" * 64, "damaged gzip"),
        (None, "No such file"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(hbmfit, tmp_path, content, cause):
    path = tmp_path / "é job.log"
    if content is not None:
        path.write_bytes(content)
    result = hbmfit(path)
    assert (result.returncode, result.stdout) == (2, "")
    [message] = result.stderr.splitlines()
    assert str(path) in message
    assert cause in message


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([LOG, "--framework", "flux"], "choose jax"),
        ([LOG, "--on", "v55e"], "v5e"),
        ([LOG, "--memory", "24"], "with its unit"),
        ([LOG, "--top", "many"], "expected a count"),
        ([LOG, "--json", "--markdown"], "choose one"),
        ([LOG, "--jsn"], "--jsn"),
        (["cause", "logit"], "did you mean logits"),
        (["list", "things"], "causes or hardware"),
        (["explian"], "did you mean explain"),
    ],
)
def test_bad_usage(hbmfit, arguments, message):
    result = hbmfit(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_check(hbmfit):
    assert hbmfit(LOG).returncode == 0
    assert hbmfit(LOG, "--check").returncode == 1
    assert hbmfit(GOLDEN / "none-warnings.log", "--check").returncode == 0


def test_standard_input(hbmfit):
    for arguments in (["-"], ["explain"], []):
        assert "standard input:4" in hbmfit(*arguments, stdin=LOG.read_text()).stdout


def test_several_inputs_make_one_report(hbmfit, tmp_path):
    head, _, report = LOG.read_text().partition("jax.errors")
    (tmp_path / "driver.log").write_text(report)
    (tmp_path / "stderr.log").write_text(
        head + "Ran out of memory on HBM, the total memory required for HLO temporaries (33.70G) "
        "exceeds available HBM (30.75G)."
    )
    (tmp_path / "weights.bin").write_bytes(bytes(range(256)) * 8)
    whole = json.loads(hbmfit(LOG, "--json").stdout)
    for inputs in ([tmp_path], sorted(tmp_path.glob("*.log"))):
        report = json.loads(hbmfit(*inputs, "--json").stdout)
        assert (report["framework"], report["remedy"]) == ("levanter", whole["remedy"])
        assert ("weights.bin" in str(report["warnings"])) == (inputs == [tmp_path])


def test_a_second_failure_is_pointed_out(explain):
    report = explain((GOLDEN / "tpu-smem.log").read_text() + LOG.read_text())
    assert report["failure"] == "compile"
    assert "job.log:4" in report["warnings"][0]


def test_top(explain):
    assert len(explain(LOG.read_text(), "--top", 1)["buffers"]) == 1


def test_every_cause_is_explained(hbmfit):
    listing = hbmfit("list", "causes").stdout
    for cause in json.loads(hbmfit("list", "causes", "--json").stdout)["causes"]:
        assert cause["id"] in listing
        assert cause["help"] in " ".join(hbmfit("cause", cause["id"]).stdout.split())


@pytest.mark.parametrize("command", [[], ["explain"], ["cause"], ["list"]])
def test_help_has_examples(hbmfit, command):
    assert "Examples:\n  hbmfit " in hbmfit(*command, "--help").stdout


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal(no_color, coloured):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": no_color}
    subprocess.run([COMMAND, GOLDEN / "tpu-busy.log"], stdout=theirs, env=environment, check=True)
    assert (b"\x1b[" in os.read(ours, 4096)) == coloured
    os.close(ours)
    os.close(theirs)


def test_a_full_disk_is_an_error():
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([COMMAND, LOG], stdout=full, stderr=subprocess.PIPE, check=False)
    assert result.returncode == 2


def test_the_logs_own_text_stays_text(hbmfit, tmp_path):
    name = "<img>|[a](b)@all\x07\x1b]0;x.py"
    log = (GOLDEN / "gpu-oversized-buffer.log").read_text().replace("kernel.py", name)
    assert not set(hbmfit("-", stdin=log).stdout) & {"\x07", "\x1b"}
    markdown = hbmfit("-", "--markdown", stdin=log).stdout
    assert r"\<img\>\|\[a\](b)\@all" in markdown
    assert "<img>" not in markdown

    path = tmp_path / "latin.log"
    path.write_bytes(log.replace(name, "é.py").encode("latin-1"))
    assert json.loads(hbmfit(path, "--json").stdout)["buffers"][0]["source"].endswith(".py:12")
