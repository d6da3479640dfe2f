"""What `fit` writes and what `plan` prints is run under IREE, and takes the memory that we said."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from iree_tools import compiled, counted_peak, iree, run_module, run_on_random_data, tool_folders

import hbmfit as package

ROOT = Path(__file__).parents[2]
COMMAND = Path(os.environ.get("HBMFIT", ROOT / "build" / "hbmfit"))
MIB = 2**20
SQUARE = "tensor<1024x1024xf32>"


@pytest.fixture(autouse=True)
def tools_on_path(monkeypatch, tmp_path):
    folders = [COMMAND.parent, *tool_folders(), Path(sys.executable).parent, os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    monkeypatch.delenv("HBMFIT_PYTHON", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("iree")
    script = Path(__file__).with_name("iree_large_programs.py")
    subprocess.run([sys.executable, script, folder], check=True, timeout=300)
    return folder


@pytest.fixture
def answer(hbmfit):
    def run(*arguments):
        result = hbmfit(*arguments, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run


def shell(script):
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def write_layers(rows, count=4):
    """Each layer has 4 MiB of weights. Gives the flag for their archive."""
    x = f"tensor<{rows}x1024xf32>"
    lines = [
        f"util.global private @w{i} {'{noinline} ' * (i % 2)}= "
        f'#flow.parameter.named<"model"::"w{i}"> : {SQUARE}'
        for i in range(count)
    ]
    lines.append(f"func.func @main(%x0: {x}) -> {x} {{")
    for i in range(count):
        lines.append(f"  %w{i} = util.global.load @w{i} : {SQUARE}")
        lines.append(f"  %x{i + 1} = stablehlo.dot %x{i}, %w{i} : ({x}, {SQUARE}) -> {x}")
    Path("model.mlir").write_text("\n".join([*lines, f"  return %x{count} : {x}", "}"]))
    entries = [f"--splat=w{i}=1024x1024xf32=0.001" for i in range(count)]
    iree("iree-create-parameters", *entries, "--output=model.irpa")
    return "--parameters=model=model.irpa"


def test_the_example_runs_attention_in_a_quarter_of_its_peak():
    printed = shell(str(ROOT / "examples" / "fit_for_iree.sh"))
    before, after = map(int, re.findall(r"DEVICE_LOCAL: +(\d+)B peak", printed))
    assert after <= before / 4
    said = f"needed {before / MIB:.1f} MiB. Rewritten, it needs {after / MIB:.1f} MiB"
    assert said in printed
    assert printed.endswith("The results are equal.\n")


def test_the_example_says_that_the_runtime_is_missing(tmp_path):
    (tmp_path / "bin").mkdir()
    for name in ("dirname", "cat", "grep", "hbmfit", "iree-compile"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    python = tmp_path / "bin" / "python3"
    python.write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    script, env = ROOT / "examples" / "fit_for_iree.sh", {"PATH": str(tmp_path / "bin")}
    result = subprocess.run(script, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert re.search(r"iree-run-module: .*not found", result.stderr)


@pytest.mark.parametrize(("name", "mib"), [("mlp-with-parameters", 24), ("loss", 32)])
def test_a_rewrite_has_the_peak_that_was_said_and_the_same_results(answer, programs, name, mib):
    source, fitted = programs / f"{name}.mlir", Path("fitted.mlir")
    report = answer("fit", source, "--framework=iree", f"--memory={mib}MiB", "-o", fitted)
    (before, wanted), (after, got) = map(run_on_random_data, (source, fitted))
    assert report["rewriting"]["before"]["total_bytes"] == pytest.approx(before, rel=0.01)
    assert report["memory"]["total_bytes"] == pytest.approx(after, rel=0.01)
    assert (report["verdict"], report["framework"]) == ("fits", "iree")
    assert after <= mib * MIB < before / 3
    for own, other in zip(got, wanted, strict=True):
        np.testing.assert_allclose(own, other, rtol=1e-5, atol=1e-5)


def test_without_the_compiler_it_is_rewritten_and_never_said_to_fit(answer, programs, monkeypatch):
    monkeypatch.setenv("PATH", "")
    arguments = programs / "attention.mlir", "--framework=iree", "--memory=64MiB"
    report = answer("fit", *arguments, "-o", "fitted.mlir")
    assert report["verdict"] == "unknown"
    assert "iree-compile is not on PATH" in report["summary"]
    assert answer(compiled(Path("fitted.mlir"), "stream"), "--memory=64MiB")["verdict"] == "fits"
    assert "iree-compile is not on PATH" in answer("plan", *arguments)["warnings"][0]


def test_what_cannot_be_done_is_refused(hbmfit, programs):
    Path("torch.mlir").write_text("func.func @main(%x: !torch.vtensor<[2],f32>) {\n  return\n}\n")
    source = programs / "mlp.mlir"
    for arguments, words in [
        (["fit", "torch.mlir"], "is not StableHLO"),
        (["fit", source, "--framework=iree", "--mesh=x=2"], "--mesh: an IREE module is fixed"),
        (["plan", source, "--iree-no-such-flag"], "Unknown command line argument"),
    ]:
        result = hbmfit(*arguments, "--memory=8MiB")
        assert (result.returncode, words in result.stderr) == (2, True), result.stderr


def test_sizing_writes_no_file(answer, programs):
    Path("w.irpa").write_text("mine")
    flags = "--iree-parameter-export=w.irpa", "--iree-scheduling-dump-statistics-file=counts"
    assert answer("estimate", programs / "mlp.mlir", *flags)["iree"]["calls"]
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_weights_are_split_over_devices_or_narrowed(answer):
    archive = write_layers(rows=8)
    report = answer("plan", "model.mlir", "model.irpa", "--memory=9MiB")
    split, narrow = report["plans"]
    assert [own["summary"] for own in report["plans"]] == [
        "weights split over 2 devices",
        "weights in f16",
    ]
    assert [own["changes_numerics"] for own in report["plans"]] == [False, True]
    assert 8 * MIB < narrow["memory"]["total_bytes"] < 8.2 * MIB
    shell(split["how"])
    flags = archive, "--print_statistics=true"
    two = run_module("model.vmfb", "main", ["8x1024xf32=1"], "--device=local-sync", *flags)
    one = run_module(
        compiled(Path("model.mlir").rename("one.mlir")), "main", ["8x1024xf32=1"], *flags
    )
    assert (two.returncode, two.stdout) == (0, one.stdout), two.stderr
    assert counted_peak(two.stderr) == pytest.approx(split["memory"]["total_bytes"], rel=0.02)
    assert counted_peak(one.stderr) > 16 * MIB


def test_pytorchs_module_is_split_with_its_dynamic_size(answer):
    x, w = "!torch.vtensor<[?,1024],f32>", "!torch.vtensor<[1024,1024],f32>"
    lines = [
        f'util.global private @__auto.w{i} = #stream.parameter.named<"model"::"w{i}"> : {SQUARE}'
        for i in range(2)
    ]
    lines.append(f"func.func @main(%0: {x}) -> {x} {{")
    for i in range(2):
        lines.append(f"  %__auto.w{i} = util.global.load @__auto.w{i} : {SQUARE}")
        lines.append(f"  %w{i} = torch_c.from_builtin_tensor %__auto.w{i} : {SQUARE} -> {w}")
    lines += [f"  %{i + 1} = torch.aten.mm %{i}, %w{i} : {x}, {w} -> {x}" for i in range(2)]
    Path("model.mlir").write_text("\n".join([*lines, f"  return %2 : {x}", "}"]))
    plan = answer("plan", "model.mlir", "--on=mi300x:2", "--memory=5MiB", "--input=8x1024xf32")
    assert (plan["verdict"], plan["plans"][0]["summary"]) == (
        "fits",
        "weights split over 2 devices",
    )
    shell(plan["plans"][0]["how"].replace("-o model.vmfb", "--compile-to=stream -o two.mlir"))
    assert answer("two.mlir", "--input=8x1024xf32")["memory"]["total_bytes"] < 4.2 * MIB


def test_one_device_takes_narrower_weights(answer):
    write_layers(rows=8)
    report = answer("plan", "model.mlir", "--on=mi250x:1", "--memory=3MiB")
    (plan,) = report["plans"]
    assert (plan["summary"], report["verdict"]) == ("weights in int4", "fits")
    assert "--iree-rocm-target=mi250x" in plan["how"]
    assert not re.search("nvidia|cuda|cudnn", json.dumps(report), re.IGNORECASE)


def test_a_flag_that_raises_the_peak_is_taken_back(answer):
    archive = write_layers(rows=64)
    flags = "--iree-opt-data-tiling", "--iree-llvmcpu-target-cpu=x86-64-v3"
    assert answer("estimate", "model.mlir", *flags, "--memory=20MiB")["verdict"] == "does-not-fit"
    (plan,) = answer("plan", "model.mlir", *flags, "--memory=20MiB")["plans"]
    assert plan["summary"] == "--iree-opt-data-tiling=false"
    shell(plan["how"].replace("x86-64-v3", "generic"))
    printed = run_module("model.vmfb", "main", ["64x1024xf32"], archive, "--print_statistics=true")
    assert counted_peak(printed.stderr) == plan["memory"]["total_bytes"]


def test_python_takes_the_flags_that_the_command_does(answer, programs):
    program, flag = programs / "mlp.mlir", "--iree-opt-level=O1"
    expected = answer("fit", program, flag, "--memory=48MiB", "-o", "fitted.mlir")
    for given in (program, program.read_text()):
        fitted = package.fit(given, flag, memory="48MiB")
        assert fitted.program == Path("fitted.mlir").read_text()
        assert fitted.report.framework == "iree"
        assert fitted.report.to_dict()["memory"] == expected["memory"]
    with pytest.raises(package.Error, match="iree-no-such-flag"):
        package.fit(program, "--iree-no-such-flag", memory="48MiB")
    with pytest.raises(package.Error, match="'h100': after the program, expected a flag"):
        package.fit(program, "h100")


@pytest.mark.parametrize(
    ("device", "words"), [("rx7900xtx", "--iree-rocm-target=rx7900xtx"), ("trn2", "for Trainium2")]
)
def test_another_makers_device_is_not_compiled_for_as_cuda(hbmfit, device, words):
    write_layers(rows=8)
    result = hbmfit("plan", "model.mlir", f"--on={device}:1", "--memory=3MiB", "--json")
    assert words in result.stdout + result.stderr


def test_a_plan_may_be_a_rewrite(answer, programs):
    Path("model.mlir").write_text((programs / "mlp.mlir").read_text())
    plan, halved = answer("plan", "model.mlir", "--framework=iree", "--memory=48MiB")["plans"]
    assert halved["summary"] == "--iree-input-demote-f32-to-f16"
    assert plan["summary"] == "rewritten by `hbmfit fit`"
    shell(plan["how"])
    inputs = ["8192x128xf32", "128x2048xf32", "2048x128xf32"]
    printed = run_module("model.vmfb", "main", inputs, "--print_statistics=true")
    assert counted_peak(printed.stderr) == pytest.approx(plan["memory"]["total_bytes"], rel=0.01)


def test_the_largest_size_leaves_a_gpus_driver_room(answer):
    write_layers(rows="?", count=1)
    report = answer("plan", compiled(Path("model.mlir"), "stream"), "--on=mi250x")
    assert 65_007 * MIB < report["memory"]["total_bytes"] <= (65_520 - 512) * MIB


def test_a_plan_has_the_largest_dynamic_sizes(answer, hbmfit):
    archive = write_layers(rows="?")
    report = answer("plan", "model.mlir", "--memory=20MiB")
    ((sizes,),) = (call["largest_sizes"] for call in report["iree"]["calls"])
    assert (report["verdict"], sizes["dimensions"]) == ("fits", ["input0[0]"])
    shell(report["plans"][0]["how"])
    for rows, fits in (sizes["largest"], True), (sizes["largest"] + 1, False):
        inputs = [f"{rows}x1024xf32"]
        printed = run_module("model.vmfb", "main", inputs, archive, "--print_statistics=true")
        assert (counted_peak(printed.stderr) <= 20 * MIB) == fits

    stream = compiled(Path("model.mlir"), "stream")
    cut = answer("plan", stream, "--memory=20MiB", "--input=9000x1024xf32")
    assert [own["summary"] for own in cut["plans"]] == [
        f"input0[0] cut from 9000 to {sizes['largest']}"
    ]
    Path("saved.json").write_text(json.dumps(cut))
    assert (
        hbmfit("saved.json").stdout
        == hbmfit("plan", stream, "--memory=20MiB", "--input=9000x1024xf32").stdout
    )
