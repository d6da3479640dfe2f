"""Language models, in training and in inference. Each has fewer layers than its namesake."""

from importlib import import_module

from ...case import Lowered, case
from ...grid import Axes, Grid
from ...libraries import Array, Tree, bf16, i32, nnx, optax
from ..published import (
    hub,
    keras,
)
from ..steps import (
    cross_entropy,
    keras_abstract,
    keras_call,
    keras_head,
    keras_step,
    optax_step,
    padded,
)


@case(8, data=4)
def hub_qwen3_moe_fsdp4(grid: Grid, batch: int) -> Lowered:
    """keras-hub's Qwen 3 30B-A3B with a quarter of its experts: Keras's step."""
    with keras_abstract("mixed_bfloat16"):
        backbone = hub.Qwen3MoeBackbone(151936, 2, 32, 4, 2048, 6144, 768, 32, 128, top_k=8)
        model = hub.Qwen3MoeCausalLM(backbone, preprocessor=None, compile=False)
    tokens = grid.batch((batch, 2048), i32)
    return keras_step(grid, model, keras.optimizers.AdamW(), padded(tokens), tokens, grid.fsdp)


@case(8, data=2, model=2)
def hub_bloom_dp2_tp2(grid: Grid, batch: int) -> Lowered:
    """keras-hub's BLOOM 1.7B, with ALiBi: Keras's step with clipped gradients."""
    with keras_abstract("mixed_bfloat16"):
        backbone = hub.BloomBackbone(250880, 2, 16, 2048, 8192)
        model = hub.BloomCausalLM(backbone, preprocessor=None, compile=False)

    def rule(variable: Array) -> tuple[Axes, ...]:
        return tuple("model" if size in (16, 8192, 250880) else None for size in variable.shape)

    tokens, adam = grid.batch((batch, 2048), i32), keras.optimizers.Adam(global_clipnorm=1.0)
    return keras_step(grid, model, adam, padded(tokens), tokens, rule)


@case(128, data=4)
def hub_esm_dp4(grid: Grid, batch: int) -> Lowered:
    """keras-hub's ESM-2 650M, for proteins: Keras's step with LAMB."""
    with keras_abstract("mixed_bfloat16"):
        model = keras_head(hub.ESMBackbone(33, 3, 20, 1280, 5120, use_pre_layer_norm=True), 33)
    tokens = grid.batch((batch, 1024), i32)
    return keras_step(grid, model, keras.optimizers.Lamb(), {"token_ids": tokens}, tokens)


@case(128)
def hub_fnet(grid: Grid, batch: int) -> Lowered:
    """keras-hub's FNet, which mixes tokens by Fourier transforms: Keras's step."""
    with keras_abstract():
        model = keras_head(hub.FNetBackbone(32000, 3, 1024, 4096), 3, "pooled_output")
    x = dict.fromkeys(("token_ids", "segment_ids"), grid.batch((batch, 512), i32))
    return keras_step(grid, model, keras.optimizers.Adam(), x, grid.batch((batch,), i32))


@case(64)
def hub_bart_generate(grid: Grid, batch: int) -> Lowered:
    """keras-hub's BART large: its whole `generate_step`, with both caches and top-k sampling."""
    with keras_abstract():
        backbone = hub.BartBackbone(50265, 2, 16, 1024, 4096)
        model = hub.BartSeq2SeqLM(backbone, preprocessor=None, compile=False)
        model.sampler = import_module("keras_hub.samplers").TopKSampler(seed=0)
    x = {
        f"{side}_{name}": grid.batch((batch, length), dtype)
        for side, length in (("encoder", 1024), ("decoder", 256))
        for name, dtype in (("token_ids", i32), ("padding_mask", bool))
    }
    return keras_call(grid, model, model.generate_step, x)


@case(32, data=2)
def hub_phi3_generate_dp2(grid: Grid, batch: int) -> Lowered:
    """keras-hub's Phi-3 mini: its whole `generate_step`, with four beams."""
    with keras_abstract("bfloat16"):
        backbone = hub.Phi3Backbone(32064, 3, 3072, 8192, 32, 32)
        model = hub.Phi3CausalLM(backbone, preprocessor=None, compile=False)
    model.sampler = import_module("keras_hub.samplers").BeamSampler(4)
    x = {"token_ids": grid.batch((batch, 1024), i32)}
    x["padding_mask"] = grid.batch((batch, 1024), bool)
    return keras_call(grid, model, model.generate_step, x)


@case(16, data=2)
def nnx_attention_ademamix_dp2(grid: Grid, batch: int) -> Lowered:
    """Flax NNX's attention with dropout and normalised queries and keys: a step of AdEMAMix."""

    def build() -> Tree:
        rngs = nnx.Rngs(0)
        options = {"dropout_rate": 0.1, "normalize_qk": True, "decode": False, "dtype": bf16}
        layers = [nnx.MultiHeadAttention(16, 2048, rngs=rngs, **options) for _ in range(3)]
        return nnx.Embed(50304, 2048, dtype=bf16, rngs=rngs), layers

    graph, params, rest = nnx.split(nnx.eval_shape(build), nnx.Param, ...)

    def loss(params: Tree, rest: Tree, tokens: Array) -> Array:
        embed, layers = nnx.merge(graph, params, rest, copy=True)
        x, mask = embed(tokens), nnx.make_causal_mask(tokens)
        for layer in layers:
            x += layer(x, mask=mask, deterministic=False)
        return cross_entropy(embed.attend(x), tokens)

    data = grid.place(rest), grid.batch((batch, 2048), i32)
    return optax_step(grid, loss, params, *data, optimizer=optax.contrib.ademamix(1e-3))
