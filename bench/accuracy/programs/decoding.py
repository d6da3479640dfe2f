"""Inference with a key-value cache, and narrow number formats."""

from ..case import Case, Lowered, Variant
from ..grid import ROWS, Grid
from ..libraries import Array, Tree, bf16, f32, i8, i32, jax, jnp, lax, optax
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


def nucleus_sampling(grid: Grid, batch: int) -> Lowered:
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


def beam_search(grid: Grid, batch: int) -> Lowered:
    """Four beams for each prompt; every step reorders the whole cache."""
    beams, length, depth = 4, 256, 12

    def search(weights: Tree, first: Array) -> Tree:
        def step(at: Array, state: Tree) -> Tree:
            text, scores, cache = state
            logits, cache = next_logits(weights, cache, text[:, at], at)
            totals = scores.reshape(-1, 1) + jax.nn.log_softmax(logits)
            scores, best = lax.top_k(totals.reshape(len(first), -1), beams)
            beam, token = jnp.divmod(best, logits.shape[1])
            parent = (beam + beams * jnp.arange(len(first))[:, None]).ravel()
            text = text[parent].at[:, at + 1].set(token.ravel())
            return text, scores, [part[:, parent] for part in cache]

        text = jnp.pad(first.repeat(beams)[:, None], ((0, 0), (0, length - 1)))
        cache = [jnp.zeros((depth, *text.shape, GROUPS, layers.HEAD_WIDTH), bf16)] * 2
        start = text, jnp.zeros((len(first), beams)), cache
        return lax.fori_loop(0, length - 1, step, start)[:2]

    weights = served_weights(grid, depth, 2048, 32000)
    return jax.jit(search).lower(weights, grid.array((batch,), i32, ROWS))


def paged_step(grid: Grid, batch: int) -> Lowered:
    """One token for each request, against a donated pool of pages for each layer."""
    page = 16

    def step(blocks: Tree, pools: Tree, x: Array, tables: Array, lengths: Array) -> Tree:
        last, updated = tables[jnp.arange(len(x)), lengths // page], []
        for w, pool in zip(blocks, pools, strict=True):
            q, *new = layers.project(w, x)
            pool = [
                pages.at[last, lengths % page].set(row[:, 0])
                for pages, row in zip(pool, new, strict=True)
            ]
            k, v = (lax.collapse(pages[tables], 1, 3) for pages in pool)
            seen = jax.nn.dot_product_attention(q, k, v, key_value_seq_lengths=lengths + 1)
            x = layers.finish_block(w, x, seen)
            updated.append(pool)
        return x, updated

    pages = grid.array((40000, page, GROUPS, layers.HEAD_WIDTH), bf16, None, None, "tensor")
    return jax.jit(step, donate_argnums=1).lower(
        [layers.block_weights(grid, [], 4096, GROUPS, bf16)] * 4,
        [[pages, pages]] * 4,
        grid.array((batch, 1, 4096), bf16),
        grid.array((batch, 512), i32),
        grid.array((batch,), i32),
    )


def quantised(x: Array, dtype: type, largest: float, axis: int | None = -1) -> tuple[Array, Array]:
    scale = abs(x).max(axis, keepdims=axis is not None) / largest
    return (x / scale).astype(dtype), scale


def int8_prefill(grid: Grid, batch: int) -> Lowered:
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


def fp8_training(grid: Grid, batch: int) -> Lowered:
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


def early_exit(grid: Grid, batch: int) -> Lowered:
    """An encoder that skips each layer once it is sure, then takes one of two heads."""

    def classify(weights: Tree, tokens: Array, per_token: Array) -> Array:
        def layer(w: Tree, x: Array) -> Array:
            return lax.cond(x[:, 0, 0].min() > 4, lambda _, x: x, layers.block, w, x)

        def confidence(x: Array) -> Array:
            return jax.nn.softmax(layers.unembed(weights, x).astype(f32)).max(2).mean(1)

        x = layers.through(layer, weights["blocks"], weights["embedding"][tokens])
        return lax.cond(per_token, confidence, lambda x: confidence(x[:, :1]), x)

    tokens, flag = grid.array((batch, 1024), i32, ROWS), grid.array((), bool)
    return jax.jit(classify).lower(served_weights(grid, 24, 2048, 50000), tokens, flag)


CASES = [
    Case(
        "nucleus-sampling-dp2-tp4",
        nucleus_sampling,
        128,
        {"data": 2, "tensor": 4},
        variants=(Variant({"data": 1, "tensor": 8}, 256),),
        tpu="v5e",
    ),
    Case("beam-search", beam_search, 32),
    Case("paged-step-tp4", paged_step, 128, {"tensor": 4}, triton=False),
    Case("int8-prefill-tp4", int8_prefill, 16, {"tensor": 4}, triton=False, tpu="v5e"),
    Case("fp8-training-fsdp4", fp8_training, 131072, {"fsdp": 4}, tpu="v6e"),
    Case("early-exit-dp4", early_exit, 128, {"data": 4}, variants=(Variant({"data": 8}, 512),)),
]
