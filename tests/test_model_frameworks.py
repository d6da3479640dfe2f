"""What is particular to MaxText, Levanter and vLLM, and ZeRO-1 and pipelines in training."""

import json
import os

import pytest
from test_model_files import LEVANTER, TODAYS_LEVANTER, written

LLAMA_8B = 8_030_261_248


@pytest.fixture
def ask(hbmfit, tmp_path):
    """The report on a file with this text, or on a model's name."""

    def run(job, words, command="estimate", **options):
        model = written(tmp_path / "job.yml", job) if ":" in job else job
        result = hbmfit(command, model, *words.split(), "--json", **options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run


def total(report):
    return report["memory"]["total_bytes"]


def row(report, role):
    return sum(each["bytes"] for each in report["memory"]["rows"] if each["role"] == role)


@pytest.mark.parametrize(
    ("job", "words", "mesh"),
    [
        ("llama3-8b", "--framework maxtext --on h100:32", {"data": 4, "fsdp": 8}),
        ("llama3-8b", "dcn_data_parallelism=1 dcn_fsdp_parallelism=4 --on h100:32", {"fsdp": 32}),
        ("llama3-8b", "dcn_fsdp_parallelism=8 --on h100:64", {"fsdp": 64}),
        ("llama3-8b", "num_slices=1 --on h100:32", {"fsdp": 32}),
        ("llama3-8b", "num_slices=4 --on h100:32", {"data": 4, "fsdp": 8}),
        ("llama3-8b", "compile_topology=a3 compile_topology_num_slices=2", {"data": 2, "fsdp": 8}),
        ("llama3-8b", "--framework maxtext --on v6e-32", {"fsdp": 32}),
        ("llama3-8b", "--framework jax --on h100:32", {"fsdp": 32}),
        (TODAYS_LEVANTER, "--on h100:16", {"data": 2, "fsdp": 8}),
        (
            TODAYS_LEVANTER + "  mesh: {param_mapping: {embed: [replica_dcn, data]}}\n",
            "--on h100:16",
            {"fsdp": 16},
        ),
        (LEVANTER, "--on h100:16", {"fsdp": 16}),
    ],
)
def test_each_host_of_gpus_is_a_slice(ask, job, words, mesh):
    report = ask(job, words)
    assert report["setup"]["mesh"] == mesh
    assert row(report, "weights") == pytest.approx(4 * LLAMA_8B / mesh["fsdp"], rel=0.01)


def test_an_axis_that_spans_hosts_is_refused_as_maxtext_refuses_it(hbmfit):
    result = hbmfit("estimate", "llama3-8b", "ici_fsdp_parallelism=16", "--on", "h100:16")
    assert result.returncode == 2
    assert "MaxText takes each 8 GPUs for a slice" in " ".join(result.stderr.split())


def test_slices_that_do_not_divide_the_gpus_are_refused(hbmfit):
    result = hbmfit("estimate", "llama3-8b", "num_slices=3", "--on", "h100:8")
    assert "3 does not divide the 8 GPUs" in result.stderr


def test_each_way_to_the_experts_has_its_own_arrays(ask):
    def largest(words, on="h100:8"):
        report = ask("deepseek2-16b", f"per_device_batch_size=2 {words} --on {on}")
        assert report["verdict"] != "unknown"
        assert report["model"]["parameters"] == 15_706_484_224
        return max(each["bytes"] for each in report["buffers"] if each["role"] == "activations")

    tokens, chosen, experts, width = 2 * 2048, 6, 64, 2 * 2048
    assert largest("megablox=false") == tokens * chosen * experts * width
    assert largest("sparse_matmul=false") in (
        tokens * experts * width,
        tokens * experts * width * 2,
    )
    assert largest("sparse_matmul=false capacity_factor=1.25") < tokens * experts * width
    assert largest("megablox=false", "v5p-16") == largest("megablox=true", "v5p-16")


def test_a_models_file_is_found_as_maxtext_finds_it(ask, tmp_path):
    def layers(name, **options):
        job = f"model_name: {name}\nbase_num_decoder_layers: 7\noverride_model_config: true\n"
        path = written(tmp_path / "configs" / "gpu" / "run.yml", job)
        report = ask(str(path), "--on v5p-8", **options)
        return report["model"]["parameters"]

    def of_size(count):
        return ask(f"base_num_decoder_layers: {count}\n", "--on v5p-8")["model"]["parameters"]

    for folder, count in (("configs/models/deprecated", 2), ("package/models", 3)):
        written(tmp_path / folder / "own.yml", f"base_num_decoder_layers: {count}\n")
    assert layers("own") == layers("own-Instruct") == of_size(2)
    installed = {**os.environ, "MAXTEXT_CONFIGS_DIR": str(tmp_path / "package")}
    assert layers("own", env=installed) == of_size(3)


def test_only_the_earlier_levanter_has_whole_logits(ask):
    logits = 2 * 4096 * 128256 * 2
    for job, words, is_earlier in [
        (LEVANTER, "", True),
        (TODAYS_LEVANTER, "", False),
        ("llama3-8b", "--framework levanter --batch 16 --seq 4096 --jax-version 0.6.2", True),
    ]:
        job_words = f"{words} --compute-dtype bf16 --on v5p-16"
        shapes = ask(job, job_words)["buffers"]
        assert any(b["role"] == "logits" and b["bytes"] >= logits for b in shapes) == is_earlier
        how = ask(job, job_words, "plan")["plans"][0]["how"]
        assert ("--model.seq_len" in how, "--train_seq_len" in how) == (is_earlier, not is_earlier)


@pytest.mark.parametrize(
    ("jax", "flag"), [("0.5.3", "--model.seq_len"), ("0.11.2", "--train_seq_len")]
)
def test_advice_on_a_log_is_for_the_levanter_of_its_jax(explain, jax, flag):
    log = (
        f"jax: {jax}\n"
        '  File "/opt/levanter/trainer.py", line 397, in train_step\n'
        "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 137438953472 bytes.\n"
        "Peak buffers:\n\tBuffer 1:\n\t\tSize: 128.00GiB\n\t\tShape: f32[1,32,32768,32768]\n"
    )
    assert flag in json.dumps(explain(log))


def test_levanters_model_axis_splits_only_what_is_mapped_to_it(ask):
    def weights(mapping):
        mesh = f"  mesh: {{axes: {{model: 8}}, shared_mapping: {{{mapping}}}}}\n"
        return row(ask(TODAYS_LEVANTER + mesh, "--on h100:8"), "weights") / 4

    attention, ends = 32 * 4096 * 10240, 2 * 128256 * 4096
    assert weights("kv_head: model") == pytest.approx(ends + (LLAMA_8B - ends) / 8, rel=0.01)
    assert weights("mlp: model") - weights("kv_head: model") == pytest.approx(attention * 7 / 8)


def test_vllm_takes_its_share_and_only_some_ranks(ask):
    report = ask("llama3-8b", "--framework vllm --on v6e-1 --lora 12", "plan")
    assert "--max-lora-rank 16" in report["plans"][0]["how"]
    assert report == ask("llama3-8b", "--framework vllm --on v6e-1 --lora 16", "plan")
    shared = ask("llama3-8b", "--framework vllm --on v6e-1 --lora 16 --mem-fraction 0.92")
    assert shared["model"] == ask("llama3-8b", "--framework vllm --on v6e-1 --lora 16")["model"]


@pytest.mark.parametrize("optimizer", ["sgd", "adafactor"])
def test_no_moment_is_narrowed_where_there_is_none(ask, optimizer):
    report = ask("llama3-70b", f"--on h100:8 --optimizer {optimizer}")
    assert report["verdict"] != "fits"
    assert "bf16-moments" not in json.dumps(report)


@pytest.mark.parametrize(
    "words",
    [
        "--mesh zero1=8",
        "ici_data_parallelism=8 ici_fsdp_parallelism=1 shard_optimizer_over_data=true",
    ],
)
def test_zero1_splits_the_optimizers_state_alone(ask, words):
    report = ask("qwen3-0.6b", f"{words} --on h100:8 --batch 8")
    whole = 4 * report["model"]["parameters"]
    assert row(report, "weights") == pytest.approx(whole, rel=0.001)
    assert row(report, "optimizer-state") == pytest.approx(2 * whole / 8, rel=0.001)
    assert total(ask("qwen3-0.6b", " ".join(report["setup"]["settings"]))) == total(report)


def test_zero1_sums_whole_gradients_beside_those_of_a_microbatch(ask):
    report = ask(
        "llama2-7b",
        "ici_data_parallelism=8 ici_fsdp_parallelism=1 shard_optimizer_over_data=true "
        "gradient_accumulation_steps=2 per_device_batch_size=1 attention=dot_product --on h100:8",
    )
    # What XLA of JAX 0.12.1 gives for MaxText's own step.
    assert total(report) == pytest.approx(70.4 * 2**30, rel=0.02)


def test_levanter_stores_frozen_weights_in_the_type_that_it_computes_in(ask):
    words = "--framework levanter --param-dtype f32 --compute-dtype bf16 --on h100:8"
    assert row(ask("llama3-8b", words), "weights") == pytest.approx(4 * LLAMA_8B / 8, rel=0.01)
    adapted = ask("llama3-8b", f"{words} --lora 8")
    assert row(adapted, "weights") == pytest.approx(2 * LLAMA_8B / 8, rel=0.05)  # and the adapters
    assert "kept in bf16" in adapted["notes"][0]


def test_maxtext_has_no_zero1_beside_fsdp(ask):
    report = ask("qwen3-0.6b", "--framework maxtext --mesh zero1=2,fsdp=4 --on h100:8")
    assert "refuses ZeRO-1 beside FSDP" in report["warnings"][0]
    assert row(report, "optimizer-state") == pytest.approx(2 * row(report, "weights"), rel=0.001)


def test_a_stage_of_a_pipeline_trains_its_own_layers_and_both_ends(ask, hbmfit):
    report = ask("llama3-8b", "--mesh pipeline=4,fsdp=2 --on h100:8 --batch 16 --attention flash")
    ends = 2 * 128256 * 4096
    assert row(report, "weights") == pytest.approx(4 * (ends + (LLAMA_8B - ends) / 4) / 2, rel=0.01)
    # Eight layers' inputs, for four microbatches of two examples and three idle passes.
    assert 8 * 7 * 2 * 2048 * 4096 * 2 in [each["bytes"] for each in report["buffers"]]
    refused = hbmfit("estimate", "llama3-8b", "--mesh", "pipeline=4,fsdp=2", "--batch", 4)
    assert "in 4 microbatches splits the batch 8 ways" in " ".join(refused.stderr.split())


def test_on_a_tpu_the_range_of_hand_written_code_allows_for_f32_logits(ask):
    words = "--on v6e-8 --batch 24 --seq 8192 --attention flash --param-dtype bf16"
    memory = ask("qwen3-8b", words)["memory"]
    assert memory["high_bytes"] - memory["total_bytes"] > 3 * 8192 * 151936 * 4
