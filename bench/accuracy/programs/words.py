"""Models of text and of other sequences, in training and in use."""

from ..case import Case, Lowered, Variant
from ..grid import ROWS, Grid
from ..libraries import Array, Tree, bf16, f32, i32, jax, jnp, lax, nn, optax
from . import layers
from .linen import trained
from .modules import Block, Stack
from .training import cross_entropy, training_step


def parallel_blocks(grid: Grid, batch: int) -> Lowered:
    """A decoder whose attention and MLP run side by side, with a bias that grows with distance."""

    def block(weights: Tree, x: Array) -> Array:
        weights = layers.cast(weights, bf16)
        places = jnp.arange(x.shape[1])
        bias = 0.5 ** jnp.arange(16.0)[None, :, None, None] * (places - places[:, None])
        seen = jax.nn.dot_product_attention(*layers.project(weights, x), bias, is_causal=True)
        hidden = jax.nn.gelu(layers.normalise(x) @ weights["up"])
        x += jnp.einsum("bthw,hwd->btd", seen, weights["out"]) + hidden @ weights["down"]
        return grid.constrain(x, ROWS)

    def loss(weights: Tree, tokens: Array) -> Array:
        x = weights["embedding"].astype(bf16)[tokens]
        logits = layers.unembed(
            weights, layers.through(jax.checkpoint(block), weights["blocks"], x)
        )
        drift = jnp.square(jax.nn.logsumexp(logits.astype(f32), -1)).mean()
        return cross_entropy(logits, jnp.roll(tokens, -1, 1)) + 1e-4 * drift

    weights = layers.decoder_weights(grid, layers=20, width=2048, groups=2, vocabulary=32768)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adabelief(1e-4))
    return training_step(grid, loss, optimizer, weights, grid.array((batch, 2048), i32, ROWS))


def replaced_tokens(grid: Grid, batch: int) -> Lowered:
    """A small encoder fills in tokens by sampling, and a large one tells which it changed."""

    def loss(tokens: Array, key: Array) -> Array:
        table = nn.Embed(30720, 768, dtype=bf16)
        guesses = table.attend(Stack(4, 12)(table(tokens)))
        drawn = jax.random.categorical(key, lax.stop_gradient(guesses).astype(f32))
        odds = nn.Dense(1)(Stack(12, 12)(table(drawn)))[..., 0]
        changed = optax.sigmoid_binary_cross_entropy(odds, drawn != tokens).mean()
        return cross_entropy(guesses, tokens) + 50 * changed

    return trained(grid, loss, grid.array((batch, 512), i32, ROWS), grid.key())


def latent_array(grid: Grid, batch: int) -> Lowered:
    """A few latent vectors attend to a long row of bytes, over and over."""

    def loss(data: Array, labels: Array) -> Array:
        memory = nn.Embed(256, 512, dtype=bf16)(data)
        x = nn.Embed(256, 512, dtype=bf16)(jnp.tile(jnp.arange(256), (len(data), 1)))
        for _ in range(3):
            x = Block(8)(x, memory=memory)
        return cross_entropy(nn.Dense(10)(x.mean(1)), labels)

    return trained(
        grid, loss, grid.array((batch, 8192), i32, ROWS), grid.array((batch,), i32, ROWS)
    )


def token_shift(grid: Grid, batch: int) -> Lowered:
    """A recurrent language model that keeps a decaying, weighted mean of its values."""

    def remember(state: Tree, step: Tree) -> Tree:
        total, weight = 0.9 * state[0] + step[0] * step[1], 0.9 * state[1] + step[0]
        return (total, weight), total / weight

    def loss(tokens: Array) -> Array:
        x = nn.Embed(8192, 768)(tokens.T)
        for _ in range(3):
            mixed = nn.LayerNorm()(x + jnp.pad(x, ((1, 0), (0, 0), (0, 0)))[:-1])
            gate, key, value = (nn.Dense(768, False)(mixed) for _ in range(3))
            mean = lax.scan(remember, (jnp.zeros_like(x[0]),) * 2, (jnp.exp(key), value))[1]
            x += nn.Dense(768, False)(nn.sigmoid(gate) * mean)
            x += nn.Dense(768, False)(jnp.square(nn.relu(nn.Dense(3072, False)(x))))
        return cross_entropy(nn.Dense(8192)(x[:-1]), tokens.T[1:])

    return trained(grid, loss, grid.array((batch, 1024), i32, ROWS))


def choosing_experts(grid: Grid, batch: int) -> Lowered:
    """Each expert picks its own tokens, beside one that takes them all."""

    def loss(w: Tree, x: Array) -> Array:
        w, rows = layers.cast(w, bf16), jnp.arange(len(x))[:, None, None]
        gates, chosen = lax.top_k(jax.nn.softmax(x @ w["router"]).swapaxes(1, 2), 256)
        taken = grid.constrain(x[rows, chosen], "data", "expert")
        hidden = jax.nn.silu(jnp.einsum("becd,edf->becf", taken, w["up"]))
        given = gates[..., None] * jnp.einsum("becf,efd->becd", hidden, w["down"])
        out = jax.nn.silu(x @ w["shared"]).at[rows, chosen].add(given)
        return jnp.square(out.astype(f32)).mean()

    weights = {
        "router": grid.array((2048, 16)),
        "shared": grid.array((2048, 2048)),
        "up": grid.array((16, 2048, 4096), f32, "expert"),
        "down": grid.array((16, 4096, 2048), f32, "expert"),
    }
    x = grid.array((batch, 2048, 2048), bf16, "data")
    return training_step(grid, loss, optax.adam(1e-4), weights, x)


def dependency_parser(grid: Grid, batch: int) -> Lowered:
    """An encoder scores every pair of words for each label, by a bilinear form."""

    def loss(tokens: Array, arcs: Array) -> Array:
        x = Block(8)(Block(8)(nn.Embed(32768, 512, dtype=bf16)(tokens)))
        heads = nn.DenseGeneral((48, 128))(nn.elu(nn.Dense(128)(x)))
        scores = jnp.einsum("bilw,bjw->bijl", heads, nn.elu(nn.Dense(128)(x)))
        return cross_entropy(scores.reshape(*arcs.shape, -1), arcs)

    return trained(grid, loss, *[grid.array((batch, 192), i32, ROWS)] * 2)


def drafted_tokens(grid: Grid, batch: int) -> Lowered:
    """Checks eight drafted tokens at once against a cache of 8-bit keys and values."""

    def verify(weights: Tree, cache: Tree, drafts: Array) -> Array:
        def layer(x: Array, own: Tree) -> Tree:
            q, *new = layers.project(own[0], x)
            old = (values.astype(bf16) * scales for values, scales in own[1])
            k, v = (jnp.concatenate(pair, 1) for pair in zip(old, new, strict=True))
            return layers.finish_block(own[0], x, jax.nn.dot_product_attention(q, k, v)), None

        x = lax.scan(layer, weights["embedding"][drafts], (weights["blocks"], cache))[0]
        agreed = layers.unembed(weights, x).argmax(-1)[:, :-1] == drafts[:, 1:]
        return agreed.cumprod(1).sum(1)

    def stored(width: int, dtype: Tree) -> Array:
        return grid.array((8, batch, 8192, 8, width), dtype, None, "data", None, "tensor")

    weights = layers.decoder_weights(
        grid, layers=8, width=4096, groups=8, vocabulary=65536, dtype=bf16
    )
    cache = [(stored(128, jnp.int8), stored(1, bf16))] * 2
    return jax.jit(verify).lower(weights, cache, grid.array((batch, 8), i32, "data"))


def scaled_loss(grid: Grid, batch: int) -> Lowered:
    """A reward model in half precision, whose step is skipped if a gradient overflows."""

    def loss(weights: Tree, pairs: Array) -> Array:
        x = weights["embedding"].astype(jnp.float16)[pairs.reshape(-1, 512)]
        rewards = layers.through(layers.block, weights["blocks"], x)[:, -1].astype(f32).mean(1)
        return -1024 * jax.nn.log_sigmoid(rewards[::2] - rewards[1::2]).mean()

    weights = layers.decoder_weights(grid, layers=12, width=1024, groups=8, vocabulary=32768)
    optimizer = optax.apply_if_finite(optax.chain(optax.scale(1 / 1024), optax.nadam(1e-5)), 5)
    return training_step(grid, loss, optimizer, weights, grid.array((batch, 2, 512), i32, ROWS))


CASES = [
    Case(
        "parallel-blocks-fsdp4-tp2",
        parallel_blocks,
        32,
        {"fsdp": 4, "tensor": 2},
        variants=(Variant({"fsdp": 8, "tensor": 1}, 64),),
    ),
    Case("replaced-tokens-fsdp4", replaced_tokens, 128, {"fsdp": 4}),
    Case("latent-array-dp4", latent_array, 128, {"data": 4}, variants=(Variant({"data": 8}, 512),)),
    Case("token-shift-dp2", token_shift, 32, {"data": 2}, variants=(Variant({"data": 4}, 128),)),
    Case("choosing-experts-dp2-ep4", choosing_experts, 32, {"data": 2, "expert": 4}),
    Case("dependency-parser", dependency_parser, 128),
    Case("drafted-tokens-dp2-tp2", drafted_tokens, 128, {"data": 2, "tensor": 2}),
    Case("scaled-loss-fsdp8", scaled_loss, 128, {"fsdp": 8}, shardy=False),
]
