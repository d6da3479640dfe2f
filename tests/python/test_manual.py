"""Does what the README and the guide say, with nothing but examples/, and follows every link."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import manual
import pytest
from manual import ROOT

# PyTorch has an environment of its own, in which test_torch_xla.py runs that page.
RUN_HERE = [
    manual.README,
    *sorted({*manual.GUIDE.glob("*.md")} - {manual.GUIDE / "pytorch-xla.md"}),
]
COMMAND = Path(os.environ.get("HBMFIT", ROOT / "build" / "hbmfit"))
MOST_WORDS = 14_000
END_OF_BLOCK = "\f"


def shell(script, folder):
    path = os.pathsep.join([str(COMMAND.parent), str(Path(sys.executable).parent), os.defpath])
    return subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        cwd=folder,
        env=os.environ | {"PATH": path, "PYTHONPATH": str(ROOT / "build" / "python")},
        capture_output=True,
        encoding="utf-8",
        timeout=300,
        check=False,
    )


def output_of(script, folder):
    result = shell(script, folder)
    assert result.returncode == 0, script + result.stderr
    return result.stdout


def opening(printed, shown):
    """A page shows the first paragraphs of an output."""
    paragraphs = printed.rstrip("\n").split("\n\n")
    return "\n\n".join(paragraphs[: shown.count("\n\n") + 1]) + "\n"


def as_it_runs(page, folder):
    """The page's text, with today's output in each `console` block, and in each `text` block
    what the Python block before it printed. Its Python is one script, which is run first."""
    text = page.read_text()
    code = [block for language, block in manual.FENCE.findall(text) if language == "python"]
    (folder / "page.py").write_text(f"print({END_OF_BLOCK!r}, end='')\n".join(code))
    outputs = iter(output_of("python page.py", folder).split(END_OF_BLOCK))
    printed = None

    def run(match):
        nonlocal printed
        language, block = match.groups()
        if language == "python":
            printed = next(outputs)
        elif language == "text":
            block = opening(printed, block)
        elif language == "sh":
            assert not re.search(r"is\s+not\s+used|Cannot tell", output_of(block, folder)), block
        elif language == "console":
            command, _, shown = block.partition("\n")
            block = f"{command}\n{opening(shell(command.removeprefix('$ '), folder).stdout, shown)}"
        else:
            assert language == "shell", "only lines that install may be left unrun"
        return f"```{language}\n{block}```"

    return manual.FENCE.sub(run, text)


@pytest.mark.parametrize("page", RUN_HERE, ids=lambda page: page.name)
def test_the_page_runs_and_shows_real_output(page, tmp_path, request, require_namespaces):
    if "$ hbmfit rehearse" in page.read_text():
        require_namespaces()
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    text = as_it_runs(page, tmp_path)
    if request.config.getoption("--update-golden"):
        page.write_text(text)
    assert text == page.read_text(), "if the new output is right, run with --update-golden"


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", manual.FENCE.sub("", page.read_text()), re.MULTILINE)
    return {*map(manual.anchor_of, headings)}


def links_of(page):
    prose = manual.FENCE.sub("", page.read_text())
    for link in re.findall(r"\]\((?!https?:)([^) ]+)\)", prose):
        name, _, anchor = link.partition("#")
        yield (page.parent / name).resolve() if name else page, anchor


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in links_of(page):
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), (target, anchor)


def test_the_readme_leads_to_every_page():
    assert {*manual.PAGES} - {target for target, _ in links_of(manual.README)} == {manual.README}


def test_the_manual_is_short():
    written = {*manual.PAGES} - {manual.REFERENCE, ROOT / "CHANGELOG.md"}
    assert sum(len(page.read_text().split()) for page in written) <= MOST_WORDS
