"""--verify, against XLA as JAX itself calls it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CATALOGUE = json.loads((ROOT / "data" / "hardware.json").read_text())["devices"]
NVIDIA = [
    device["kind"]
    for device in CATALOGUE
    if device["backend"] == "gpu" and not device["kind"].startswith(("mi", "rx", "trn"))
]
PARTS = ("argument_bytes", "output_bytes", "alias_bytes", "temp_bytes", "total_bytes")

LOWER = """
import jax, jax.numpy as jnp, numpy as np
from pathlib import Path
from absent_h100 import OPTIONS, h100s, save_compiled
jax.config.update("jax_num_cpu_devices", 4)

def step(w, x):
    grads = jax.grad(lambda w: jnp.sum(jax.nn.softmax(jnp.tanh(x @ w) @ x.T) ** 2))(w)
    return w - grads

for name, devices in {"one": h100s(1), "four": h100s(4), "cpus": jax.devices()}.items():
    mesh = jax.sharding.Mesh(np.array(devices), "data")
    array = lambda shape, *spec: jax.ShapeDtypeStruct(
        shape, "float32", sharding=jax.NamedSharding(mesh, jax.P(*spec)))
    lowered = jax.jit(step, donate_argnums=0).lower(array((512, 512)), array((4096, 512), "data"))
    Path(f"{name}.mlir").write_text(lowered.as_text(debug_info=True))
    save_compiled(lowered, name, OPTIONS | {"xla_dump_to": name})

def waves(x):
    y = jnp.sin(jnp.sin(x))
    return y.sum(0), (y * y).sum(1)

lowered = jax.jit(waves).lower(jax.ShapeDtypeStruct((8192, 8192), "float32"))
Path("waves.mlir").write_text(lowered.as_text())
"""


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verify")
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    subprocess.run([sys.executable, "-c", LOWER], cwd=folder, env=environment, check=True)
    return folder


@pytest.fixture(autouse=True)
def own_python(monkeypatch):
    monkeypatch.setenv("HBMFIT_PYTHON", sys.executable)


def answered(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def compiled_sizes(programs, name):
    return json.loads((programs / f"{name}.json").read_text())


def stand_in(folder, monkeypatch, answer):
    """A Python whose compiler gives this answer."""
    answer = {"jax": "0.12.1", "devices": 1, "is_present": False} | answer
    (folder / "answer").write_text(json.dumps(answer))
    (folder / "python").write_text(f"#!/bin/sh\ncat '{folder}/answer'\n")
    (folder / "python").chmod(0o755)
    monkeypatch.setenv("HBMFIT_PYTHON", str(folder / "python"))


@pytest.mark.parametrize(
    ("name", "on", "words"),
    [
        ("one", "h100", "an absent H100"),
        ("four", "h100:4", "4 x H100, absent"),
        ("cpus", "cpu:4", "this machine's 4 x CPU"),
    ],
)
def test_the_figures_are_the_compilers(hbmfit, programs, name, on, words):
    arguments = ("estimate", programs / f"{name}.mlir", "--on", on, "--json")
    estimate = answered(hbmfit(*arguments))["memory"]
    report = answered(hbmfit(*arguments, "--verify"))
    memory = report["memory"]
    assert {key: memory[key] for key in PARTS} == compiled_sizes(programs, name)
    assert memory["low_bytes"] == memory["high_bytes"] == memory["total_bytes"]
    assert sum(row["bytes"] for row in memory["rows"]) == memory["total_bytes"]
    assert report["verification"]["compiler"].endswith(words)
    assert report["verification"]["estimate_bytes"] == estimate["total_bytes"]


@pytest.mark.parametrize("command", ["estimate", "plan"])
@pytest.mark.parametrize(("spare", "verdict"), [(4096, "fits"), (-1, "does-not-fit")])
def test_it_settles_what_is_too_close_to_call(hbmfit, programs, command, spare, verdict):
    total = compiled_sizes(programs, "one")["total_bytes"]
    arguments = (command, programs / "one.mlir", "--on", "h100:1", "--json", "--batch", "4096")
    arguments += ("--memory", f"{total + spare}B", "--grad-accum", "1", "--no-donate")
    assert answered(hbmfit(*arguments))["verdict"] == "too-close"
    report = answered(hbmfit(*arguments, "--verify"))
    assert (report["verdict"], report["memory"]["total_bytes"]) == (verdict, total)
    if command == "plan":
        assert [plan["verdict"] for plan in report["plans"]] == ["fits"] * (verdict == "fits")


def test_every_nvidia_gpu_of_the_catalogue_is_described():
    described = json.loads((ROOT / "data" / "gpu_targets.json").read_text())["devices"]
    assert sorted(described) == sorted(NVIDIA)


@pytest.mark.parametrize("kind", NVIDIA)
def test_xla_compiles_for_each(hbmfit, programs, kind):
    report = answered(hbmfit("estimate", programs / "one.mlir", "--on", kind, "--verify", "--json"))
    assert report["memory"]["argument_bytes"] == (512 + 4096) * 512 * 4
    assert report["memory"]["temp_bytes"] >= 4096 * 4096 * 4  # the scores


@pytest.mark.parametrize(("kind", "is_kept"), [("h100", True), ("a100-80gb", False)])
def test_a_sine_is_kept_only_where_xla_finds_it_costly(hbmfit, programs, kind, is_kept):
    for flags in ([], ["--verify"]):
        run = hbmfit("estimate", programs / "waves.mlir", "--on", kind, "--json", *flags)
        assert (answered(run)["memory"]["temp_bytes"] >= 8192 * 8192 * 4) == is_kept


def test_every_format_names_the_compiler_and_nothing_is_left(hbmfit, programs, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    (home / "json.py").write_text("raise SystemExit('the working folder was imported from')")
    places = {"HOME": home, "TMPDIR": home, "JAX_COMPILATION_CACHE_DIR": home / "cache"}
    environment = os.environ | places | {"XLA_FLAGS": f"--xla_dump_to={home}/dump"}
    text = "\ufeff" + (programs / "one.mlir").read_text().replace("\n", "\r\n")
    arguments = ("estimate", "-", "--on", "h100", "--verify", "--json")
    result = hbmfit(*arguments, stdin=text, cwd=home, env=environment)
    compiler = answered(result)["verification"]["compiler"]
    assert (result.stderr, [path.name for path in home.iterdir()]) == ("", ["json.py"])

    (tmp_path / "saved.json").write_text(result.stdout)
    hbmfit("explain", tmp_path / "saved.json", "--html", tmp_path / "page.html")
    shown = [hbmfit("explain", tmp_path / "saved.json", *f).stdout for f in ([], ["--markdown"])]
    for output in (*shown, (tmp_path / "page.html").read_text()):
        assert compiler in " ".join(output.split())


@pytest.mark.parametrize("share", [0.3, 3])
def test_rows_sum_to_a_total_far_from_the_estimate(hbmfit, programs, tmp_path, monkeypatch, share):
    sizes = compiled_sizes(programs, "one")
    more = int(sizes["temp_bytes"] * (share - 1))
    sizes |= {key: sizes[key] + more for key in ("temp_bytes", "total_bytes")}
    stand_in(tmp_path, monkeypatch, {"sizes": sizes})
    arguments = ("estimate", programs / "one.mlir", "--on", "h100", "--memory", "300MiB")
    report = answered(hbmfit(*arguments, "--verify", "--json"))
    assert sum(row["bytes"] for row in report["memory"]["rows"]) == sizes["total_bytes"]
    assert report["verdict"] == ("fits" if share < 1 else "does-not-fit")


def test_a_tpus_figures_are_those_of_its_dump(hbmfit, programs, tmp_path, monkeypatch):
    (assignment,) = (programs / "one").rglob("*-buffer-assignment.txt")
    module = Path(str(assignment).replace("-buffer-assignment", ""))
    overstated = dict.fromkeys(PARTS, 2**40)
    dump = [module.read_text(), assignment.read_text()]
    stand_in(tmp_path, monkeypatch, {"sizes": overstated, "dump": dump})
    report = answered(hbmfit("estimate", programs / "one.mlir", "--on", "v4", "--verify", "--json"))
    assert {key: report["memory"][key] for key in PARTS} == compiled_sizes(programs, "one")


@pytest.mark.parametrize(("log", "has_total"), [("tpu-logits", True), ("tpu-scoped-vmem", False)])
def test_a_refusal_is_an_answer(hbmfit, programs, tmp_path, monkeypatch, log, has_total):
    path = ROOT / "tests" / "golden" / f"{log}.log"
    stand_in(tmp_path, monkeypatch, {"refusal": path.read_text()})
    report = answered(hbmfit("estimate", programs / "one.mlir", "--on", "v4", "--verify", "--json"))
    assert report["verdict"] == "does-not-fit"
    assert (report["memory"]["basis"] == "read") == has_total
    if has_total:
        stated = answered(hbmfit(path, "--json"))["memory"]["total_bytes"]
        assert report["memory"]["total_bytes"] == stated


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (["llama3-8b", "--on", "h100"], "--verify is for a lowered program, not a model"),
        (["one.mlir"], "give --on"),
        (["one.mlir", "--on", "mi300x"], "only NVIDIA's have a description"),
    ],
)
def test_what_cannot_be_compiled_is_refused(hbmfit, programs, job, words):
    result = hbmfit("estimate", *job, "--verify", cwd=programs)
    assert result.returncode == 2
    assert words in " ".join(result.stderr.split())


@pytest.mark.parametrize(
    ("kernel", "words"),
    [("no_such_kernel", "no_such_kernel"), ("__cudnn$fmhaSoftmax", "where JAX can open the H100")],
)
def test_a_kernel_that_does_not_compile_is_named(hbmfit, tmp_path, kernel, words):
    program = """
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.custom_call @KERNEL(%x) {api_version = 4 : i32, backend_config = {}}
    : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}"""
    (tmp_path / "bad.mlir").write_text(program.replace("KERNEL", kernel))
    result = hbmfit("estimate", tmp_path / "bad.mlir", "--on", "h100", "--verify")
    assert result.returncode == 2
    assert words in " ".join(result.stderr.split())


def test_the_packages_command_compiles_with_its_own_python(programs, monkeypatch):
    monkeypatch.delenv("HBMFIT_PYTHON")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "build" / "python"))
    words = ["estimate", programs / "cpus.mlir", "--on", "cpu:4", "--verify", "--json"]
    result = subprocess.run([sys.executable, "-m", "hbmfit", *words], capture_output=True)
    assert (
        answered(result)["memory"]["temp_bytes"] == compiled_sizes(programs, "cpus")["temp_bytes"]
    )


def test_without_the_compiler_it_says_what_to_install(hbmfit, programs, tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    for python in (tmp_path / "bare" / "bin" / "python", tmp_path / "nowhere"):
        monkeypatch.setenv("HBMFIT_PYTHON", str(python))
        result = hbmfit("estimate", programs / "one.mlir", "--on", "h100", "--verify")
        assert result.returncode == 2
        assert "pip install 'jax[cuda12]'" in " ".join(result.stderr.split())


def test_a_gpus_temporaries_count_in_whichever_pool_they_are(hbmfit, programs, tmp_path):
    """Some compiles give them a colour of their own, which on a TPU would be on the chip."""
    for path in (programs / "one").iterdir():
        text = path.read_bytes().replace(
            b" page 0, preallocated", b" color 7, page 0, preallocated"
        )
        (tmp_path / path.name).write_bytes(text)
    assert b"color 7" in next(tmp_path.glob("*buffer-assignment.txt")).read_bytes()
    total = answered(hbmfit(tmp_path, "--json"))["memory"]["total_bytes"]
    assert total == compiled_sizes(programs, "one")["total_bytes"]
