"""`estimate` and `plan` for a model: worked examples, and each setting."""

import json

import pytest

GIB = 2**30
LEVANTER = (
    "llama3-8b --framework levanter --batch 8 --seq 4096 --param-dtype f32 --compute-dtype bf16"
)
SMALL = "qwen3-0.6b --on h100:8 --batch 16 --seq 2048"


@pytest.fixture(scope="module")
def answer(hbmfit):
    def run(command, *more):
        result = hbmfit(*command.split(), *more, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run


def rows(report):
    return {row["role"]: row["bytes"] for row in report["memory"]["rows"]}


def total(report):
    return report["memory"]["total_bytes"]


def test_published_parameter_counts_are_reproduced_exactly(answer):
    models = answer("list models")["models"]
    published = {m["name"]: m for m in models if "published_parameters" in m}
    assert len(published) >= 15
    assert [n for n, m in published.items() if m["parameters"] != m["published_parameters"]] == []
    assert all(model["source"] for model in models)


def test_llama_on_a_v4_8_does_not_fit_until_the_remedy_is_applied(answer):
    report = answer(f"estimate {LEVANTER} --on v4-8")
    assert report["memory"]["argument_bytes"] / GIB == pytest.approx(22.44, abs=0.01)
    assert report["verdict"] != "fits"
    assert report["memory"]["low_bytes"] < 33.59 * GIB < report["memory"]["high_bytes"]
    assert report["remedy"]["verdict"] == "fits"
    assert all("--" in fix["how"] for fix in report["remedy"]["fixes"])
    assert answer(f"estimate {LEVANTER} --on v4-16")["verdict"] == "fits"


def test_a_remedy_is_what_an_estimate_of_the_changed_job_gives(answer):
    job = "estimate llama3-8b --on h100:8 --batch 8 --seq 32768"
    remedy = answer(job)["remedy"]
    flags = {
        "flash-attention": ["--attention", "flash"],
        "blockwise-loss": ["--loss-block", "positions=2048"],
    }
    changed = answer(job, *(word for fix in remedy["fixes"] for word in flags[fix["action"]]))
    assert (total(changed), changed["verdict"]) == (remedy["total_bytes"], "fits")


def test_video_diffusion_needs_both_fsdp_and_flash_attention(answer):
    job = "easyanimate-v5.1-12b --task infer --framework torch-xla --on v3-8 --seq 21600 --batch 2"
    best = answer(f"plan {job}")["plans"][0]
    assert best["verdict"] == "fits"
    assert "FSDPv2(" in str(best["how"])
    assert "flash_attention" in str(best["how"])
    assert answer(f"estimate {job} --attention dense")["verdict"] == "does-not-fit"
    assert answer(f"estimate {job} --attention flash --mesh data=8")["verdict"] == "does-not-fit"


def test_the_largest_batch_of_bert_fits_and_the_next_does_not(answer):
    report = answer("plan bert-base-uncased --framework torch-xla --on v3-8 --seq 512")
    words = [plan["settings"] for plan in report["plans"]]
    largest = max(words, key=lambda s: int(s[s.index("--batch") + 1]))
    at = largest.index("--batch") + 1
    assert int(largest[at]) == report["largest_batch"] > 64
    assert answer("estimate bert-base-uncased", *largest)["verdict"] == "fits"
    largest[at] = str(int(largest[at]) + 8)
    assert answer("estimate bert-base-uncased", *largest)["verdict"] != "fits"


def test_falcon_in_four_bits_is_split_over_a_few_gpus(answer):
    job = "falcon-180b --task infer --param-dtype s4 --seq 2048 --batch 1"
    report = answer(f"plan {job} --on mi250x")
    devices = report["hardware"]["devices"]
    assert report["verdict"] == "fits"
    assert 2 <= devices <= 4
    assert any("layers in each stage" in plan["summary"] for plan in report["plans"])
    assert answer(f"estimate {job} --on mi250x:1")["verdict"] == "does-not-fit"


def test_vllm_fills_what_is_left_with_cache(answer):
    report = answer("estimate llama3-70b --framework vllm --task serve --on h100:4")
    model = report["model"]
    per_token = 80 * 2 * (8 // 4) * 128 * 2  # layers, keys and values, heads, width, bytes
    assert model["cache_tokens"] == model["cache_bytes"] // per_token
    assert 0.9 * model["cache_tokens"] < model["requests"] * 8192 <= model["cache_tokens"]
    assert model["longest_context"] == 8192
    narrow = answer("estimate llama3-70b --framework vllm --on h100:4 --kv-dtype fp8")["model"]
    assert narrow["cache_tokens"] == pytest.approx(2 * model["cache_tokens"], rel=0.01)


def test_vllm_sets_aside_its_graphs_and_three_arrays_of_logits(answer):
    report = answer("estimate qwen3-0.6b --framework vllm --on h100:1 --seq 16000")
    assert report["model"]["resident_bytes"] > GIB
    assert report["memory"]["temp_bytes"] == pytest.approx(1024 * 151936 * (2 + 4 + 4), rel=0.05)


def test_windows_and_latents_shrink_the_cache(answer):
    def cache(model, more=""):
        job = f"estimate {model} --task serve --on h100:1 --seq 8192 --batch 1 {more}"
        return rows(answer(job))["kv-cache"]

    assert cache("gemma2-9b", "--attention flash") == 21 * (8192 + 4096) * 2 * 8 * 256 * 2
    assert cache("gemma2-9b", "--framework maxtext") == 42 * 8192 * 2 * 8 * 256 * 2
    assert cache("deepseek2-16b", "--attention flash") == 27 * 8192 * (512 + 64) * 2


@pytest.mark.parametrize(
    ("optimizer", "copies"), [("adamw", 2), ("lion", 1), ("sgd", 0), ("adafactor", 0)]
)
def test_an_optimizer_keeps_its_own_state(answer, optimizer, copies):
    by_role = rows(answer(f"estimate {SMALL} --optimizer {optimizer}"))
    share = by_role.get("optimizer-state", 0) / by_role["weights"]
    assert share == pytest.approx(copies, abs=0.05)


@pytest.mark.parametrize(
    ("more", "less"),
    [
        ("--remat none", "--remat dots"),
        ("--remat dots", "--remat full"),
        ("--loss-block positions=64", "--attention flash --loss-block vocab=1024"),
        (
            "--seq 8192 --loss-block positions=64",
            "--seq 8192 --loss-block positions=64 --attention block=256",
        ),
        ("", "--loss-block positions=128"),
        ("", "--grad-accum 2"),
        ("--no-donate --mesh data=8", "--mesh data=8"),
        ("--mesh data=8", "--mesh fsdp=8"),
        ("--mesh data=8", "--mesh data=8 --lora 8"),
        ("--mesh data=8 --lora 8", "--mesh data=8 --lora 8 --param-dtype s4"),
        ("--mesh data=8", "--mesh data=8 --offload optimizer"),
        ("", "--offload decoder_layer_input"),
        ("--framework maxtext --remat minimal", "--framework maxtext --remat save_qkv_proj"),
        ("--framework levanter", "--framework levanter --remat nested"),
    ],
)  # fmt: skip
def test_each_way_to_save_memory_does(answer, more, less):
    job = "estimate qwen3-0.6b --on h100:8 --batch 16"
    assert total(answer(f"{job} {less}")) < total(answer(f"{job} {more}"))


@pytest.mark.parametrize(
    "job",
    [
        "mixtral-8x7b --framework maxtext --on v5p-64 --mesh fsdp=8,expert=4",
        "deepseek2-16b --on h100:8 --mesh fsdp=2,context=2,tensor=2 --attention flash",
        "gpt2 --framework torch-xla --on v4-8 --remat full",
        "t5-base --on cpu:2 --optimizer muon",
        "vit-base-patch16-224 --on h100:2",
        "easyanimate-v5.1-12b --on v5p-32 --attention flash",
        "gemma3-4b --framework maxtext --task serve --on v6e-4",
    ],
)
def test_every_family_is_understood_by_the_estimator(answer, job):
    report = answer(f"estimate {job}")
    assert sum(rows(report).values()) == total(report)
    assert rows(report).get("unattributed", 0) < 0.1 * total(report)
    assert report["warnings"] == []


def test_a_resident_model_takes_from_the_capacity(answer):
    alone = answer(f"estimate {SMALL}")
    beside = answer(f"estimate {SMALL} --resident average=1G --resident reference=qwen3-0.6b")
    taken = alone["hardware"]["capacity_bytes"] - beside["hardware"]["capacity_bytes"]
    assert taken == pytest.approx(GIB + alone["model"]["parameters"] * 4 / 8, rel=0.001)
    assert answer(f"estimate {SMALL} --resident other=78G")["verdict"] == "does-not-fit"


def test_offload_must_fit_the_host(answer):
    job = f"estimate {SMALL} --offload optimizer"
    report = answer(job)
    assert report["model"]["host_offload_bytes"] >= report["model"]["parameters"] * 8
    assert report["verdict"] == "fits"
    assert answer(f"{job} --host-memory 1G")["verdict"] == "does-not-fit"


@pytest.mark.parametrize(
    "job",
    [
        "llama3-8b --framework maxtext --on v6e-8 --seq 8192 --batch 24",
        "llama3-8b --framework levanter --on v4-16 --seq 4096 --batch 32 --compute-dtype bf16",
        "mixtral-8x7b --on h100:32 --seq 4096",
        "llama3-70b --framework vllm --on h100",
    ],
)
def test_each_plan_is_what_estimate_says_of_its_settings(answer, job):
    plans = answer(f"plan {job}")["plans"]
    assert plans
    for plan in plans:
        again = answer(f"estimate {job.split()[0]}", *plan["settings"])
        assert (again["verdict"], total(again)) == ("fits", total(plan))
        assert again["warnings"] == []  # it offers no setting that the framework lacks


def test_a_plan_keeps_what_is_pinned(answer):
    job = "plan llama3-8b --on h100:16 --batch 32 --mesh fsdp=8,tensor=2 --remat full"
    for plan in answer(job)["plans"]:
        assert "--mesh fsdp=8,tensor=2 --batch 32" in " ".join(plan["settings"])
        assert "--remat full" in " ".join(plan["settings"])


def test_without_hardware_a_plan_gives_the_smallest_slice_of_each_kind(answer):
    plans = answer("plan llama3-8b --framework maxtext --seq 2048")["plans"]
    slices = [plan["settings"][plan["settings"].index("--on") + 1] for plan in plans]
    assert len(slices) > 15
    assert len({name.split(":")[0] for name in slices}) == len(slices)
    assert "v5p:4" in slices


def test_when_nothing_fits_a_plan_says_what_would(answer):
    report = answer("plan llama3-70b --framework levanter --on v4-8 --batch 64 --param-dtype f32")
    assert report["plans"] == []
    assert report["verdict"] == "does-not-fit"
    assert "would fit on v4-" in report["obstacle"]


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("lama3-8b", "did you mean llama3-8b"),
        ("llama3-8b --optimizer adamx", "did you mean adam"),
        ("llama3-8b --framework maxtext --remat minimul", "did you mean minimal"),
        ("llama3-8b --offload qury_proj", "did you mean query_proj"),
        ("llama3-8b --mesh fspd=16", "did you mean fsdp"),
        ("llama3-8b --mesh fsdp=4", "takes 4 devices, but there are 16; fsdp=16 would do"),
        ("llama3-8b --mesh tensor=16 --batch 2", "8 key-value heads; --mesh fsdp=2,tensor=8"),
        ("llama3-8b --batch 4", "a batch of 4; --mesh fsdp=4,tensor=4 or --batch 16 would do"),
        ("llama3-8b --batch 32 --grad-accum 3", "3 does not divide the batch of 32"),
        ("llama3-8b --attention block=500", "block=256 would"),
        ("llama3-8b --seq 0", "--seq: '0' is not a whole number"),
        ("llama3-8b --param-dtype s4", "add --lora"),
        ("llama3-8b --framework vllm --task train", "vLLM does not train"),
        ("llama3-8b --verify", "is for a lowered program"),
        ("missing.mlir --verify", "'missing.mlir' is no file"),
        ("llama3-8b --framework pytorch", "choose jax, maxtext"),
        ("bert-base-uncased --task serve --mesh data=16", "no key-value cache"),
        ("llama3-8b per_device_bach_size=2", "did you mean per_device_batch_size"),
    ],
)
def test_bad_settings_are_refused_with_a_way_out(hbmfit, job, message):
    result = hbmfit("estimate", *job.split(), "--on", "h100:16")
    assert result.returncode == 2
    assert message in " ".join(result.stderr.split())


def test_a_setting_that_the_framework_lacks_is_a_warning(answer):
    report = answer(f"estimate {SMALL} --framework torch-xla --loss-block positions=64")
    assert "PyTorch/XLA has no setting for --loss-block" in report["warnings"][0]


def test_a_need_just_under_the_capacity_still_gets_its_remedy(hbmfit, answer):
    memory = total(answer(f"estimate {SMALL}")) * 101 // 100
    result = hbmfit("estimate", *SMALL.split(), "--memory", f"{memory}B")
    assert result.returncode == 0, result.stderr
    text = " ".join(result.stdout.split())
    assert "too close to call" in text
    assert "the need falls to about" in text


def test_a_narrow_shard_of_the_embedding_is_not_taken_for_the_vocabulary(answer):
    report = answer(
        "estimate llama3-70b --framework torch-xla --on v6e:256 --seq 8192 --param-dtype bf16",
        *["--remat", "full", "--attention", "flash"],
    )
    assert rows(report)["activations"] >= 80 * 8192 * 8192 * 2
    assert rows(report)["logits"] % (8192 * 128256) == 0


def test_the_note_on_a_servers_cache_is_not_taken_for_a_secret(answer):
    report = answer("estimate qwen3-0.6b --framework vllm --task serve --on h100")
    (note,) = [own for own in report["notes"] if own.startswith("The cache can have")]
    assert f"about {report['model']['cache_tokens']:,} tokens" in note


def test_an_unknown_policy_gets_each_choice_once(hbmfit):
    assert hbmfit("estimate", "gpt2", "--remat=x").stderr.endswith("; choose none, dots or full\n")
