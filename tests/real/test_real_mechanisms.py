"""The arrays that XLA adds to a program, or spares it. Each is compiled for absent H100s."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

MIB = 2**20
# With a device, XLA gives cuBLAS a workspace of 32 MiB, as estimates do. With none, it gives 4.
LARGER_WORKSPACE = 28 * MIB


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("mechanisms")
    script = Path(__file__).with_name("lower_mechanisms.py")
    subprocess.run([sys.executable, script, path], check=True, timeout=600)
    return path


@pytest.fixture
def estimate(hbmfit, folder):
    def run(name):
        result = hbmfit("estimate", folder / f"{name}.mlir", "--on", "h100:4", "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run


@pytest.fixture
def xla(folder):
    return lambda name: json.loads((folder / f"{name}.json").read_text())


def names_in(folder, pattern="*"):
    names = sorted(path.stem for path in folder.glob(f"{pattern}.json"))
    assert names
    return names


def temporaries(report):
    """The shapes of those at the peak."""
    own = (buffer for buffer in report["buffers"] if buffer["origin"] == "temporary")
    return [buffer.get("shape") for buffer in own for _ in range(buffer["count"])]


@pytest.mark.parametrize(
    ("name", "whole", "gathers"),
    [
        ("fft", "c64[64,4096]", False),
        ("fft-across", "c64[64,4096]", True),
        ("fft-in-shard-map", "c64[64,4096]", False),
        ("grouped", "f32[32,64,64,64]", True),
        ("depthwise", "f32[32,64,64,64]", False),
        ("ragged-rows", "bf16[16,16384,2048]", True),
        ("top-k-inner", "f32[64,128,4096]", True),
    ],
)
def test_what_xla_cannot_split_is_gathered_and_named(estimate, folder, name, whole, gathers):
    assert ("all-gather" in (folder / f"{name}.compiled").read_text()) == gathers
    report = estimate(name)
    assert (whole in temporaries(report)) == gathers
    assert any("shard_map" in warning for warning in report["warnings"]) == gathers


@pytest.mark.parametrize(
    ("name", "copies"),
    [
        ("even-padding", []),
        ("uneven-padding", ["f32[8,65,65,64]"]),
        ("transposed", ["f32[8,129,129,64]"]),
    ],
)
def test_padding_that_cudnn_lacks_takes_a_copy(estimate, name, copies):
    shapes = filter(None, temporaries(estimate(name)))
    assert [shape for shape in shapes if shape.startswith("f32[8,")] == copies


def test_an_older_release_is_allowed_to_gather_a_sharded_fft(hbmfit, estimate, folder):
    given = (folder / "fft.mlir", "--on=h100:4", "--jax-version=0.11.2", "--json")
    old, new = json.loads(hbmfit("estimate", *given).stdout), estimate("fft")
    assert old["memory"]["high_bytes"] >= new["memory"]["high_bytes"] + 64 * 4096 * 8
    assert any("Before JAX 0.12" in warning for warning in old["warnings"])


def test_a_pools_gradient_keeps_an_index_for_each_dimension(estimate):
    assert temporaries(estimate("pool")).count("s32[8,32,32,64]") == 4


def test_a_padded_pools_gradient_is_not_padded(estimate):
    assert "f32[64,128,128,64]" in temporaries(estimate("unpooled"))


@pytest.mark.parametrize(
    ("name", "is_avoidable"), [("thresholded", True), ("dequantised", True), ("reduced", False)]
)
def test_the_range_allows_for_what_triton_fuses_with_a_product(estimate, name, is_avoidable):
    """With cuBLAS, each has one temporary of 1 GiB."""
    report = estimate(name)
    memory = report["memory"]
    assert (memory["total_bytes"] - memory["low_bytes"] >= 2**30) == is_avoidable
    assert any("Triton" in warning for warning in report["warnings"]) == is_avoidable


def test_a_plan_leaves_open_what_its_estimate_does(hbmfit, folder):
    given = (folder / "dequantised.mlir", "--on=h100:1", "--mesh=x=1", "--memory=512MiB", "--json")
    estimate, plan = (json.loads(hbmfit(step, *given).stdout) for step in ("estimate", "plan"))
    assert estimate["verdict"] == "too-close"
    assert [each["verdict"] for each in plan["plans"]] == ["too-close"]


@pytest.mark.parametrize(
    ("batch", "share"), [(2**23, "2097152 on each device"), (2, "each example on 2 devices")]
)
def test_a_devices_share_of_the_batch_is_in_plain_words(hbmfit, batch, share):
    given = ("--on=h100:4", "--mesh=tensor=4", "--seq=128", f"--batch={batch}")
    assert share in " ".join(hbmfit("estimate", "llama3-8b", *given).stdout.split())


@pytest.mark.parametrize(("name", "helps"), [("narrowed", True), ("dequantised", False)])
def test_weights_are_to_be_stored_as_they_are_used_only_if_that_is_smaller(
    hbmfit, folder, name, helps
):
    report = hbmfit("estimate", folder / f"{name}.mlir", "--on=h100:4", "--memory=512MiB").stdout
    assert "upfront-cast" in report
    assert ("Store the weights in the type" in report) == helps


def test_sums_that_are_only_added_are_sent_as_one(estimate, folder):
    assert (folder / "added-sums.compiled").read_text().count(" all-reduce") == 1
    assert temporaries(estimate("added-sums")).count("f32[8192,8192]") == 1


def test_a_bias_is_added_within_the_product(estimate):
    assert temporaries(estimate("bias")).count("f32[4096,512]") == 1


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("guarded", id="a cheap conditional becomes a select"),
        pytest.param("skipped", id="but not if one side does nothing"),
        pytest.param("settled", id="a branch that is never taken is dropped"),
        pytest.param("in-each", id="cuBLAS reads one matrix for a batch"),
        pytest.param("sorted-twice", id="like sorts are one"),
        pytest.param("halves", id="a split undoes a concatenation"),
        pytest.param("exact-product", id="an exact product with a vector is fused"),
        pytest.param("pooled", id="two products share a broadcast"),
        pytest.param("one-row", id="an update of one row is fused"),
        pytest.param("shuffled", id="a reduction needs no transpose"),
        pytest.param("rectified", id="cuBLAS applies a ReLU"),
        pytest.param("rolled", id="a roll is fused"),
        pytest.param("relaxed", id="a stencil is not computed in place"),
        pytest.param("saved-twice", id="a loop keeps one of two like stacks"),
        pytest.param("dropped", id="random bits are too costly to draw within a fusion"),
        pytest.param("top-k", id="a top-k of rows is split"),
        pytest.param("ranked", id="a sort's indices serve to keep it stable"),
        pytest.param("sorted-across", id="a sort trades its split for another"),
        pytest.param("cross-entropy", id="labels are scattered into the softmax's gradient"),
        pytest.param("normal", id="a sharded sample is drawn shard by shard"),
        pytest.param("exact-gelu", id="an exact GELU is split and fused"),
        pytest.param("fma", id="a fused multiply-add is made in place"),
        pytest.param("taken-along", id="an index along a batch gains a number for each axis"),
        pytest.param("residual", id="cuDNN adds a residual and applies a ReLU"),
        pytest.param("running-sum", id="a running sum of rows is a kernel of its own"),
        pytest.param("ragged", id="a ragged product masks its rows for each group"),
        pytest.param("ragged-weights-gradient", id="and its weights' gradient masks both operands"),
        pytest.param("ragged-gradients", id="and both gradients share a masked copy"),
        pytest.param("int8-odd", id="8-bit integers are padded to multiples of 4"),
        pytest.param("some-rows", id="cuBLAS reads a run of rows where it lies"),
        pytest.param("summed-sometimes", id="a conditional works in its operand's place"),
        pytest.param("uint8", id="other integers are widened"),
        pytest.param("e5m2", id="two matrices of e5m2 are widened"),
    ],
)
def test_temporaries_are_those_of_xla_with_cublas(estimate, xla, name):
    excess = estimate(name)["memory"]["temp_bytes"] - xla(name)["temp_bytes"]
    assert -2 * MIB <= excess <= LARGER_WORKSPACE + 6 * MIB


def test_each_precision_takes_the_copies_that_xla_makes(estimate, xla, folder):
    """FP8 is left to the range: with no device, XLA widens what an H100 would take as it is."""
    names = [name for name in names_in(folder, "precision-*") if "F8" not in name]
    ours = {name: estimate(name)["memory"]["total_bytes"] for name in names}
    assert ours == pytest.approx({name: xla(name)["total_bytes"] for name in names}, rel=0.06)


def test_none_needs_more_than_the_top_of_its_range(estimate, xla, folder):
    tops = {name: estimate(name)["memory"]["high_bytes"] for name in names_in(folder)}
    assert [name for name, top in tops.items() if top < xla(name)["total_bytes"]] == []


def test_a_compiled_modules_text_gives_xlas_total(hbmfit, xla, folder):
    def total(name):
        report = hbmfit(folder / f"{name}.compiled", "--json").stdout
        return json.loads(report)["memory"]["total_bytes"]

    errors = [abs(total(name) / xla(name)["total_bytes"] - 1) for name in names_in(folder)]
    # A heap may be packed in another order than XLA's.
    assert sum(error > 0.001 for error in errors) <= 1
    assert max(errors) < 0.03
