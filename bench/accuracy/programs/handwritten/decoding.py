"""Inference with a key-value cache, and narrow number formats."""

from ...case import Lowered, Variant, case
from ...grid import ROWS, Grid
from ...libraries import Array, Tree, bf16, f32, i8, i32, jax, jnp, lax, optax
from . import layers
from .training import training_step

GROUPS = 8  # key-value heads


def served_weights(grid: Grid, depth: int, width: int, vocabulary: int) -> Tree:
    return layers.decoder_weights(
        grid, layers=depth, width=width, groups=GROUPS, vocabulary=vocabulary, dtype=bf16
    )


def next_logits(weights: Tree, cache: Tree, tokens: Array, at: Array) -> Tree:
    """The cache is a pair of [layer, batch, position, head, width], carried whole."""

    def layer(index: Array, state: Tree) -> Tree:
        x, cache = state
        w = jax.tree.map(lambda stacked: stacked[index], weights["blocks"])
        q, *new = layers.project(w, x)
        cache = [
            lax.dynamic_update_slice(old, row[None], (index, 0, at, 0, 0))
            for old, row in zip(cache, new, strict=True)
        ]
        mask = jnp.arange(cache[0].shape[2]) <= at
        seen = jax.nn.dot_product_attention(q, cache[0][index], cache[1][index], mask=mask)
        return layers.finish_block(w, x, seen), cache

    x, cache = lax.fori_loop(0, len(cache[0]), layer, (weights["embedding"][tokens, None], cache))
    return layers.unembed(weights, x[:, 0]).astype(f32), cache


@case(128, Variant({"data": 1, "tensor": 8}, 256), data=2, tensor=4)
def nucleus_sampling_dp2_tp4(grid: Grid, batch: int) -> Lowered:
    """Samples until every sequence ends, with a cache that is made inside the program."""

    def generate(weights: Tree, text: Array, key: Array) -> Array:
        def step(state: Tree) -> Tree:
            at, text, cache = state
            logits, cache = next_logits(weights, cache, text[:, at], at)
            ranked = jnp.sort(logits, descending=True)
            kept = jnp.cumsum(jax.nn.softmax(ranked), 1) < 0.9
            floor = ranked.min(1, keepdims=True, where=kept, initial=jnp.inf)
            logits = jnp.where(logits < floor, -jnp.inf, logits)
            token = jax.random.categorical(jax.random.fold_in(key, at), logits)
            return at + 1, text.at[:, at + 1].set(token), cache

        def unfinished(state: Tree) -> Array:
            return (state[0] < text.shape[1] - 1) & ~(state[1] == 1).any(1).all()

        empty = jnp.zeros((32, *text.shape, GROUPS, layers.HEAD_WIDTH), bf16)
        cache = [grid.constrain(empty, None, ROWS, None, "tensor")] * 2
        return lax.while_loop(unfinished, step, (0, text, cache))[1]

    weights, text = served_weights(grid, 32, 4096, 64000), grid.array((batch, 2048), i32, ROWS)
    return jax.jit(generate).lower(weights, text, grid.key())


def quantised(x: Array, dtype: type, largest: float, axis: int | None = -1) -> tuple[Array, Array]:
    scale = abs(x).max(axis, keepdims=axis is not None) / largest
    return (x / scale).astype(dtype), scale


@case(16, triton=False, tensor=4)
def int8_prefill_tp4(grid: Grid, batch: int) -> Lowered:
    """Prefill whose MLPs multiply in int8, and which returns an int8 cache with its scales."""

    def multiply(x: Array, matrix: Array) -> Array:
        x, scale = quantised(x, i8, 127)
        return (jnp.matmul(x, matrix, preferred_element_type=i32) * scale).astype(bf16)

    def layer(x: Array, w: Tree) -> Tree:
        q, k, v = layers.project(layers.cast(w, bf16), x)
        x += jnp.einsum("bthw,hwd->btd", layers.causal(q, k, v), w["out"].astype(bf16))
        x += multiply(jax.nn.gelu(multiply(layers.normalise(x), w["up"])), w["down"])
        return x, (quantised(k, i8, 127), quantised(v, i8, 127))

    def prefill(blocks: Tree, x: Array) -> Tree:
        x, cache = lax.scan(layer, x, blocks)
        return x[:, -1], cache

    blocks = layers.block_weights(grid, [40], 5120, GROUPS, i8)
    return jax.jit(prefill).lower(blocks, grid.array((batch, 2048, 5120), bf16, ROWS))


@case(131072, fsdp=4)
def fp8_training_fsdp4(grid: Grid, batch: int) -> Lowered:
    """MLPs trained with scaled fp8 matmuls in both directions, which keep fp8 residuals."""

    def product(a: Tree, b: Tree, formula: str) -> Array:
        return jnp.einsum(formula, *(x.astype(bf16) * scale.astype(bf16) for x, scale in (a, b)))

    def forward(x: Array, matrix: Array) -> Tree:
        kept = [quantised(a, jnp.float8_e4m3fn, 448, None) for a in (x, matrix)]
        return product(kept[0], kept[1], "bi,io->bo"), kept

    def backward(kept: Tree, slope: Array) -> Tree:
        slope = quantised(slope, jnp.float8_e5m2, 57344, None)
        return product(slope, kept[1], "bo,io->bi"), product(kept[0], slope, "bi,bo->io").astype(
            f32
        )

    multiply = jax.custom_vjp(lambda x, matrix: forward(x, matrix)[0])
    multiply.defvjp(forward, backward)

    def loss(blocks: Tree, x: Array) -> Array:
        for w in blocks:
            x = grid.constrain(x + multiply(jax.nn.relu(multiply(x, w["up"])), w["down"]), ROWS)
        return jnp.square(x.astype(f32)).mean()

    w = grid.by_size({"up": grid.array((4096, 16384)), "down": grid.array((16384, 4096))})
    x = grid.array((batch, 4096), bf16, ROWS)
    return training_step(grid, loss, optax.adam(1e-4), [w] * 3, x)
