"""The jobs of the benchmark, as a user of each framework would give them."""

from typing import NamedTuple


class Case(NamedTuple):
    devices: int
    config: str  # a file's text; MaxText's own base.yml stands for ours
    words: str
    vocabulary: int = 0  # of Levanter's tokenizer


def maxtext(devices: int, words: str) -> Case:
    return Case(devices, "base_config: base.yml\n", f"{words} attention=dot_product")


def levanter(devices: int, words: str, *, is_small: bool = False) -> Case:
    sizes = (2048, 2048, 7168, 16, 16, 16) if is_small else (4096, 4096, 14336, 32, 32, 8)
    keys = "max_seq_len hidden_dim intermediate_dim num_layers num_heads num_kv_heads"
    model = ", ".join(f"{key}: {size}" for key, size in zip(keys.split(), sizes, strict=True))
    tokenizer = "Llama-2-7b-hf" if is_small else "Meta-Llama-3.1-8B"
    config = (
        f"data: {{tokenizer: meta-llama/{tokenizer}}}\n"
        f"model: {{type: llama, {model}}}\n"
        "trainer: {mp: 'p=f32,c=bfloat16', train_batch_size: 64}\n"
    )
    backend = "vanilla" if is_small else "jax_flash"
    return Case(
        devices, config, f"{words} --model.attn_backend {backend}", 32000 if is_small else 128256
    )


CASES = {
    "maxtext-tensor": maxtext(
        8,
        "model_name=llama3.1-8b per_device_batch_size=4 ici_tensor_parallelism=4 "
        "remat_policy=minimal mu_dtype=bfloat16",
    ),
    "maxtext-context": maxtext(
        8,
        "model_name=llama3.1-8b per_device_batch_size=0.5 max_target_length=16384 "
        "ici_context_parallelism=4 context_parallel_load_balance=false packing=false",
    ),
    "maxtext-zero1": maxtext(
        8,
        "model_name=qwen3-1.7b per_device_batch_size=2 ici_data_parallelism=8 "
        "ici_fsdp_parallelism=1 shard_optimizer_over_data=true gradient_accumulation_steps=4",
    ),
    "maxtext-zero1-large": maxtext(
        8,
        "model_name=llama2-7b per_device_batch_size=1 ici_data_parallelism=8 "
        "ici_fsdp_parallelism=1 shard_optimizer_over_data=true gradient_accumulation_steps=2",
    ),
    "maxtext-pipeline": maxtext(
        16,
        "model_name=llama2-7b per_device_batch_size=4 dcn_data_parallelism=1 "
        "dcn_pipeline_parallelism=2 num_pipeline_microbatches=4",
    ),
    "maxtext-all-experts": maxtext(
        8, "model_name=gpt-oss-20b per_device_batch_size=2 sparse_matmul=false megablox=false"
    ),
    "maxtext-ragged-experts": maxtext(
        8,
        "model_name=qwen3-30b-a3b per_device_batch_size=1 ici_expert_parallelism=8 megablox=false "
        "weight_dtype=bfloat16",
    ),
    "maxtext-cycles-offloaded": maxtext(
        8,
        "model_name=olmo3-7b per_device_batch_size=2 max_target_length=4096 remat_policy=custom "
        "decoder_layer_input=offload",
    ),
    "maxtext-unrolled": maxtext(
        8, "base_num_decoder_layers=8 per_device_batch_size=8 scan_layers=false"
    ),
    "maxtext-two-hosts-plan": maxtext(
        16, "model_name=llama3.1-8b per_device_batch_size=8 max_target_length=4096"
    ),
    "levanter-microbatches": levanter(8, "--trainer.per_device_parallelism 2"),
    "levanter-tensor": levanter(
        8, "--trainer.mesh.axes '{model: 2}' --trainer.train_batch_size 32"
    ),
    "levanter-nested": levanter(8, "--model.gradient_checkpointing nested"),
    "levanter-lora": levanter(8, "--adapter.type lora --adapter.r 16"),
    "levanter-two-hosts": levanter(16, "--trainer.train_batch_size 128", is_small=True),
    "levanter-two-hosts-plan": levanter(16, "--trainer.train_batch_size 512"),
}
