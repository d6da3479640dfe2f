"""What holds for all advice, whether it is about a model, a program or a log."""

import json
from pathlib import Path

import pytest

GOLDEN = Path(__file__).parent / "golden"
BATCH = {"smaller-batch", "accumulate-gradients"}
TOO_LARGE = [
    "llama3-8b --framework levanter --on v4-8 --batch 12 --seq 8192",
    "llama3-70b --framework vllm --on h100:2 --mem-fraction 0.85",
    "llama3-8b --on h100:1 --batch 2 --seq 32768",
    "qwen3-1.7b --on l4:1 --batch 6 --seq 8192 --remat none",
]
# Each example's own scores are needed twice, and so are whole.
SCORES = """HloModule step

ENTRY main {{
  tokens = f32[{0},4096,64] parameter(0), metadata={{op_name="tokens"}}
  scores = f32[{0},4096,4096] dot(tokens, tokens), lhs_batch_dims={{0}}, rhs_batch_dims={{0}},
    lhs_contracting_dims={{2}}, rhs_contracting_dims={{2}}
  weights = f32[{0},4096,4096] exponential(scores)
  ROOT out = f32[{0},4096,64] dot(weights, tokens), lhs_batch_dims={{0}}, rhs_batch_dims={{0}},
    lhs_contracting_dims={{2}}, rhs_contracting_dims={{1}}
}}
""".replace(",\n    ", ", ")
LOOKUP = """HloModule step

ENTRY main {{
  tokens = s32[{0},4096] parameter(0), metadata={{op_name="tokens"}}
  ids = f32[{0},4096] convert(tokens)
  wide = f32[{0},4096,512] broadcast(ids), dimensions={{0,1}}
  w = f32[512,512] parameter(1), metadata={{op_name="params.w"}}
  ROOT out = f32[{0},4096,512] dot(wide, w), lhs_contracting_dims={{2}}, rhs_contracting_dims={{0}}
}}
"""


@pytest.fixture(scope="module")
def ask(hbmfit):
    def run(words, *more, stdin=None):
        result = hbmfit(*words.split(), *more, "--json", stdin=stdin)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run


def lists_of_fixes(report):
    remedy = [report["remedy"]] if report.get("remedy") else []
    return [each["fixes"] for each in report["findings"] + remedy]


def fixes(report):
    return [fix for each in lists_of_fixes(report) for fix in each]


def steps(report):
    return [(fix["action"], fix.get("factor", 1)) for fix in report["remedy"]["fixes"]]


def check(report):
    for each in lists_of_fixes(report):
        # With no saving to compare, the likeliest to work leads, whatever it changes.
        ranked = each[1:] if each and each[0]["saves_bytes"] is None else each
        changes = [fix["changes_numerics"] for fix in ranked if fix["action"] != "smaller-layer"]
        assert changes == sorted(changes)
    assert [fix["title"] for fix in fixes(report) if fix["saves_bytes"] == 0] == []


def test_a_logs_fixes_save_something_and_the_exact_ones_lead(ask):
    for log in sorted(GOLDEN.glob("*.log")):
        check(ask("explain", log))


@pytest.mark.parametrize("job", TOO_LARGE)
def test_a_models_fixes_save_something_and_the_exact_ones_lead(ask, job):
    report = ask(f"estimate {job}")
    check(report)
    assert all(fix["saves_bytes"] > 0 for fix in fixes(report))


@pytest.mark.parametrize("batch", [2, 13])
def test_a_batch_is_only_divided_into_whole_examples(ask, batch):
    log = (GOLDEN / "tpu-logits.log").read_text().replace("[8,1024,", f"[{batch},1024,")
    reports = [
        ask("explain -", stdin=log),
        ask("estimate - --on h100 --memory 4MiB", stdin=LOOKUP.format(batch)),
        ask(f"plan llama3-8b --task serve --on h100:1 --memory 8GiB --seq 65536 --batch {batch}"),
        ask(f"estimate llama3-8b --on h100:1 --seq 8192 --batch {batch}"),
    ]
    for report in reports:
        assert {fix["factor"] for fix in fixes(report) if fix["action"] in BATCH} == {batch}


def test_a_single_request_is_not_halved(ask):
    report = ask("plan llama3-70b --framework vllm --on h100:2")
    assert report["setup"]["batch"] == 1
    assert not BATCH & {fix["action"] for fix in fixes(report)}


def test_an_odd_count_of_microbatches_comes_before_a_dearer_change(ask):
    report = ask("estimate gemma2-2b --framework torch-xla --on v3-8 --batch 24 --seq 4096")
    assert steps(report) == [("accumulate-gradients", 3)]


def test_a_models_remedy_needs_each_of_its_steps(ask):
    job = "estimate qwen3-1.7b --on l4:1 --batch 6 --seq 8192"
    flags = {
        ("flash-attention", 1): "--attention flash",
        ("blockwise-loss", 1): "--loss-block positions=512",
        ("accumulate-gradients", 6): "--grad-accum 6",
        ("remat", 1): "--remat full",
        ("bf16-state", 1): "--param-dtype bf16",
    }

    def after(chosen):
        remat = [] if ("remat", 1) in chosen else ["--remat none"]
        return ask(" ".join([job, *remat, *map(flags.get, chosen)]))

    chosen = set(steps(after(set())))
    assert after(chosen)["verdict"] == "fits"
    assert [step for step in chosen if after(chosen - {step})["verdict"] == "fits"] == []


def test_nothing_is_offloaded_to_a_host_that_cannot_hold_it(ask):
    job = "estimate llama3-8b --on h100:1 --batch 2 --seq 32768"
    assert ("offload-optimizer", 1) in steps(ask(job))
    assert "offload-optimizer" not in {f["action"] for f in fixes(ask(job, "--host-memory=40GiB"))}


def test_a_saving_without_a_capacity_is_the_difference_of_two_estimates(ask):
    job = "estimate qwen3-0.6b --batch 8 --seq 4096 --attention flash"
    before, after = ask(job, "--remat=none"), ask(job, "--remat=full")
    (saving,) = {fix["saves_bytes"] for fix in fixes(before) if fix["action"] == "remat"}
    assert saving == before["memory"]["total_bytes"] - after["memory"]["total_bytes"]


def test_a_model_that_fits_has_no_savings_that_were_not_estimated(ask):
    report = ask("estimate qwen3-0.6b --on h100:8 --batch 16 --seq 2048")
    assert report["verdict"] == "fits"
    assert {fix["saves_bytes"] for fix in fixes(report)} == {None}


@pytest.mark.parametrize(
    ("job", "program"),
    [(TOO_LARGE[-1], None), ("- --on h100:1 --memory 44MiB", SCORES.format(1))],
)
def test_a_plan_does_not_deny_the_change_that_it_names(ask, hbmfit, job, program):
    report = ask(f"plan {job}", stdin=program)
    assert report["plans"] == []
    assert report["remedy"]["verdict"] in {"fits", "too-close"}
    text = " ".join(hbmfit("plan", *job.split(), stdin=program).stdout.split())
    assert "No set-up was found" not in text
    assert report["remedy"]["fixes"][0]["title"][1:] in text.split(". ")[0]


def test_a_plan_says_so_when_no_change_is_enough(hbmfit):
    result = hbmfit("plan", "-", "--on", "h100:1", "--memory", "1MiB", stdin=SCORES.format(1))
    assert result.stdout.startswith("No set-up was found that fits.")


def test_each_kinds_smallest_slice_is_that_of_a_search_on_the_kind_alone(ask):
    program = SCORES.format(1024)
    plans = ask("plan - --grad-accum 1", stdin=program)["plans"]
    devices = {plan["hardware"]["kind"]: plan["hardware"]["devices"] for plan in plans}
    assert len(set(devices.values())) > 2
    for kind, count in devices.items():
        alone = ask(f"plan - --grad-accum 1 --on {kind}", stdin=program)
        assert alone["plans"][0]["hardware"]["devices"] == count


@pytest.mark.parametrize("layer", ["p['batch_norm']", "batch_normalization_1"])
def test_a_batch_norm_is_not_the_batch(ask, layer):
    program = f"""HloModule step

ENTRY main {{
  scale = f32[1,512] parameter(0), metadata={{op_name="{layer}['scale']"}}
  w = f32[512,512] parameter(1), metadata={{op_name="params.w"}}
  x = f32[6,512] parameter(2), metadata={{op_name="x"}}
  flat = f32[512] reshape(scale)
  wide = f32[6,512] broadcast(flat), dimensions={{1}}
  scaled = f32[6,512] multiply(x, wide)
  ROOT out = f32[6,512] dot(scaled, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
}}
"""
    report = ask("estimate - --on h100", stdin=program)
    rows = {row["role"]: row["bytes"] for row in report["memory"]["rows"]}
    assert (report["setup"]["batch"], rows["inputs"]) == (6, 6 * 512 * 4)
