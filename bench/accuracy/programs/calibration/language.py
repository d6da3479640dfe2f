"""Language models in training. Each has fewer layers than its namesake."""

from dataclasses import replace
from functools import partial
from importlib import import_module

from ...case import Lowered, Variant, case
from ...grid import Axes, Grid
from ...libraries import Array, Tree, bf16, f32, i32, jax, jnp, nnx, optax
from ..published import (
    hk,
    hub,
    keras,
    pz,
)
from ..steps import (
    cross_entropy,
    haiku_parts,
    keras_abstract,
    keras_head,
    keras_step,
    optax_step,
    padded,
    penzai_transformer,
)


@case(128, data=4)
def hub_t5_fsdp4(grid: Grid, batch: int) -> Lowered:
    """keras-hub's T5 XL: Keras's step with dropout."""
    with keras_abstract("mixed_bfloat16"):
        backbone = hub.T5Backbone(32128, 1, 32, 2048, 5120, 64)
        model = keras_head(backbone, 32128, "decoder_sequence_output")
    source, target = grid.batch((batch, 1024), i32), grid.batch((batch, 256), i32)
    x = dict.fromkeys(("encoder_token_ids", "encoder_padding_mask"), source)
    x |= dict.fromkeys(("decoder_token_ids", "decoder_padding_mask"), target)
    return keras_step(grid, model, keras.optimizers.AdamW(), x, target, grid.fsdp)


@case(8, data=8)
def hub_gpt_oss_fsdp8(grid: Grid, batch: int) -> Lowered:
    """keras-hub's gpt-oss 20B, with experts and attention sinks: Keras's step with Lion."""
    with keras_abstract("mixed_bfloat16"):
        backbone = hub.GptOssBackbone(201088, 2, 64, 2880, 2880, 8, 32, 4, head_dim=64)
        model = hub.GptOssCausalLM(backbone, preprocessor=None, compile=False)
    tokens = grid.batch((batch, 2048), i32)
    return keras_step(grid, model, keras.optimizers.Lion(), padded(tokens), tokens, grid.fsdp)


@case(64)
def hub_deberta(grid: Grid, batch: int) -> Lowered:
    """keras-hub's DeBERTa v3, whose attention gathers by relative position: Keras's step."""
    with keras_abstract():
        model = keras_head(hub.DebertaV3Backbone(128100, 2, 12, 768, 3072), 9)
    tokens = grid.batch((batch, 512), i32)
    return keras_step(grid, model, keras.optimizers.AdamW(), padded(tokens), tokens)


@case(8)
def hub_rwkv7(grid: Grid, batch: int) -> Lowered:
    """keras-hub's RWKV-7, a recurrence with a matrix for its state: Keras's step."""
    with keras_abstract("mixed_bfloat16"):
        model = hub.RWKV7Backbone(1024, 64, 1, 65536, 4096)
    tokens = grid.batch((batch, 1024), i32)
    return keras_step(grid, model, keras.optimizers.Adam(), padded(tokens), tokens)


@case(4)
def hub_llama_lora(grid: Grid, batch: int) -> Lowered:
    """keras-hub's Llama 2 7B in bfloat16: Keras's step on LoRA's weights alone."""
    with keras_abstract("bfloat16"):
        backbone = hub.LlamaBackbone(32000, 3, 32, 4096, 11008, 32)
        backbone.enable_lora(16)
        model = hub.LlamaCausalLM(backbone, preprocessor=None, compile=False)
    tokens = grid.batch((batch, 2048), i32)
    return keras_step(grid, model, keras.optimizers.AdamW(), padded(tokens), tokens)


@case(8, data=4)
def penzai_stack_muon_fsdp4(grid: Grid, batch: int) -> Lowered:
    """Penzai's Llama-like transformer as one scanned stack of layers: a step of Muon."""
    params, rebuild = penzai_transformer(8, 2, 2048, 8192, 8, 32000, stacked=True)

    def loss(params: Tree, tokens: Array) -> Array:
        logits = rebuild(params)(pz.nx.wrap(tokens, "batch", "seq"))
        return cross_entropy(logits.unwrap("batch", "seq", "vocabulary"), tokens)

    tokens, muon = grid.batch((batch, 2048), i32), optax.contrib.muon(1e-3)
    return optax_step(grid, loss, params, tokens, rule=grid.fsdp, optimizer=muon)


@case(128)
def haiku_lstm_multisteps(grid: Grid, batch: int) -> Lowered:
    """Haiku's stacked LSTMs as a language model: a step of optax's MultiSteps."""

    def forward(tokens: Array) -> Array:
        core = hk.DeepRNN([hk.LSTM(2048), jax.nn.relu, hk.LSTM(2048)])
        x = hk.Embed(10000, 1024)(tokens.T)
        hidden, _ = hk.dynamic_unroll(core, x, core.initial_state(batch))
        return cross_entropy(hk.BatchApply(hk.Linear(10000))(hidden), tokens.T)

    tokens = grid.batch((batch, 512), i32)
    params, loss = haiku_parts(forward, tokens)
    optimizer = optax.MultiSteps(optax.chain(optax.clip_by_global_norm(1), optax.adam(1e-3)), 4)
    return optax_step(grid, loss, params, tokens, optimizer=optimizer)


@case(8, data=2, model=4)
def hub_gemma_dp2_tp4(grid: Grid, batch: int) -> Lowered:
    """keras-hub's Gemma 2 9B: Keras's step, with the library's own layout."""
    options = {
        "use_post_ffw_norm": True,
        "use_post_attention_norm": True,
        "attention_logit_soft_cap": 50.0,
        "final_logit_soft_cap": 30.0,
    }
    with keras_abstract("mixed_bfloat16"):
        backbone = hub.GemmaBackbone(256000, 3, 16, 8, 3584, 28672, 256, **options)
        model = hub.GemmaCausalLM(backbone, preprocessor=None, compile=False)
    mesh = keras.distribution.DeviceMesh((1, 1), ("data", "model"), ["cpu:0"])
    layouts = backbone.get_layout_map(mesh, "model", "data")
    by_shape = {v.shape: layouts[v.path].axes for v in model.variables if layouts[v.path]}

    def rule(variable: Array) -> tuple[Axes, ...]:  # a weight's moments lie as it does
        return tuple(by_shape.get(variable.shape, ()))

    tokens = grid.batch((batch, 2048), i32)
    return keras_step(grid, model, keras.optimizers.AdamW(), padded(tokens), tokens, rule)


@case(512, Variant({"data": 8}, 512), data=4)
def hub_bert_dp4(grid: Grid, batch: int) -> Lowered:
    """keras-hub's BERT large classifier: Keras's step with dropout."""
    with keras_abstract():
        backbone = hub.BertBackbone(30522, 4, 16, 1024, 4096)
        model = hub.BertTextClassifier(backbone, 3, preprocessor=None, compile=False)
    x = dict.fromkeys(("token_ids", "segment_ids", "padding_mask"), grid.batch((batch, 512), i32))
    return keras_step(grid, model, keras.optimizers.Adam(), x, grid.batch((batch,), i32))


@case(16, data=8)
def hub_mixtral_fsdp8(grid: Grid, batch: int) -> Lowered:
    """keras-hub's Mixtral 8x7B: Keras's step."""
    with keras_abstract("mixed_bfloat16"):
        backbone = hub.MixtralBackbone(32000, 2, 32, 4096, 14336, 8, 8)
        model = hub.MixtralCausalLM(backbone, preprocessor=None, compile=False)
    tokens = grid.batch((batch, 2048), i32)
    return keras_step(grid, model, keras.optimizers.AdamW(), padded(tokens), tokens, grid.fsdp)


@case(16, data=2, model=4)
def nnx_explicit_dp2_tp4(grid: Grid, batch: int) -> Lowered:
    """Flax NNX's layers and jax.nn.dot_product_attention on an explicit mesh: a training step."""
    grid, seq, width = replace(grid, explicit=True), 4096, 4096
    rows = grid.sharding("data")

    def block() -> Tree:
        rngs = nnx.Rngs(0)
        linear = partial(nnx.Linear, use_bias=False, dtype=bf16, rngs=rngs)
        return nnx.Dict(
            norm=nnx.RMSNorm(width, dtype=bf16, rngs=rngs),
            qkv=linear(width, 3 * width),
            out=linear(width, width),
            up=linear(width, 4 * width),
            down=linear(4 * width, width),
        )

    def apply(block: Tree, x: Array) -> Array:
        h = block.norm(x)
        qkv = block.qkv(h).reshape(batch, seq, width // 128, 3, 128)
        mixed = jax.nn.dot_product_attention(*jnp.unstack(qkv, axis=3), is_causal=True)
        x += block.out(mixed.reshape(x.shape), out_sharding=rows)
        return x + block.down(nnx.gelu(block.up(h)), out_sharding=rows)

    def rule(leaf: Array) -> tuple[Axes, ...]:
        if leaf.ndim < 2:
            return ()
        return (None, "model") if leaf.shape[1] > leaf.shape[0] else ("model", None)

    graph, params = nnx.split(nnx.eval_shape(lambda: [block() for _ in range(3)]))

    def loss(params: Tree, x: Array) -> Array:
        for block in nnx.merge(graph, params):
            x = nnx.remat(apply)(block, x)
        return jnp.mean(x.astype(f32) ** 2)

    return optax_step(grid, loss, params, grid.batch((batch, seq, width), bf16), rule=rule)


@case(8)
def pallas_flash_attention(grid: Grid, batch: int) -> Lowered:
    """JAX's own Pallas (Mosaic GPU) attention kernel between projections: a training step."""
    kernels = import_module("jax.experimental.pallas.ops.gpu.attention_mgpu")
    config = kernels.TuningConfig(
        64, 64, 2, block_q_dkv=64, block_kv_dkv=64, block_q_dq=64, block_kv_dq=64
    )

    def loss(params: Tree, x: Array) -> Array:
        q, k, v = (jnp.einsum("bsd,dhk->bshk", x, params[name]) for name in "qkv")
        y = jnp.einsum("bshk,dhk->bsd", kernels.attention(q, k, v, config), params["o"])
        return jnp.mean((x + y).astype(f32) ** 2)

    params = dict.fromkeys("qkvo", grid.array((4096, 32, 128), "float16"))
    x = grid.batch((batch, 8192, 4096), "float16")
    return optax_step(grid, loss, params, x, optimizer=optax.sgd(1e-3, 0.9))
