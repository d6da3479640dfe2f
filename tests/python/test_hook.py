"""hbmfit.install() and %load_ext hbmfit, on real failures in a child process."""

EXHAUST = "numpy.empty(2**50, 'uint8')"  # past any address space, so nothing is allocated
EXPLAINED = "hbmfit: Out of host memory: a request for 1"


def test_the_explanation_follows_the_traceback_and_earlier_hooks_still_run(python):
    result = python(
        "-c",
        "import sys, numpy, hbmfit\n"
        "sys.excepthook = lambda *e: (sys.__excepthook__(*e), print('mine', file=sys.stderr))\n"
        f"hbmfit.install(); hbmfit.install()\n{EXHAUST}",
    )
    assert result.returncode == 1
    assert result.stderr.count(EXPLAINED) == 1
    places = [result.stderr.index(text) for text in ("Traceback", "\nmine\n", EXPLAINED)]
    assert places == sorted(places)


def test_a_thread_and_a_wrapped_error_are_explained(python):
    job = f"def job():\n try: {EXHAUST}\n except MemoryError: raise KeyError('step')\n"
    start = "hbmfit.install(); threading.Thread(target=job).start()"
    assert EXPLAINED in python("-c", f"import threading, numpy, hbmfit\n{job}{start}").stderr


def test_other_errors_are_left_alone(python, tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "import hbmfit\nhbmfit.install()\n1 / 0  # RESOURCE_EXHAUSTED: Out of memory\n"
    )
    assert python(script).stderr.endswith("ZeroDivisionError: division by zero\n")


def test_uninstalling_keeps_a_hook_that_came_later(python):
    result = python(
        "-c",
        "import sys, numpy, hbmfit\nhbmfit.install(); hbmfit.uninstall()\n"
        "assert sys.excepthook is sys.__excepthook__\n"
        "hbmfit.install(); ours = sys.excepthook\n"
        "sys.excepthook = lambda *e: (print('later'), ours(*e))\n"
        f"hbmfit.uninstall()\n{EXHAUST}",
    )
    assert result.stdout == "later\n"
    assert "Unable to allocate" in result.stderr
    assert "hbmfit:" not in result.stderr


def test_the_extension_explains_a_cell_until_it_is_unloaded(python, tmp_path):
    driver = f"""
import numpy
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance(user_ns={{"numpy": numpy}})
shell.run_cell("%load_ext hbmfit")
assert isinstance(shell.run_cell({EXHAUST!r}).error_in_exec, MemoryError)
shell.run_cell("%unload_ext hbmfit")
shell.run_cell({EXHAUST!r})
"""
    result = python("-c", driver, env={"IPYTHONDIR": str(tmp_path)})
    assert result.returncode == 0, result.stderr
    assert result.stderr.count(EXPLAINED) == 1


def test_the_explanation_has_no_secret(python):
    message = "Unable to allocate 8.00 GiB for an array with shape (8,) and data type uint8"
    job = "exec(compile('raise MemoryError(message)', 'job?token=FAKE&v=1.py', 'exec'))"
    result = python("-c", f"import hbmfit\nhbmfit.install()\nmessage = {message!r}\n{job}")
    explanation = result.stderr.partition("\nhbmfit: ")[2]
    assert "job?token=***&v=1.py" in explanation
    assert "FAKE" not in explanation


def test_it_says_when_fitting_would_have_helped(python, root):
    log = root / "tests" / "golden" / "tpu-activations.log"
    job = f"import hbmfit, numpy\nhbmfit.install()\nraise RuntimeError(open({str(log)!r}).read())"
    assert "`hbmfit.install(fit=True)` would probably have" in python("-c", job).stderr
    assert (
        "fit=True" not in python("-c", f"import hbmfit, numpy\nhbmfit.install()\n{EXHAUST}").stderr
    )
