"""examples/notebook.ipynb, cell by cell in IPython, in a child process that has no accelerator."""

import json
import re
import shutil

import pytest

RUN_ALL = """
import contextlib, io, json
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.display_formatter.active_types = shell.display_formatter.format_types
printed, pages = io.StringIO(), []
for cell in json.load(open("notebook.ipynb"))["cells"]:
    if cell["cell_type"] == "code":
        with contextlib.redirect_stdout(printed):
            done = shell.run_cell("".join(cell["source"]))
        done.raise_error()
        if done.result is not None:
            pages.append(shell.display_formatter.format(done.result)[0]["text/html"])
print(json.dumps({"printed": printed.getvalue(), "pages": pages}))
"""


@pytest.fixture(scope="module")
def notebook(python, root, tmp_path_factory):
    """As a user uploads it: alone in its folder."""
    folder = tmp_path_factory.mktemp("notebook")
    shutil.copy(root / "examples/notebook.ipynb", folder)
    places = {"IPYTHONDIR": str(folder), "XDG_CACHE_HOME": str(folder)}
    result = python("-c", RUN_ALL, cwd=folder, env=places)
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads(result.stdout)


def test_the_step_really_fails_and_is_explained(notebook):
    assert re.search(r"^Out of (host )?memory", notebook["printed"], re.MULTILINE)
    estimate, model = notebook["pages"]
    assert estimate.startswith("<div><iframe")
    assert "does not fit" in estimate
    assert "Main cause: attention scores" in estimate
    assert "llama3-8b needs" in model


def test_the_fitted_step_learns_under_the_same_limit(notebook):
    first, second, third = map(float, re.findall(r"^loss (\S+)", notebook["printed"], re.MULTILINE))
    assert first > second > third


def test_the_results_are_the_same(notebook):
    fitted, written = re.search(r"is (\S+), as it was (\S+)\.", notebook["printed"]).groups()
    assert float(fitted) == pytest.approx(float(written), abs=2e-4)
    assert float(re.search(r"more than (\S+)\.\n", notebook["printed"])[1]) < 1e-5
