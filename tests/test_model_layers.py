"""Decoders whose layers differ: what each kind keeps, in every task, and from MaxText's keys."""

import json
import random

import pytest
from test_model_files import written

BASE = {
    "num_hidden_layers": 4,
    "hidden_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "intermediate_size": 512,
    "vocab_size": 1024,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
LATENT = {"kv_lora_rank": 64, "q_lora_rank": 64, "index_n_heads": 4, "index_head_dim": 32}
SEQ = 1024
KEYS = 2 * 2 * 64 * 2  # bytes a token: keys and values, heads, width, bf16
DELTA = {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
DELTA_STATE = 4 * 128 * 128 * 4 + (4 + 2 * 2) * 128 * 4 * 2
MAMBA2 = {"mamba_n_heads": 8, "mamba_d_head": 64, "mamba_d_state": 16, "mamba_n_groups": 2}
MAMBA2_STATE = 8 * 64 * 16 * 4 + (512 + 2 * 2 * 16) * 4 * 2

# Each type's own keys, and the bytes that one request keeps.
MODELS = {
    "llama4_text": ({**EXPERTS, "attention_chunk_size": 128}, (SEQ + 3 * 128) * KEYS),
    "gemma4_text": (
        {
            "layer_types": ["sliding_attention", "full_attention"] * 2,
            "sliding_window": 128,
            "global_head_dim": 128,
            "num_kv_shared_layers": 2,
            "vocab_size_per_layer_input": 1024,
        },
        (128 + 2 * SEQ) * KEYS,
    ),
    "gemma3n_text": ({"num_kv_shared_layers": 1, "sliding_window": 128}, 3 * 128 * KEYS),
    "qwen3_next": ({**EXPERTS, **DELTA}, SEQ * KEYS + 3 * DELTA_STATE),
    "qwen4_text": (
        {**DELTA, "indexer_head_dim": 32},
        SEQ * KEYS + 3 * DELTA_STATE + (SEQ // 4 * 32 + 4 * 64) * 2,
    ),
    "glm_moe_dsa": (
        {**EXPERTS, **LATENT, "indexer_types": ["full", "shared", "shared", "full"]},
        SEQ * (4 * (64 + 64) + 2 * 32) * 2,
    ),
    "deepseek_v4": (
        {**EXPERTS, "compress_ratios": [0, 0, 128, 128], "o_groups": 2, "o_lora_rank": 32},
        (4 * 2 * 128 + 2 * (SEQ // 128 + 2 * 128)) * 64 * 2,
    ),
    "jamba": (
        {**EXPERTS, "attn_layer_period": 4, "attn_layer_offset": 1},
        SEQ * KEYS + 3 * 512 * (16 * 4 + 4 * 2),
    ),
    "falcon_h1": ({**MAMBA2, "mamba_d_ssm": 512}, 4 * (SEQ * KEYS + MAMBA2_STATE)),
    "nemotron_h": (
        {**EXPERTS, **MAMBA2, "hybrid_override_pattern": "M*E-", "moe_latent_size": 64},
        SEQ * KEYS + MAMBA2_STATE,
    ),
    "lfm2": ({"full_attn_idxs": [2]}, SEQ * KEYS + 3 * 256 * 3 * 2),
}


def config_of(name):
    return {"model_type": name, **BASE, **MODELS[name][0]}


@pytest.fixture
def estimate(hbmfit, tmp_path):
    def run(content, options):
        path = written(tmp_path / "job", content)
        result = hbmfit("estimate", path, "--seq", SEQ, *options.split(), "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run


def rows(report):
    return {row["role"]: row["bytes"] for row in report["memory"]["rows"]}


@pytest.mark.parametrize("name", MODELS)
def test_each_request_keeps_what_its_layers_need(estimate, name):
    report = estimate(config_of(name), "--task serve --batch 3 --on h100:1 --memory 1G")
    assert rows(report)["kv-cache"] == 3 * MODELS[name][1]


def test_the_range_has_room_for_the_keys_that_vllm_frees_late(hbmfit):
    """Gemma 3 27B has 52 windowed layers. vLLM keeps two steps' tokens beyond each window."""
    job = "gemma3-27b --framework vllm --on h100 --seq 131072 --batch 1 --json"
    memory = json.loads(hbmfit("estimate", *job.split()).stdout)["memory"]
    late = 52 * 2 * 8192 * 16 * 128 * 2 * 2
    assert late <= memory["high_bytes"] - memory["total_bytes"] < 1.3 * late


@pytest.mark.parametrize(
    "options",
    [
        "--on h100:4 --mesh fsdp=2,tensor=2 --batch 4 --attention block=256",
        "--on v5p-8 --framework maxtext --batch 4",
        "--on h100:2 --task infer --mesh pipeline=2 --batch 1 --param-dtype s4",
    ],
)
@pytest.mark.parametrize("name", MODELS)
def test_each_kind_of_layer_is_trained_and_split(estimate, name, options):
    report = estimate(config_of(name), options)
    assert (report["verdict"], report["warnings"]) == ("fits", [])
    assert sum(rows(report).values()) == report["memory"]["total_bytes"]


def test_several_streams_are_all_kept_for_the_backward_pass(estimate):
    def activations(streams):
        keys = {**BASE, "model_type": "llama", "num_hidden_layers": 64, "hc_mult": streams}
        return rows(estimate(keys, "--on h100:1 --batch 1 --remat full"))["activations"]

    assert activations(4) - activations(1) >= 3 * 64 * SEQ * 256 * 2


def test_vllms_compressed_cache_gets_no_figure_on_a_tpu(hbmfit):
    """test_real_parsers.py compares a GPU's with vLLM's own."""
    result = hbmfit("estimate", "deepseek4-284b", "--framework", "vllm", "--on", "v6e-8")
    assert result.returncode == 2
    assert "--framework jax --task serve" in " ".join(result.stderr.split())


def test_the_note_on_the_cache_is_not_taken_for_a_secret(estimate):
    report = estimate(config_of("gemma3n_text"), "--framework vllm --on h100:1")
    assert f"about {report['model']['cache_tokens']:,} tokens" in report["notes"][0]


MAXTEXT = (
    "base_num_decoder_layers: 4\nbase_emb_dim: 256\nbase_num_query_heads: 4\n"
    "base_num_kv_heads: 2\nhead_dim: 64\nbase_mlp_dim: 512\nvocab_size: 1024\n"
    "num_experts: 4\nnum_experts_per_tok: 2\nbase_moe_mlp_dim: 128\nshared_experts: 1\n"
)


@pytest.mark.parametrize(
    ("name", "more", "own"),
    [
        (
            "llama4_text",
            {"interleave_moe_layer_step": 2, "intermediate_size_mlp": 512},
            "decoder_block: llama4\ninterleave_moe_layer_step: 2\n",
        ),
        (
            "qwen3_next",
            {"shared_expert_intermediate_size": 128},
            "decoder_block: qwen3_next\ninhomogeneous_layer_cycle_interval: 4\n"
            "gdn_num_key_heads: 2\ngdn_num_value_heads: 4\n",
        ),
        (
            "glm_moe_dsa",
            {"first_k_dense_replace": 1, "qk_nope_head_dim": 128, "v_head_dim": 128},
            "decoder_block: glm5\nattention_type: mla\nkv_lora_rank: 64\nq_lora_rank: 64\n"
            "use_indexer: true\nindexer_n_heads: 4\nindexer_head_dim: 32\n"
            "use_index_share: true\nindex_share_pattern: FSSF\nfirst_num_dense_layers: 1\n",
        ),
    ],
)
def test_maxtexts_keys_give_the_same_model(estimate, name, more, own):
    options = "--on v5p-8 --framework maxtext --batch 4"
    report = estimate(MAXTEXT + own, options)
    assert report["verdict"] == "fits"
    assert report["memory"] == estimate({**config_of(name), **more}, options)["memory"]


def test_any_values_of_a_types_keys_get_an_answer_or_a_refusal(hbmfit, tmp_path):
    rng = random.Random(0)
    for name in list(MODELS) * 3:
        keys = config_of(name)
        for key in rng.sample(sorted(keys.keys() - {"model_type"}), 2):
            keys[key] = rng.choice([0, 1, 3, -1, -7, 0.5, None, True, "", "x", [], [2, 1]])
        path = written(tmp_path / "job", keys)
        task = rng.choice(["train", "serve"])
        result = hbmfit("estimate", path, "--task", task, "--seq", 7, "--on", "h100:1")
        assert result.returncode == 0 or str(path) in result.stderr, (keys, result.stderr)
        assert result.returncode in (0, 2), keys
