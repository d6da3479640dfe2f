"""A small module that we wrote: its report, and what happens to damaged copies."""

import gzip
import json
import random
import re
from pathlib import Path

import pytest
from test_explain_golden import compare

GOLDEN = Path(__file__).parent / "golden"
MODULE = (GOLDEN / "step.hlo").read_text()
WEIGHT, LOGITS = 2048 * 128256 * 4, 8 * 2048 * 128256 * 4


def test_text(hbmfit, request):
    compare(request, GOLDEN / "step.txt", hbmfit("step.hlo", "--memory=16G", cwd=GOLDEN).stdout)


def test_every_byte_has_a_role_and_the_users_own_line(explain):
    report = explain(MODULE)
    rows = {row["role"]: row["bytes"] for row in report["memory"]["rows"]}
    assert (rows["logits"], rows["weights"], rows["optimizer-state"]) == (
        2 * LOGITS,
        WEIGHT,
        WEIGHT,
    )
    logits = [(b["phase"], b["source"]) for b in report["buffers"] if b["role"] == "logits"]
    assert sorted(logits) == [("backward", "train.py:21"), ("forward", "train.py:20")]


@pytest.mark.parametrize(
    ("memory", "verdict", "status"),
    [("24GiB", "fits", 0), ("17.8GiB", "too-close", 1), ("16GiB", "does-not-fit", 1)],
)
def test_verdict(explain, hbmfit, memory, verdict, status):
    assert explain(MODULE, "--memory", memory)["verdict"] == verdict
    assert hbmfit(GOLDEN / "step.hlo", "--memory", memory, "--check").returncode == status


def test_a_saving_stops_at_the_next_peak(explain):
    """With smaller logits, the peak moves to where the gradient is live too."""
    report = explain(MODULE, "--memory", "16GiB")
    [fix] = report["remedy"]["fixes"]
    assert fix["action"] == "blockwise-loss"
    assert fix["saves_bytes"] == pytest.approx(2 * LOGITS - WEIGHT - LOGITS / 16, rel=1e-3)


def test_breakdowns_nest_and_sum(explain):
    def check(parts, total):
        assert sum(part["bytes"] for part in parts) == total
        for part in parts:
            if "parts" in part:
                check(part["parts"], part["bytes"])

    report = explain(MODULE, "--by", "phase,source,operation", "--top", 2)
    check(report["breakdown"], report["memory"]["total_bytes"])
    assert report["breakdown"][-1]["label"].endswith("others]")
    assert report["breakdown"][0]["parts"][0]["parts"][0]["label"] in ("dot", "mystery")


@pytest.mark.parametrize(("used", "cause"), [("17.74G", "logits"), ("25.00G", "over-capacity")])
def test_a_log_and_a_dump_make_one_report_if_they_agree(explain, tmp_path, used, cause):
    (tmp_path / "tpu.hlo").write_text(MODULE.replace("{2,1,0}", "{2,1,0:T(8,128)}"))
    log = f"Ran out of memory in memory space hbm. Used {used} of 15.75G hbm."
    report = explain(log, tmp_path / "tpu.hlo")
    assert (report["failure"], report["findings"][0]["cause"]) == ("compile", cause)
    assert report["hardware"]["kind"] == "v5e"
    assert any("25.00 GiB" in warning for warning in report["warnings"]) == (used == "25.00G")


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: f"$ cat step.hlo\n```\n{text}```\n",
        lambda text: re.sub(r"(?m)^ +", "", text),
        lambda text: text.replace("%", ""),
        lambda text: text.rstrip(),
        lambda text: text.replace(
            "(%x, %head)", "(f32[8,2048,2048]{2,1,0} %x,\n f32[2048,128256] %head)"
        ),
    ],
)
def test_the_same_module_saved_otherwise(explain, change):
    assert explain(change(MODULE))["memory"] == explain(MODULE)["memory"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("dot(%x, %head)", "dot(%x, %heads)", r"line 41, column 48: expected a value that is"),
        ("%zero = f32[]", "%zero = f33[]", r"line 40, column 11: expected a shape"),
        ("%zero = f32[]", "%zero f32[]", r"line 40, column 8: expected ' = '"),
        ("%zero =", "%x =", r"line 40, column 3: .* already defined"),
        ("to_apply=%sum", "to_apply=%main", r"line 43, .*cycle"),
        ("index=1\n", "index=7\n", r"%next_moment takes an element"),
        ("(1, {}, may-alias)", "(9, {}, may-alias)", r"parameter 9"),
        ('"batch"}', '"batch"', r"line 39, column \d+: expected"),
        ("f32[] constant", "(" * 300 + "f32[]" + ")" * 300 + " constant", r"256"),
    ],
)
def test_damage_is_named(hbmfit, old, new, message):
    result = hbmfit("-", stdin=MODULE.replace(old, new))
    assert result.returncode == 2
    assert re.search(message, result.stderr), result.stderr


def test_a_module_cut_anywhere_is_refused_with_a_position(hbmfit):
    for end in random.Random(1).sample(range(20, len(MODULE) - 2), 150):
        result = hbmfit("-", stdin=MODULE[:end])
        assert result.returncode == 2, end
        assert re.search(r"line \d+, column \d+", result.stderr), result.stderr


def test_a_folder_never_fits_by_leaving_a_module_out(hbmfit, tmp_path):
    (tmp_path / "module_0001.jit_a.cpu_after_optimizations.txt").write_text(MODULE)
    check = [tmp_path, "--memory", "80GiB", "--check"]
    assert hbmfit(*check).returncode == 0
    (tmp_path / "module_0002.jit_b.before_optimizations.txt").write_text("HloModule jit_b")
    result = hbmfit(*check)
    assert (result.returncode, "it fits" in result.stdout) == (1, False)
    assert hbmfit("diff", tmp_path, tmp_path).returncode == 2
    (tmp_path / "module_0002.jit_b.cpu_after_optimizations.txt").touch()
    assert "jit_b.cpu_after_optimizations.txt: is empty" in hbmfit(*check).stderr


def test_two_modules_in_one_file_are_refused(hbmfit):
    assert "line 50, column 1: a second module" in hbmfit("-", stdin=MODULE * 2).stderr


def actions(report):
    return {fix["action"] for finding in report["findings"] for fix in finding["fixes"]}


def test_donation_is_advised_for_a_next_value_but_not_for_a_gradient(explain):
    undonated = re.sub(r"input_output_alias=.*\) \}, ", "", MODULE).replace("[8,2048,", "[1,8,")
    assert "donate" in actions(explain(undonated, "--memory", "3GiB"))
    gradients = undonated.replace("tuple(%next_head, %next_moment,", "tuple(%gradient, %gradient,")
    assert "donate" not in actions(explain(gradients, "--memory", "2GiB"))


def test_a_square_product_with_no_softmax_or_batch_is_a_plain_array(explain):
    report = explain(
        "HloModule jit_f, is_scheduled=true\nENTRY %main {\n  %v = f32[4,8192,8] parameter(0)\n"
        "  %square = f32[4,8192,8192] dot(%v, %v)\n  ROOT %y = f32[4,8192,8] dot(%square, %v)\n}\n",
        "--memory=512MiB",
    )
    assert report["buffers"][0]["role"] == "activations"
    assert not actions(report) & {"flash-attention", "smaller-batch", "match-layout"}


def calls(depth, fan_out):
    text = "HloModule m, is_scheduled=true\n%c0 {\n  ROOT %p = f32[4] parameter(0)\n}\n"
    for level in range(1, depth + 1):
        text += f"{'ENTRY ' * (level == depth)}%c{level} {{\n  %v0 = f32[4] parameter(0)\n"
        for i in range(fan_out):
            text += f"  %v{i + 1} = f32[4] call(%v{i}), to_apply=%c{level - 1}\n"
        text += "}\n"
    return text


def test_deep_calls(hbmfit):
    assert hbmfit("-", stdin=calls(200, 1)).returncode == 0
    assert "limit of 256" in hbmfit("-", stdin=calls(100_000, 1)).stderr


def test_calls_that_multiply_end_quickly(hbmfit):
    result = hbmfit("-", stdin=calls(100, 2))
    assert result.returncode == 0 or "limit" in result.stderr


def test_diff_sees_through_new_names_and_moved_lines(hbmfit, tmp_path):
    edited = MODULE.replace("logits", "dot.77").replace("line=2", "line=3")
    (tmp_path / "edited").write_text(edited)
    answer = json.loads(hbmfit("diff", GOLDEN / "step.hlo", tmp_path / "edited", "--json").stdout)
    assert (answer["change_bytes"], answer["roles"], answer["sources"]) == (0, [], [])


def test_diff_text(hbmfit, request):
    grown = MODULE.replace("[8,2048,", "[12,2048,")
    text = hbmfit("diff", "step.hlo", "-", "--budget", "5%", stdin=grown, cwd=GOLDEN).stdout
    compare(request, GOLDEN / "step-diff.txt", text)


def test_the_options_beside_a_module_are_no_log(hbmfit, tmp_path):
    (tmp_path / "module_0001.jit_a.cpu_after_optimizations.txt").write_text(MODULE)
    alone = hbmfit(tmp_path, "--json").stdout
    options = tmp_path / "module_0001.jit_a" / "compile_options.textproto"
    options.parent.mkdir()
    options.write_text('xla_gpu_cuda_data_dir: "./cuda_sdk_lib"\n')
    assert hbmfit(tmp_path, "--json").stdout == alone
