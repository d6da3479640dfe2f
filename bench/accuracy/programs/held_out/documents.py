"""Models of text and of records, in training and in use."""

from ...case import Case, Lowered, Variant
from ...grid import ROWS, Grid
from ...libraries import Array, Tree, bf16, f32, i32, jax, jnp, lax, nn, optax
from .. import layers
from ..linen import trained
from ..modules import Block
from ..training import cross_entropy, training_step


def several_tokens(grid: Grid, batch: int) -> Lowered:
    """A decoder with three heads, which predict the next token and the two after it."""

    def loss(weights: Tree, tokens: Array) -> Array:
        x = grid.constrain(weights["embedding"].astype(bf16)[tokens], ROWS)
        x = layers.through(jax.checkpoint(layers.block), weights["blocks"], x)
        heads = (x + jax.nn.silu(x @ own.astype(bf16)) for own in weights["heads"])
        return sum(
            cross_entropy(layers.unembed(weights, head), jnp.roll(tokens, -ahead, 1))
            for ahead, head in enumerate(heads, 1)
        )

    weights = layers.decoder_weights(grid, layers=16, width=2048, groups=4, vocabulary=49152)
    weights["heads"] = [grid.array((2048, 2048), f32, "fsdp")] * 3
    tokens = grid.array((batch, 1024), i32, ROWS)
    return training_step(grid, loss, optax.lion(1e-4), weights, tokens)


def grouped_rewards(grid: Grid, batch: int) -> Lowered:
    """A clipped policy gradient over groups of answers, held near a frozen reference."""

    def chances(weights: Tree, tokens: Array) -> Array:
        x = weights["embedding"].astype(bf16)[tokens[:, :-1]]
        x = layers.through(jax.checkpoint(layers.block), weights["blocks"], x)
        logs = jax.nn.log_softmax(layers.unembed(weights, x).astype(f32))
        return jnp.take_along_axis(logs, tokens[:, 1:, None], 2)[..., 0]

    def loss(weights: Tree, data: Tree, reference: Tree) -> Array:
        tokens, before, rewards = data
        advantage = jax.nn.standardize(rewards.reshape(-1, 8)).reshape(-1, 1)
        now = chances(weights, tokens)
        ratio, gap = jnp.exp(now - before), chances(reference, tokens) - now
        gain = jnp.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage)
        return (0.04 * (jnp.exp(gap) - gap - 1) - gain).mean()

    def decoder(dtype: Tree) -> Tree:
        return layers.decoder_weights(
            grid, layers=12, width=1536, groups=4, vocabulary=65536, dtype=dtype
        )

    data = [
        grid.array((batch, 1025), i32, ROWS),
        grid.array((batch, 1024), f32, ROWS),
        grid.array((batch,), f32, ROWS),
    ]
    return training_step(grid, loss, optax.adamw(1e-6), decoder(f32), data, frozen=decoder(bf16))


def tagger(grid: Grid, batch: int) -> Lowered:
    """An encoder under a chain of tags, whose partition function is summed by a scan."""

    def loss(tokens: Array, tags: Array) -> Array:
        x = Block(8)(Block(8)(nn.Embed(32768, 512, dtype=bf16)(tokens)))
        scores, moves = nn.Dense(64)(x), nn.Embed(64, 64)(jnp.arange(64))

        def step(total: Array, own: Array) -> Tree:
            return jax.nn.logsumexp(total[..., None] + moves, 1) + own, None

        every = jax.nn.logsumexp(lax.scan(step, scores[:, 0], scores.swapaxes(0, 1)[1:])[0], 1)
        true = jnp.take_along_axis(scores, tags[..., None], 2).sum((1, 2))
        return (every - true - moves[tags[:, :-1], tags[:, 1:]].sum(1)).mean()

    return trained(grid, loss, *[grid.array((batch, 256), i32, ROWS)] * 2)


def fourier_mixing(grid: Grid, batch: int) -> Lowered:
    """An encoder that mixes its tokens by a Fourier transform, in place of attention."""

    def loss(tokens: Array, labels: Array) -> Array:
        x = nn.Embed(32768, 768)(tokens)
        for _ in range(4):
            x = nn.LayerNorm()(x + jnp.fft.fft2(x).real)
            x = nn.LayerNorm()(x + nn.Dense(768)(nn.gelu(nn.Dense(3072)(x))))
        return cross_entropy(nn.Dense(16)(x[:, 0]), labels)

    return trained(grid, loss, grid.array((batch, 512), i32, ROWS), grid.array((batch,), i32, ROWS))


def product_keys(grid: Grid, batch: int) -> Lowered:
    """A memory layer: two searches of 512 keys address a quarter of a million values."""

    def loss(w: Tree, x: Array) -> Array:
        halves = (x @ w["query"]).reshape(len(x), 2, -1)
        best, places = lax.top_k(jnp.einsum("nhw,hkw->nhk", halves, w["keys"]), 16)
        sums = (best[:, 0, :, None] + best[:, 1, None]).reshape(len(x), -1)
        slots = (512 * places[:, 0, :, None] + places[:, 1, None]).reshape(len(x), -1)
        scores, picks = lax.top_k(sums, 16)
        found = w["values"][jnp.take_along_axis(slots, picks, 1)]
        return jnp.square(jnp.einsum("nk,nkd->nd", jax.nn.softmax(scores), found) - x).mean()

    shapes = {"query": (512, 256), "keys": (2, 512, 128), "values": (512 * 512, 512)}
    weights = {name: grid.array(shape) for name, shape in shapes.items()}
    x = grid.array((batch, 512), f32, ROWS)
    return training_step(grid, loss, optax.rmsprop(1e-3), weights, x)


def copying(grid: Grid, batch: int) -> Lowered:
    """A summariser that may copy a word of its source, by adding attention to its prediction."""

    def loss(source: Array, summary: Array) -> Array:
        table = nn.Embed(32768, 512, dtype=bf16)
        memory = Block(8)(table(source))
        x = Block(8)(table(summary), nn.make_causal_mask(summary), memory)
        gate = nn.sigmoid(nn.Dense(1)(x))
        pointed = (1 - gate) * nn.softmax((x @ memory.mT).astype(f32))
        written = gate * nn.softmax(table.attend(x).astype(f32))
        both = jax.vmap(lambda own, words, more: own.at[:, words].add(more))
        chances = jnp.take_along_axis(both(written, source, pointed), summary[..., None], 2)
        return -jnp.log(chances).mean()

    return trained(grid, loss, *(grid.array((batch, size), i32, ROWS) for size in (512, 128)))


def sentence_vectors(grid: Grid, batch: int) -> Lowered:
    """Serves unit vectors of padded texts, from blocks that attend in both directions."""

    def embed(weights: Tree, tokens: Array, lengths: Array) -> Array:
        def attend(q: Array, k: Array, v: Array) -> Array:
            return jax.nn.dot_product_attention(q, k, v, key_value_seq_lengths=lengths)

        x = weights["embedding"][tokens]
        x = layers.through(lambda own, x: layers.block(own, x, attend), weights["blocks"], x)
        is_word = jnp.arange(x.shape[1])[:, None] < lengths[:, None, None]
        return layers.normalise(x.astype(f32).mean(1, where=is_word))

    weights = layers.decoder_weights(
        grid, layers=24, width=2048, groups=16, vocabulary=131072, dtype=bf16
    )
    tokens, lengths = grid.array((batch, 1024), i32, "data"), grid.array((batch,), i32, "data")
    return jax.jit(embed).lower(weights, tokens, lengths)


def crossed_features(grid: Grid, batch: int) -> Lowered:
    """A model of clicks, which weighs a user's history by how each item goes with the offer."""

    def loss(history: Array, offer: Array, clicked: Array) -> Array:
        table = nn.Embed(1 << 20, 64)
        past = table(history)
        now = jnp.broadcast_to(table(offer)[:, None], past.shape)
        pairs = jnp.concatenate([past, now, past - now, past * now], 2)
        interest = (nn.Dense(1)(nn.PReLU()(nn.Dense(64)(pairs))) * past).sum(1)
        first = x = jnp.concatenate([interest, now[:, 0]], 1)
        for _ in range(3):
            x += first * nn.Dense(128)(x)
        return optax.sigmoid_binary_cross_entropy(nn.Dense(1)(x)[:, 0], clicked).mean()

    history = grid.array((batch, 128), i32, ROWS)
    rows = (grid.array((batch,), dtype, ROWS) for dtype in (i32, f32))
    return trained(grid, loss, history, *rows, optimizer=optax.adagrad(0.01))


CASES = [
    Case(
        "several-tokens-fsdp4-tp2",
        several_tokens,
        64,
        {"fsdp": 4, "tensor": 2},
        variants=(Variant({"fsdp": 2, "tensor": 4}, 32),),
    ),
    Case("grouped-rewards-fsdp8", grouped_rewards, 128, {"fsdp": 8}),
    Case("tagger-dp2", tagger, 512, {"data": 2}, variants=(Variant({"data": 4}, 2048),)),
    Case("fourier-mixing-fsdp4", fourier_mixing, 256, {"fsdp": 4}),
    Case("product-keys", product_keys, 65536),
    Case("copying-dp4", copying, 256, {"data": 4}, shardy=False),
    Case(
        "sentence-vectors-dp2-tp2",
        sentence_vectors,
        128,
        {"data": 2, "tensor": 2},
        variants=(Variant({"data": 1, "tensor": 4}, 256),),
    ),
    Case("crossed-features-dp4", crossed_features, 65536, {"data": 4}),
]
