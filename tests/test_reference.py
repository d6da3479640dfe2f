"""docs/reference.md, and the help that it is generated from."""

import ast
import re

import manual
import pytest
import reference


@pytest.fixture(scope="module")
def run(hbmfit):
    def printed(*words):
        result = hbmfit(*words)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return printed


def test_the_reference_is_current(run, request):
    text = reference.text(run)
    if request.config.getoption("--update-golden"):
        manual.REFERENCE.write_text(text)
    assert text == manual.REFERENCE.read_text(), "run this file with --update-golden"


def test_each_commands_section_has_all_its_options(run):
    sections = manual.REFERENCE.read_text().split("\n### ")
    commands = reference.Help(run("--help")).groups["Commands"]
    assert {"explain", "fit", "completion"} <= commands.keys()
    for command in commands:
        (section,) = [own for own in sections if own.startswith(f"`{command}`\n")]
        text = run(command, "--help")
        assert max(map(len, text.splitlines())) <= 100
        for option in re.findall(r"^  (?:-\w, )?(--[a-z-]+)", text, re.MULTILINE):
            assert re.search(f"{option}[ `]", section), (command, option)


@pytest.mark.parametrize("package", reference.PACKAGES)
def test_every_public_function_has_a_docstring(package):
    _, exports = reference.exports_of(package)
    functions = [node for node, _ in exports.values() if isinstance(node, ast.FunctionDef)]
    assert len(functions) > 3
    bare = [node.name for node in functions if not ast.get_docstring(node)]
    assert bare == []
