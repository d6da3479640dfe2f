"""Presses Tab in real, interactive shells."""

import json
import os
import pty
import re
import select
import shlex
import subprocess

import pytest
from conftest import COMMAND

# `hbmfit` is this script, so Enter shows the words that the shell made of the completed line.
STAND_IN = f"""#!/bin/sh
case $1 in __complete | completion) exec {shlex.quote(str(COMMAND))} "$@" ;; esac
printf 'got'; printf '<%s>' "$@"; echo ' end'
"""
BASH, ZSH = ["bash", "--norc", "--noprofile", "-i"], ["zsh", "-f", "-i"]
SHELLS = {
    "bash": (BASH, 'eval "$(hbmfit completion bash)"'),
    "zsh": (ZSH, 'eval "$(hbmfit completion zsh)"'),
    "zsh-fpath": (
        ZSH,
        "hbmfit completion zsh > ~/bin/_hbmfit; fpath+=(~/bin); autoload compinit; compinit -u",
    ),
}


@pytest.fixture(scope="module", params=SHELLS)
def complete(request, tmp_path_factory):
    """Types a line, in which \\t is Tab, and gives the words that the command then gets."""
    home = tmp_path_factory.mktemp("home")
    (home / "bin").mkdir()
    (home / "bin" / "hbmfit").write_text(STAND_IN)
    (home / "bin" / "hbmfit").chmod(0o755)
    work = home / "work"
    (work / "xla-dump").mkdir(parents=True)
    for name in ("train.log", "my step.mlir", "xla-notes.txt", "$(touch oops).log"):
        (work / name).touch()
    command, setup = SHELLS[request.param]
    path = os.pathsep.join([str(home / "bin"), os.defpath])
    ours, theirs = pty.openpty()
    shell = subprocess.Popen(
        command,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        cwd=work,
        env={"HOME": str(home), "PATH": path, "TERM": "dumb", "INPUTRC": os.devnull},
        start_new_session=True,
    )

    def enter(line):
        os.write(ours, f"hbmfit {line}\n".encode())
        seen = ""
        while not (answer := re.search(r"got<(.*)> end", seen)):
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 4096).decode(errors="replace")
        return answer[1].split("><")

    enter(f"--version > /dev/null; {setup}; hbmfit ready")
    yield enter
    shell.kill()
    shell.wait()
    os.close(ours)
    os.close(theirs)
    assert not (work / "oops").exists()


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("reh\t", "rehearse"),
        ("help est\t", "help estimate"),
        ("--vers\t", "--version"),
        ("tr\t", "train.log"),
        ("train.log --mark\t", "train.log --markdown"),
        ("train.log --framework torch-x\t", "train.log --framework torch-xla"),
        ("train.log --by phase,so\t", "train.log --by phase,source"),
        ("estimate llama3-40\t", "estimate llama3-405b"),
        ("estimate my\t", "estimate 'my step.mlir'"),
        ("estimate my\\ s\t", "estimate 'my step.mlir'"),
        ("estimate 'my s\t", "estimate 'my step.mlir'"),
        ("estimate \\$\t", "estimate '$(touch oops).log'"),
        ("estimate gpt2 --on mi25\t", "estimate gpt2 --on mi250x"),
        ("estimate gpt2 --on=mi25\t", "estimate gpt2 --on=mi250x"),
        ("estimate gpt2 --on v5e-25\t", "estimate gpt2 --on v5e-256"),
        ("estimate gpt2 --on h100:8 --task s\t", "estimate gpt2 --on h100:8 --task serve"),
        ("estimate gpt2 --batch tr\t", "estimate gpt2 --batch tr"),
        ("estimate gpt2 --html=tr\t", "estimate gpt2 --html=train.log"),
        ("mesh --mesh a=2,b=2 mi25\t", "mesh --mesh a=2,b=2 mi250x"),
        ("mesh --slices=2 mi25\t", "mesh --slices=2 mi250x"),
        ("fit -o tr\t", "fit -o train.log"),
        ("fit --lo\t", "fit --lo"),
        ("cause logi\t", "cause logits"),
        ("cause logits logi\t", "cause logits logi"),
        ("list h\t", "list hardware"),
        ("list causes < tr\t", "list causes"),
        ("estimate gpt2 --task=\ts\t", "estimate gpt2 --task=serve"),
        ("rehearse --save-programs x\t.", "rehearse --save-programs xla-dump/."),
        ("run -- hbmf\t", "run -- hbmfit"),
        ("run -- python tr\t", "run -- python train.log"),
        ("run -- python --fi\t", "run -- python --fi"),
    ],
)
def test_tab(complete, typed, expected):
    assert complete(typed) == shlex.split(expected)


def offered(hbmfit, *words):
    _, *lines = hbmfit("__complete", *words).stdout.splitlines()
    return [line.partition("\t")[0] for line in lines]


def test_what_is_offered_is_what_is_known(hbmfit):
    def listed(what, key):
        return [own[key] for own in json.loads(hbmfit("list", what, "--json").stdout)[what]]

    assert offered(hbmfit, "cause", "") == listed("causes", "id")
    assert offered(hbmfit, "plan", "") == listed("models", "name")
    for command in offered(hbmfit, ""):
        shown = re.findall(r"^  (?:-\w, )?(--[a-z-]+)", hbmfit(command, "--help").stdout, re.M)
        assert {*offered(hbmfit, command, "--")} - {"--"} == {"--help", *shown}


def test_every_offered_value_is_accepted(hbmfit):
    job = ["estimate", "gpt2", "--on=v5e-4", "--seq=128", "--lora=8"]
    tried = 0
    for option in ("--task", "--optimizer", "--remat", "--attention", "--param-dtype", "--by"):
        for value in offered(hbmfit, *job, option, ""):
            result = hbmfit(*job, option, value)
            assert result.returncode == 0, result.stderr
            tried += 1
    assert tried > 20
    slices = offered(hbmfit, "shape", "--on", "v4-")
    assert "v4-8" in slices
    for hardware in (*offered(hbmfit, "shape", "--on", ""), *slices):
        assert hbmfit("shape", "f32[8]", "--on", hardware).returncode == 0, hardware


def test_another_shell_is_refused(hbmfit):
    result = hbmfit("completion", "fish")
    assert (result.returncode, result.stdout) == (2, "")
    assert "choose bash or zsh" in result.stderr
