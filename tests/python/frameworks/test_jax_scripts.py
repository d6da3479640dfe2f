"""`hbmfit rehearse` and `hbmfit run --fit` on whole scripts, under each supported JAX."""

import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import jax
import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"
PLAIN = SCRIPTS / "plain.py"
GIB = 1 << 30


@pytest.fixture
def rehearse(hbmfit):
    """Gives the report, and the script's own output."""

    def run(options, *script):
        result = hbmfit("rehearse", "--json", *options.split(), "--", sys.executable, *script)
        assert result.returncode == ("--check" in options), result.stderr
        return json.loads(result.stdout), result.stderr

    return run


def said(report):
    return " ".join([report["summary"], *report["notes"], *report["warnings"]])


def require(package):
    if find_spec(package) is None:
        pytest.skip(f"{package} is not installed")


def line_with(comment, script=PLAIN):
    lines = script.read_text().splitlines()
    return f"{script.name}:{next(i for i, own in enumerate(lines, 1) if own.endswith(comment))}"


def test_the_report_is_of_the_whole_job(rehearse, hbmfit, tmp_path):
    options = f"--on h100:8 --steps 10 --save-programs {tmp_path}"
    report, output = rehearse(options, PLAIN, 32768, 10**6)
    assert report["verdict"] == "fits"
    assert "evaluated" in output  # it waited for the function that had yet to run
    assert "did not reach the end of the script" in report["summary"]
    assert "train_step had run 10 times with nothing new" in said(report)
    assert "pile up" not in said(report)
    modules = {own["name"]: own["total_bytes"] for own in report["modules"]}
    assert modules.keys() >= {"init", "train_step", "evaluate"}
    average = next(own for own in report["buffers"] if own["source"] == line_with("# the average"))
    assert average["bytes"] == 2 * 32768**2 * 4 // 8
    memory = report["memory"]
    assert sum(row["bytes"] for row in memory["rows"]) == memory["total_bytes"]
    assert 0 <= memory["total_bytes"] - modules["train_step"] - average["bytes"] < 2 << 20

    options = ["--on", "h100:8", "--json", "--jax-version", jax.__version__]
    alone = json.loads(hbmfit("estimate", tmp_path / "train_step.mlir", *options).stdout)
    assert alone["memory"]["total_bytes"] == modules["train_step"]


def test_advice_that_needs_a_plan_leads_to_one(rehearse, hbmfit, tmp_path):
    script = """
import jax
jax.jit(lambda state: state + 1)(jax.numpy.ones((1 << 15, 1 << 15)))
"""
    hardware = "--on h100:4 --memory 6GiB"
    report, _ = rehearse(f"{hardware} --save-programs {tmp_path}", "-c", script)
    assert "`--save-programs`" in report["remedy"]["fixes"][0]["how"]
    (program,) = tmp_path.glob("*lambda*.mlir")
    planned = hbmfit("plan", program, *hardware.split(), "--json")
    assert json.loads(planned.stdout)["verdict"] == "fits"


def test_what_is_resident_decides_the_verdict(rehearse):
    script = """
import jax
kept = [jax.numpy.ones((1 << 15, 1 << 15)) for _ in range(3)]
jax.jit(lambda x: x + 1)(jax.numpy.ones((1 << 15, 1 << 14)))
"""
    report, _ = rehearse("--on h100 --memory 15GiB --check", "-c", script)
    assert report["verdict"] == "does-not-fit"
    assert report["gap_bytes"] == GIB
    assert "would fit alone" in said(report)
    assert "12.00 GiB from <string>:3" in said(report)


def test_resident_arrays_and_their_shardings_are_those_of_a_real_run(rehearse):
    script = [PLAIN, "1024", "3", "watch", "hoard"]
    real = subprocess.run(
        [sys.executable, *script],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"},
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    _, output = rehearse("--on h100:4", *script)
    assert real.stdout.count("resident") == 3
    assert [own for own in output.splitlines() if "resident" in own] == real.stdout.splitlines()


def test_arrays_that_pile_up_never_fit(rehearse):
    report, _ = rehearse("--on h100:8 --steps 40", PLAIN, 32768, 10**6, "hoard")
    assert report["verdict"] == "unknown"
    assert "each step adds 1.0 MiB from plain.py:" in report["summary"]


def test_a_branch_on_a_made_up_value_never_fits(rehearse):
    report, output = rehearse("--on v5e-8", PLAIN, 4096, 100, "branch", "lower")
    assert report["verdict"] == "unknown"
    assert f"made-up value at {line_with('# the branch')}" in report["summary"]
    assert int(output.split()[-1]) > 1 << 20  # memory_analysis() is the estimate


def test_verify_compiles_the_chosen_program_in_the_scripts_python(rehearse, tmp_path):
    page = tmp_path / "report.html"
    options = f"--on cpu:2 --memory 1GiB --verify --module init --html {page}"
    report, _ = rehearse(options, PLAIN, 1024, 2)
    assert report["modules"][0]["name"] == "init"
    assert jax.__version__ in report["verification"]["compiler"]
    assert "train_step, 2 calls" in page.read_text()


def test_recompilation_is_told(rehearse):
    report, _ = rehearse("--on h100", PLAIN, 2048, 3, "ragged")
    assert "train_step was compiled" in said(report)


@pytest.mark.parametrize(
    ("ending", "account"),
    [
        ("raise ValueError", "exited with status 1"),
        ("import time; time.sleep(1000)", "--timeout"),
        ("@jax.jit\ndef later(x): return x\nwhile True: x = step(x)", "did not reach later"),
        ("while True: x = step(x)\njax.jit(abs)(x)", "did not reach the function at train.py:5"),
        (
            "def report(): return jax.jit(abs)(x)\nwhile True: x = step(x)\nreport()",
            "did not reach report (train.py:6)",
        ),
        ("import numpy\nif numpy.asarray(x)[0] > 1: step(x)", "made-up value at train.py:5"),
        ("def loss(): return x[0].item()\nwhile loss() > 1: pass", "made-up value at train.py:5"),
    ],
)
def test_a_part_that_is_not_reached_never_fits(rehearse, tmp_path, ending, account):
    script = "import jax\nstep = jax.jit(lambda x: x + 1)\nx = step(jax.numpy.ones(1 << 20))\n"
    seconds = 10 if "sleep" in ending else 100
    (tmp_path / "train.py").write_text(script + ending)
    report, _ = rehearse(f"--on h100 --steps 3 --timeout {seconds}", tmp_path / "train.py")
    assert report["verdict"] == "unknown"
    assert account in report["summary"]


def test_the_script_sees_the_hardware_and_small_programs_really_run(rehearse):
    script = """
import jax
from jax.experimental import mesh_utils
jax.config.update("jax_platforms", "tpu")
jax.distributed.initialize()
last = jax.devices("tpu")[-1]
print(jax.default_backend(), last.platform, last.device_kind, last.coords, jax.device_count())
print(mesh_utils.create_device_mesh((4, 4)).shape, last.memory_stats()["bytes_limit"] >> 30)
print(jax.numpy.linalg.det(2 * jax.numpy.eye(3)))
"""
    report, output = rehearse("--on v5e-16", "-c", script)
    assert output.splitlines()[-3:] == ["tpu tpu TPU v5 lite [3, 3, 0] 16", "(4, 4) 15", "8.0"]
    assert "Several hosts were not imitated" in said(report)


@pytest.mark.parametrize(
    ("package", "script", "devices", "state"),
    [
        ("flax", ["nnx_train"], 8, 3 * GIB),
        ("equinox", ["equinox_train"], 1, 12 * GIB),
        ("keras", ["keras_train", 10**6], 1, 12 * GIB),
    ],
)
def test_a_librarys_step_is_the_one_that_is_lowered_by_hand(
    rehearse, hbmfit, python, package, script, devices, state
):
    require(package)
    name, *arguments = script
    report, _ = rehearse(f"--on h100:{devices} --steps 10", SCRIPTS / f"{name}.py", *arguments)
    assert report["verdict"] == "fits", said(report)
    assert report["memory"]["argument_bytes"] == pytest.approx(state, rel=0.05)
    lowered = python(SCRIPTS / "by_hand.py", name, env={"JAX_NUM_CPU_DEVICES": str(devices)})
    assert lowered.returncode == 0, lowered.stderr
    estimated = hbmfit("estimate", "-", "--on", f"h100:{devices}", "--json", stdin=lowered.stdout)
    total = json.loads(estimated.stdout)["memory"]["total_bytes"]
    assert (report["modules"][0]["name"], report["modules"][0]["total_bytes"]) == (
        "train_step",
        total,
    )
    if package == "keras":
        assert "did not reach save_weights (keras_train.py:" in report["summary"]
        assert "any evaluation or saving that keras starts later" in report["summary"]
        assert "Made-up values were read by keras" in report["summary"]


def test_a_trainers_evaluation_that_is_not_reached_never_fits(rehearse):
    require("keras")
    report, _ = rehearse("--on h100 --steps 2", SCRIPTS / "keras_train.py", 10**6, "validate")
    assert report["verdict"] == "unknown"
    assert "did not reach evaluate (trainer.py:" in report["summary"]


def test_a_large_checkpoint_is_restored_and_saved_without_its_memory(
    rehearse, python, tmp_path, monkeypatch
):
    require("orbax")
    monkeypatch.chdir(tmp_path)
    script = SCRIPTS / "orbax_train.py"
    assert python(script, "make").returncode == 0
    report, output = rehearse("--on h100:8", script)
    assert report["verdict"] == "fits", said(report) + output
    assert "on the host (1048576, 65536)" in output
    assert "saved [8, 9]" in output  # so the small array was really read
    assert report["memory"]["argument_bytes"] == pytest.approx(16 * GIB)
    assert not (tmp_path / "later").exists()


SOLVER = """
def solve(step, x):
    while True:
        x = step(x)
        error = float(x.sum())
        if error < 1e-6:
            return x
"""
LOGGER = """
def show(value):
    value = float(value)
    if value > 1:
        return "much"
"""


def test_a_librarys_branch_counts_if_that_library_runs_programs(rehearse, tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "solver.py").write_text(SOLVER)
    (tmp_path / "site-packages" / "logger.py").write_text(LOGGER)
    script = f"""
import sys; sys.path.append({str(tmp_path / "site-packages")!r})
import jax, logger, solver
logger.show(solver.solve(jax.jit(lambda x: x / 2), jax.numpy.ones(1 << 20))[0])
"""
    report, _ = rehearse("--on h100", "-c", script)
    assert report["verdict"] == "unknown"
    assert "made-up value at solver.py:6, so" in report["summary"]


def test_each_way_to_choose_by_a_made_up_value_is_found_and_no_other(rehearse, tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "trainer.py").write_text(
        "def fit(x, callback):\n    logs = {'loss': float(x[0])}\n    callback(logs)\n"
    )
    (tmp_path / "helper.py").write_text("def score(x):\n    return float(x[0])\n")
    ways = {
        "mask": "x[x > 0]",
        "size": "n = int(x[0].astype(int))\njax.numpy.zeros(n)",
        "both": "if len(x) and x[0] > 1: y = 1",
        "host": "cpu, f = jax.devices('cpu')[0], jax.jit(abs)\n"
        "f(jax.device_put(x.dtype.type(1), cpu))\n"
        "if f(jax.device_put(x[0], cpu)): y = 1",
        "argument": "def check(v):\n    if v > 1: y = 1\ncheck(float(x[0]))",
        "result": "import helper\nif helper.score(x) > 1: y = 1",
        "callback": "import trainer\ndef on_end(logs):\n    if logs['loss'] > 1: y = 1\n"
        "trainer.fit(x, on_end)",
        "idle": "def check(v):\n    if v: y = 1\nprint(float(x[0]), check(1))\n"
        "if x[0] > 1: raise ValueError\nkept = []\nkept.append(float(x[0]))\nif kept: y = 1",
    }
    start = "import sys, jax; sys.path.append(sys.path[0] + '/site-packages')\n"
    for name, text in ways.items():
        (tmp_path / f"{name}.py").write_text(f"{start}x = jax.numpy.ones(1 << 20)\n{text}\n")
    for names in (["argument", "both", "callback", "idle"], ["mask", "result", "size"], ["host"]):
        (tmp_path / "train.py").write_text(f"import {', '.join(names)}")
        report, _ = rehearse("--on h100", tmp_path / "train.py")
        found = re.findall(r"(\w+)\.py:", report["omissions"][0]["what"])
        assert found == [own for own in names if own != "idle"]


def test_less_usual_features_are_followed(rehearse):
    report, output = rehearse("--on h100:4", SCRIPTS / "features.py")
    assert output.split()[-1] == "pmap", output
    assert "was lowered for the CPU" in said(report)  # for its callback
    assert "made-up" not in said(report)


def test_run_fit_finishes_a_script_that_fails_without_it(hbmfit):
    script = [sys.executable, SCRIPTS / "attention.py", 8192]
    unlimited = hbmfit("run", "--fit", "--memory", "64GiB", "--", *script)
    assert "hbmfit" not in unlimited.stderr  # what fits is untouched
    failed = hbmfit("run", "--", *script, 200)
    assert failed.returncode != 0
    assert "`hbmfit run --fit --memory SIZE -- ...` would" in " ".join(failed.stderr.split())
    fitted = hbmfit("run", "--fit", "--memory", "64MiB", "--", *script, 200)
    assert fitted.returncode == 0, fitted.stderr
    assert fitted.stderr.count("attend was rewritten to fit") == 1
    expected = [float(own) for own in unlimited.stdout.split()]
    assert [float(own) for own in fitted.stdout.split()] == pytest.approx(expected, rel=1e-5)


def test_the_hook_fits_beside_what_is_resident(python):
    script = """
import hbmfit, jax, numpy
x = jax.random.normal(jax.random.key(0), (2048, 8))
def attend(): return jax.jit(lambda x: jax.nn.softmax(x @ x.T) @ x)(x)
hbmfit.install(fit=True, memory="256MiB")
alone = attend()
kept = jax.device_put(numpy.ones(240 << 20, "uint8"))
numpy.testing.assert_allclose(attend(), alone, atol=1e-4)
hbmfit.uninstall()
del alone
x = x[:2000]
attend()
"""
    result = python("-c", script)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("was rewritten") == 1
    assert "beside 240." in result.stderr


ATTEND = """
import jax, numpy
x = numpy.ones((LENGTH, 8), "float32")
jax.jit(lambda x: jax.nn.softmax(x @ x.T) @ x)(x)
"""


@pytest.fixture
def nested(hbmfit, root):
    """Runs Python under several commands, each given by its words, with the package at hand."""

    def run(*commands, script):
        command = hbmfit("--version").args[0]
        words = [word for own in commands for word in (command, *own.split(), "--")]
        env = os.environ | {"PYTHONPATH": str(root / "build" / "python")}
        return hbmfit(*words[1:], sys.executable, "-c", script, env=env)

    return run


@pytest.mark.parametrize(
    ("commands", "opening"),
    [
        (["rehearse --json --on v5e:1", "run --fit"], ""),
        (["run --fit", "rehearse --json --on v5e:1"], ""),
        (["rehearse --json --on v5e:1"], "import hbmfit; hbmfit.install(fit=True)\n"),
    ],
)
def test_a_rehearsal_is_of_the_fitted_program(nested, require_namespaces, commands, opening):
    require_namespaces()
    kept = "import jax; kept = [jax.numpy.ones((1 << 15, 1 << 15)) for _ in range(3)]"
    result = nested(*commands, script=opening + kept + ATTEND.replace("LENGTH", "1 << 16"))
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("was rewritten to fit") == 1
    assert "beside 12.00 GiB of other arrays" in result.stderr
    report = json.loads(result.stdout)
    assert report["verdict"] == "fits"  # where the scores alone were 16 GiB
    assert report["memory"]["total_bytes"] > 12 * GIB


def test_a_program_that_is_fitted_into_small_blocks_is_still_only_rehearsed(nested):
    script = ATTEND.replace("LENGTH", "2048").replace("jax.jit(", "y = jax.jit(") + "print(y[0, 0])"
    result = nested("rehearse --on cpu --memory 1GiB", "run --fit --memory 2MiB", script=script)
    assert "was rewritten" in result.stderr
    assert "0.0" in result.stderr.split()  # and 1.0 if it had run


def test_the_limit_nearest_to_the_job_holds(nested):
    attend = ATTEND.replace("LENGTH", "2048")
    script = f"import hbmfit; hbmfit.install(fit=True, memory='12MiB'){attend}hbmfit.uninstall()"
    result = nested("run --fit --memory 4MiB", "run --fit --memory 8MiB", script=script + attend)
    assert result.returncode == 0, result.stderr
    limits = re.findall(r"was rewritten to fit the ([\d.]+) MiB", result.stderr)
    assert list(map(float, limits)) == pytest.approx([12, 8], abs=1)


def test_a_rehearsal_inside_another_is_refused(nested):
    result = nested("rehearse --on h100", "rehearse --on v5e:1 --no-isolation", script="import jax")
    assert result.returncode == 2
    assert result.stderr.startswith("hbmfit: one rehearsal cannot run inside another")


def test_each_caller_is_told_its_own_way_to_give_a_limit(nested, python):
    attend = ATTEND.replace("LENGTH", "1024")
    assert nested("run --fit", script=attend).stderr.endswith("; give --memory\n")
    told = python("-c", f"import hbmfit; hbmfit.install(fit=True){attend}").stderr
    call = told.partition("give a limit, as in ")[2]
    assert call.startswith("hbmfit.install(")
    followed = python("-c", f"import hbmfit; {call}{attend}")
    assert (followed.returncode, followed.stderr) == (0, "")


def test_only_one_module_has_jaxs_private_interfaces_and_this_release_has_them(python, root):
    files = (root / "python").rglob("*.py")
    private = re.compile(r"jax\._src|(from|import) jaxlib|jaxlib\.\w")
    assert [own.name for own in files if private.search(own.read_text())] == ["private.py"]
    checked = python("-c", "from hbmfit._agent import private; private.check()")
    assert checked.returncode == 0, checked.stderr


def test_a_jax_whose_internals_have_moved(hbmfit, tmp_path):
    (tmp_path / "jax").mkdir()
    (tmp_path / "jax" / "__init__.py").write_text("__version__ = '9.0'")
    script = ["--", sys.executable, "-c", "import jax; print('ran')"]
    fitted = hbmfit("run", "--fit", *script, cwd=tmp_path)
    assert (fitted.returncode, fitted.stdout) == (0, "ran\n")
    assert "nothing is fitted: the internals of JAX 9.0 have moved" in fitted.stderr
    rehearsed = hbmfit("rehearse", "--on", "h100", *script, cwd=tmp_path)
    assert rehearsed.returncode == 2
    assert rehearsed.stderr.startswith("hbmfit: JAX 9.0 cannot be rehearsed")
