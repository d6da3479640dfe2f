"""Training of language models."""

from ..case import Case, Lowered, Variant
from ..grid import ROWS, Grid
from ..libraries import Array, Tree, bf16, checkpoint_name, f32, i32, jax, jnp, lax, nn, nnx, optax
from . import layers
from .modules import Block, Compact, Stack, WindowDecoder
from .training import cross_entropy, initial, training_step


def gpt2(grid: Grid, batch: int) -> Lowered:
    """GPT-2 in Linen with dropout and a tied head, unrolled, under clipped AdamW."""

    def network(tokens: Array) -> Array:
        embed = nn.Embed(50257, 1024, dtype=bf16)
        x = embed(tokens) + nn.Embed(1024, 1024, dtype=bf16)(jnp.arange(tokens.shape[1]))
        for _ in range(3):
            x = Block(16, dropout=0.1)(x, nn.make_causal_mask(tokens))
        return embed.attend(nn.LayerNorm(dtype=bf16)(x))

    def loss(params: Tree, data: Tree) -> Array:
        logits = model.apply(params, data["tokens"], rngs={"dropout": data["key"]})
        return cross_entropy(logits[:, :-1], data["tokens"][:, 1:])

    model, tokens = Compact(network), grid.array((batch, 1024), i32, ROWS)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(3e-4))
    params = grid.by_size(initial(model, tokens))
    return training_step(grid, loss, optimizer, params, {"tokens": tokens, "key": grid.key()})


def bert(grid: Grid, batch: int) -> Lowered:
    """BERT in Linen, scanned with no remat, predicting gathered positions, under LAMB."""

    def network(tokens: Array, masked: Array) -> Array:
        x = grid.constrain(nn.Embed(30522, 1024, dtype=bf16)(tokens), ROWS)
        x = Stack(24, 16, remat=False)(x, nn.make_attention_mask(tokens > 0, tokens > 0))
        return nn.Dense(30522, dtype=bf16)(jnp.take_along_axis(x, masked[..., None], 1))

    def loss(params: Tree, data: Tree) -> Array:
        return cross_entropy(model.apply(params, data["tokens"], data["masked"]), data["labels"])

    model = Compact(network)
    tokens, masked = grid.array((batch, 512), i32, ROWS), grid.array((batch, 80), i32, ROWS)
    params = grid.by_size(initial(model, tokens, masked))
    data = {"tokens": tokens, "masked": masked, "labels": masked}
    return training_step(grid, loss, optax.lamb(1e-3), params, data)


def translation(grid: Grid, batch: int) -> Lowered:
    """An encoder-decoder in Linen, scanned with remat, with label smoothing, under Adafactor."""

    def network(source: Array, target: Array) -> Array:
        embed = nn.Embed(32128, 2048, dtype=bf16)
        memory = Stack(12, 32)(grid.constrain(embed(source), ROWS))
        x = grid.constrain(embed(target), ROWS)
        return embed.attend(Stack(12, 32)(x, nn.make_causal_mask(target), memory))

    def loss(params: Tree, data: Tree) -> Array:
        logits = model.apply(params, data["source"], data["target"]).astype(f32)
        wanted = optax.smooth_labels(jax.nn.one_hot(jnp.roll(data["target"], -1, 1), 32128), 0.1)
        return optax.softmax_cross_entropy(logits, wanted).mean()

    model = Compact(network)
    source, target = grid.array((batch, 1024), i32, ROWS), grid.array((batch, 256), i32, ROWS)
    params = grid.by_name(initial(model, source, target), layers.MEGATRON)
    data = {"source": source, "target": target}
    return training_step(grid, loss, optax.adafactor(1e-2), params, data)


def lora(grid: Grid, batch: int) -> Lowered:
    """Low-rank adapters trained on a frozen bf16 decoder."""

    def layer(pair: Tree, x: Array) -> Array:
        base, adapter = pair[0], layers.cast(pair[1], bf16)
        q, k, v = layers.project(base, x)
        q += (x @ adapter["a"] @ adapter["b"]).reshape(q.shape)
        return layers.finish_block(base, x, layers.causal(q, k, v))

    def loss(adapters: Tree, tokens: Array, base: Tree) -> Array:
        x = base["embedding"][tokens]
        x = layers.through(jax.checkpoint(layer), (base["blocks"], adapters), x)
        return cross_entropy(layers.unembed(base, x), jnp.roll(tokens, -1, 1))

    base = layers.decoder_weights(
        grid, layers=32, width=4096, groups=8, vocabulary=32000, dtype=bf16
    )
    adapters = {"a": grid.array((32, 4096, 16)), "b": grid.array((32, 16, 4096))}
    tokens = grid.array((batch, 2048), i32, ROWS)
    return training_step(grid, loss, optax.adam(1e-4), adapters, tokens, frozen=base)


def preferences(grid: Grid, batch: int) -> Lowered:
    """Direct preference optimisation against a frozen reference, under RMSProp."""

    def likelihood(weights: Tree, pairs: Array) -> Array:
        tokens = pairs.reshape(-1, pairs.shape[-1])
        x = grid.constrain(weights["embedding"][tokens].astype(bf16), ROWS)
        layer = jax.checkpoint(lambda w, x: grid.constrain(layers.block(w, x), ROWS))
        logits = layers.unembed(weights, layers.through(layer, weights["blocks"], x))
        scores = jax.nn.log_softmax(logits[:, :-1].astype(f32))
        return jnp.take_along_axis(scores, tokens[:, 1:, None], -1).sum((1, 2)).reshape(-1, 2)

    def loss(policy: Tree, pairs: Array, reference: Tree) -> Array:
        gain = likelihood(policy, pairs) - likelihood(reference, pairs)
        return -jax.nn.log_sigmoid(0.1 * (gain[:, 0] - gain[:, 1])).mean()

    policy, reference = (
        layers.decoder_weights(grid, layers=24, width=2560, groups=4, vocabulary=65536, dtype=dtype)
        for dtype in (f32, bf16)
    )
    pairs = grid.array((batch, 2, 1024), i32, ROWS)
    return training_step(grid, loss, optax.rmsprop(1e-6), policy, pairs, frozen=reference)


def sliding_window(grid: Grid, batch: int) -> Lowered:
    """A decoder in NNX with windowed attention and soft-capped logits, under Lion, not donated."""

    def loss(params: Tree, tokens: Array) -> Array:
        model = nnx.merge(graph, params)
        x = model.embed(tokens)
        for block in model.blocks:
            x = block(grid.constrain(x, ROWS))
        logits = grid.constrain(model.embed.attend(x), ROWS)
        return cross_entropy(30 * jnp.tanh(logits / 30), jnp.roll(tokens, -1, 1))

    graph, state = nnx.split(nnx.eval_shape(lambda: WindowDecoder(3, 2304, 131072, nnx.Rngs(0))))
    params, tokens = grid.by_size(nnx.to_pure_dict(state)), grid.array((batch, 2048), i32, ROWS)
    return training_step(grid, loss, optax.lion(1e-4), params, tokens, donate=False)


def offloaded(grid: Grid, batch: int) -> Lowered:
    """A scanned decoder that keeps its queries, keys and values on the host until needed."""

    def attend(*qkv: Array) -> Array:
        return layers.causal(*(checkpoint_name(x, "qkv") for x in qkv))

    def loss(weights: Tree, tokens: Array) -> Array:
        policy = jax.checkpoint_policies.save_and_offload_only_these_names(
            names_which_can_be_saved=[],
            names_which_can_be_offloaded=["qkv"],
            offload_src="device",
            offload_dst="pinned_host",
        )
        layer = jax.checkpoint(
            lambda w, x: grid.constrain(layers.block(w, x, attend), ROWS),
            policy=policy,
            prevent_cse=False,
        )
        x = grid.constrain(weights["embedding"][tokens].astype(bf16), ROWS)
        logits = layers.unembed(weights, layers.through(layer, weights["blocks"], x))
        return cross_entropy(logits, jnp.roll(tokens, -1, 1))

    weights = layers.decoder_weights(grid, layers=24, width=2048, groups=16, vocabulary=32000)
    tokens = grid.array((batch, 2048), i32, ROWS)
    return training_step(grid, loss, optax.adamw(1e-4, mu_dtype=bf16), weights, tokens)


def online_softmax(q: Array, k: Array, v: Array) -> Array:
    """Attention over one block of keys at a time, with a running maximum."""

    def absorb(state: Tree, block: Tree) -> Tree:
        top, mass, out = state
        scores = jnp.einsum("bthw,bshw->bths", q, block[0], preferred_element_type=f32)
        new_top = jnp.maximum(top, scores.max(-1, keepdims=True))
        weights, fade = jnp.exp(scores - new_top), jnp.exp(top - new_top)
        out = out * fade + jnp.einsum("bths,bshw->bthw", weights.astype(bf16), block[1])
        return (new_top, mass * fade + weights.sum(-1, keepdims=True), out), None

    blocks = [jnp.moveaxis(x.reshape(len(x), -1, 512, *x.shape[2:]), 1, 0) for x in (k, v)]
    column = jnp.zeros((*q.shape[:-1], 1))
    start = (column - 1e30, column, jnp.zeros(q.shape))
    (_, mass, out), _ = lax.scan(jax.checkpoint(absorb), start, blocks)
    return (out / mass).astype(bf16)


def long_context(grid: Grid, batch: int) -> Lowered:
    """An encoder with online-softmax attention, whose Adam state alone is sharded (ZeRO-1)."""

    def loss(weights: Tree, tokens: Array) -> Array:
        layer = jax.checkpoint(lambda w, x: layers.block(w, x, online_softmax))
        x = layers.through(layer, weights["blocks"], weights["embedding"][tokens].astype(bf16))
        return cross_entropy(layers.unembed(weights, x), tokens)

    weights = layers.decoder_weights(grid, layers=16, width=1536, groups=12, vocabulary=8192)
    optimizer, tokens = optax.adam(1e-4), grid.array((batch, 8192), i32, ROWS)
    state = grid.by_size(jax.eval_shape(optimizer.init, weights), "data")
    return training_step(grid, loss, optimizer, weights, tokens, opt_state=state)


def large_decoder(grid: Grid, batch: int) -> Lowered:
    """A scanned decoder of 70 billion parameters with remat, under AdamW. It is only timed."""

    def loss(weights: Tree, tokens: Array) -> Array:
        layer = jax.checkpoint(lambda w, x: grid.constrain(layers.block(w, x), ROWS))
        x = grid.constrain(weights["embedding"][tokens].astype(bf16), ROWS)
        logits = layers.unembed(weights, layers.through(layer, weights["blocks"], x))
        return cross_entropy(logits, jnp.roll(tokens, -1, 1))

    weights = layers.decoder_weights(grid, layers=100, width=8192, groups=8, vocabulary=131072)
    tokens = grid.array((batch, 4096), i32, ROWS)
    return training_step(grid, loss, optax.adamw(1e-4), weights, tokens)


CASES = [
    Case(
        "gpt2-dropout-dp8",
        gpt2,
        64,
        {"data": 8},
        triton=False,
        variants=(Variant({"data": 8}, 128),),
        tpu="v5e",
    ),
    Case(
        "bert-lamb-fsdp8",
        bert,
        64,
        {"fsdp": 8},
        triton=False,
        variants=(Variant({"fsdp": 16}, 64),),
    ),
    Case("translation-fsdp4-tp2", translation, 64, {"fsdp": 4, "tensor": 2}),
    Case(
        "lora-dp2-tp4",
        lora,
        8,
        {"data": 2, "tensor": 4},
        variants=(Variant({"data": 4, "tensor": 2}, 16),),
        tpu="v5e",
    ),
    Case(
        "preferences-fsdp8",
        preferences,
        16,
        {"fsdp": 8},
        triton=False,
        variants=(Variant({"fsdp": 16}, 64),),
        tpu="v5e",
    ),
    Case("sliding-window-nnx-fsdp4", sliding_window, 8, {"fsdp": 4}, triton=False, tpu="v5e"),
    Case("offloaded-fsdp4", offloaded, 16, {"fsdp": 4}),
    Case("long-context-zero1-dp8", long_context, 16, {"data": 8}, tpu="v6e"),
]
