"""Models of images, sounds, shapes and actions."""

from ...case import Case, Lowered, Variant
from ...grid import ROWS, Grid
from ...libraries import Array, Tree, bf16, f32, i32, jax, jnp, nn, optax
from .. import layers
from ..linen import trained
from ..modules import Block
from ..training import cross_entropy, training_step


def dense_connections(grid: Grid, batch: int) -> Lowered:
    """A classifier in which each convolution reads what all earlier ones gave."""

    def loss(images: Array, labels: Array) -> Array:
        x = nn.Conv(64, (4, 4), 4, dtype=bf16)(images)
        for _ in range(2):
            for _ in range(3):
                new = nn.Conv(32, (3, 3), dtype=bf16)(nn.relu(nn.GroupNorm(8, dtype=bf16)(x)))
                x = jnp.concatenate([x, new], 3)
            x = nn.avg_pool(nn.Conv(128, (1, 1), dtype=bf16)(x), (2, 2), (2, 2))
        return cross_entropy(nn.Dense(1024)(x.mean((1, 2))), labels)

    images, labels = grid.array((batch, 256, 256, 3), f32, ROWS), grid.array((batch,), i32, ROWS)
    return trained(grid, loss, images, labels, optimizer=optax.sgd(0.1, 0.9))


def capsules(grid: Grid, batch: int) -> Lowered:
    """Parts vote for wholes, and three rounds of agreement route the votes."""

    def squash(x: Array) -> Array:
        length = jnp.linalg.norm(x, axis=-1, keepdims=True)
        return x * length / (1 + jnp.square(length))

    def loss(images: Array, labels: Array) -> Array:
        parts = nn.Conv(128, (5, 5), 4)(nn.relu(nn.Conv(128, (5, 5))(images)))
        parts = squash(parts.reshape(len(images), -1, 8))
        votes = nn.Einsum((1024, 8, 16, 16), "bpi,piwo->bpwo", use_bias=False)(parts)
        routes = jnp.zeros(votes.shape[:3])
        for _ in range(3):
            wholes = squash((nn.softmax(routes)[..., None] * votes).sum(1))
            routes += (votes * wholes[:, None]).sum(3)
        return cross_entropy(10 * jnp.linalg.norm(wholes, axis=2), labels)

    images = grid.array((batch, 32, 32, 3), f32, ROWS)
    return trained(grid, loss, images, grid.array((batch,), i32, ROWS))


def coupling_flow(grid: Grid, batch: int) -> Lowered:
    """An invertible model of images, in which half of the channels scale and shift the others."""

    def loss(images: Array) -> Array:
        x, volume = images.reshape(-1, 32, 2, 32, 2, 3).swapaxes(2, 3).reshape(-1, 32, 32, 12), 0
        for _ in range(4):
            kept, moved = jnp.split(x, 2, 3)
            hidden = nn.relu(nn.Conv(512, (1, 1))(nn.relu(nn.Conv(512, (3, 3))(kept))))
            shift, scale = jnp.split(nn.Conv(12, (3, 3))(hidden), 2, 3)
            x = jnp.concatenate([moved * nn.sigmoid(scale) + shift, kept], 3)[..., ::-1]
            volume += nn.log_sigmoid(scale).sum()
        return (jnp.square(x).sum() / 2 - volume) / images.size

    return trained(grid, loss, grid.array((batch, 64, 64, 3), f32, ROWS))


def axial_attention(grid: Grid, batch: int) -> Lowered:
    """Blocks attend along an alignment's rows, and then along its columns."""

    def loss(letters: Array) -> Array:
        x = nn.Embed(32, 256, dtype=bf16)(letters)
        for _ in range(2):
            x = Block(8)(Block(8)(x).swapaxes(1, 2)).swapaxes(1, 2)
        return cross_entropy(nn.Dense(32)(x), letters)

    return trained(grid, loss, grid.array((batch, 64, 256), i32, ROWS))


def residual_codes(grid: Grid, batch: int) -> Lowered:
    """A codec of sound, in which each of four codebooks rounds what the last one left."""

    def loss(sound: Array) -> Array:
        x = sound
        for width in (32, 64, 128):
            x = nn.elu(nn.Conv(width, (8,), 4)(x))
        left, commitment = x, 0
        for _ in range(4):
            book = nn.Embed(1024, 128)
            nearest = (2 * book.attend(left) - jnp.square(book.embedding).sum(1)).argmax(2)
            left -= book(nearest)
            commitment += jnp.square(left).mean()
        x -= jax.lax.stop_gradient(left)
        for width in (64, 32, 1):
            x = nn.ConvTranspose(width, (8,), (4,))(nn.elu(x))
        return jnp.abs(x - sound).mean() + commitment

    return trained(grid, loss, grid.array((batch, 65536, 1), f32, ROWS))


def quantile_values(grid: Grid, batch: int) -> Lowered:
    """Learns 128 quantiles of each action's return, against a frozen copy of itself."""

    def quantiles(weights: Tree, states: Array) -> Array:
        return layers.mlp(weights, states).reshape(len(states), 16, 128)

    def loss(weights: Tree, data: Tree, target: Tree) -> Array:
        states, following, actions = data
        rows, ahead = jnp.arange(len(states)), quantiles(target, following)
        wanted = 1 + 0.99 * ahead[rows, ahead.mean(2).argmax(1)]
        miss = wanted[:, None] - quantiles(weights, states)[rows, actions][..., None]
        levels = (jnp.arange(128.0)[:, None] + 0.5) / 128
        return (jnp.abs(levels - (miss < 0)) * optax.huber_loss(miss)).mean()

    weights = layers.mlp_weights(grid, [256, 2048, 2048, 16 * 128])
    data = *[grid.array((batch, 256), f32, ROWS)] * 2, grid.array((batch,), i32, ROWS)
    return training_step(grid, loss, optax.adam(1e-4), weights, data, frozen=weights)


def folded_surface(grid: Grid, batch: int) -> Lowered:
    """Encodes a cloud of points and folds a sheet onto it, scored by nearest distances."""

    def loss(points: Array, sheet: Array) -> Array:
        code = nn.Dense(512)(nn.relu(nn.Dense(128)(points))).max(1, keepdims=True)
        for _ in range(2):
            x = jnp.concatenate([code.repeat(sheet.shape[1], 1), sheet], 2)
            sheet = nn.Dense(3)(nn.relu(nn.Dense(256)(x)))
        gaps = jnp.square(points[:, None] - sheet[:, :, None]).sum(3)
        return gaps.min(1).mean() + gaps.min(2).mean()

    return trained(grid, loss, *(grid.array((batch, 2048, size), f32, ROWS) for size in (3, 2)))


def hidden_patches(grid: Grid, batch: int) -> Lowered:
    """Predicts a frozen teacher's features of a spectrogram, where the student's is masked."""

    def loss(spectra: Array, key: Array) -> Array:
        x = nn.Conv(512, (8, 16), (8, 16), dtype=bf16)(spectra).reshape(len(spectra), -1, 512)
        wanted = jax.lax.stop_gradient(jax.nn.standardize(Block(8)(Block(8)(x)).astype(f32)))
        is_hidden = jax.random.bernoulli(key, 0.6, (*x.shape[:2], 1))
        x = jnp.where(is_hidden, 0, x)
        x += nn.gelu(nn.Conv(512, (31,), feature_group_count=16, dtype=bf16)(x))
        x = Block(8)(Block(8)(Block(8)(x)))
        return (is_hidden * optax.huber_loss(x.astype(f32), wanted)).mean()

    return trained(grid, loss, grid.array((batch, 1024, 64, 1), f32, ROWS), grid.key())


CASES = [
    Case(
        "dense-connections-dp4",
        dense_connections,
        1024,
        {"data": 4},
        variants=(Variant({"data": 8}, 4096),),
    ),
    Case("capsules", capsules, 512),
    Case("coupling-flow-dp2", coupling_flow, 512, {"data": 2}),
    Case("axial-attention-fsdp4", axial_attention, 32, {"fsdp": 4}),
    Case("residual-codes-dp2", residual_codes, 256, {"data": 2}),
    Case(
        "quantile-values-dp2",
        quantile_values,
        65536,
        {"data": 2},
        variants=(Variant({"data": 8}, 131072),),
    ),
    Case("folded-surface", folded_surface, 64),
    Case(
        "hidden-patches-fsdp2",
        hidden_patches,
        128,
        {"fsdp": 2},
        variants=(Variant({"fsdp": 8}, 1024),),
    ),
]
