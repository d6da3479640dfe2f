"""Models of images, sounds and the world that an agent sees."""

from ..case import Case, Lowered, Variant
from ..grid import ROWS, Grid
from ..libraries import Array, Tree, bf16, f32, i32, jax, jnp, lax, nn, optax
from . import layers
from .linen import trained
from .modules import Block, Compact
from .training import cross_entropy, initial


def keypoints(grid: Grid, batch: int) -> Lowered:
    """An hourglass of residual convolutions gives a map of each joint's place."""

    def residual(x: Array) -> Array:
        narrow = nn.relu(nn.Conv(64, (3, 3), dtype=bf16)(nn.GroupNorm(dtype=bf16)(x)))
        return x + nn.Conv(128, (1, 1), dtype=bf16)(narrow)

    def hourglass(x: Array, depth: int) -> Array:
        if depth == 0:
            return residual(x)
        inner = hourglass(residual(nn.max_pool(x, (2, 2), (2, 2))), depth - 1)
        return residual(x) + inner.repeat(2, 1).repeat(2, 2)

    def loss(images: Array, maps: Array) -> Array:
        x = hourglass(nn.Conv(128, (7, 7), 2, dtype=bf16)(images), 2)
        return optax.l2_loss(nn.Conv(16, (1, 1))(x), maps).mean()

    shapes = (batch, 256, 256, 3), (batch, 128, 128, 16)
    return trained(grid, loss, *(grid.array(shape, f32, ROWS) for shape in shapes))


def masked_pixels(grid: Grid, batch: int) -> Lowered:
    """Gated convolutions that see only earlier pixels predict each of 256 levels."""

    def loss(pixels: Array) -> Array:
        earlier = (jnp.arange(9) < 5).reshape(3, 3, 1, 1)
        x = nn.Dense(128)(pixels / 255)
        for _ in range(5):
            mask = jnp.broadcast_to(earlier, (3, 3, 128, 256))
            x += nn.glu(nn.Conv(256, (3, 3), mask=mask)(nn.elu(x)))
        return cross_entropy(nn.DenseGeneral((3, 256))(x), pixels)

    return trained(grid, loss, grid.array((batch, 64, 64, 3), i32, ROWS))


def two_views(grid: Grid, batch: int) -> Lowered:
    """A vision transformer's features of two views are made alike, and unlike one another."""

    def loss(views: Array) -> Array:
        x = nn.Conv(384, (16, 16), 16, dtype=bf16)(views.reshape(-1, 224, 224, 3))
        x = x.reshape(len(x), -1, 384)
        for _ in range(3):
            x = Block(6)(x)
        features = jax.nn.standardize(nn.Dense(8192)(x.mean(1)).reshape(len(views), 2, -1), 0)
        agreement = features[:, 0].T @ features[:, 1] / len(views)
        return jnp.square(agreement - jnp.eye(8192)).sum()

    views = grid.array((batch, 2, 224, 224, 3), f32, ROWS)
    return trained(grid, loss, views, optimizer=optax.lars(0.1))


def speakers(grid: Grid, batch: int) -> Lowered:
    """From a waveform's spectrum, dilated convolutions and weighted statistics name the speaker."""

    def loss(sound: Array, labels: Array) -> Array:
        x = jnp.log1p(jnp.abs(jnp.fft.rfft(sound.reshape(len(sound), -1, 512))))
        for dilation in (1, 2, 3, 4):
            x = nn.LayerNorm()(nn.relu(nn.Conv(1024, (3,), kernel_dilation=dilation)(x)))
        weights = nn.softmax(nn.Dense(1024)(nn.tanh(nn.Dense(128)(x))), 1)
        mean = (weights * x).sum(1)
        spread = jnp.sqrt((weights * jnp.square(x - mean[:, None])).sum(1))
        return cross_entropy(nn.Dense(6000)(jnp.concatenate([mean, spread], 1)), labels)

    sound = grid.array((batch, 204800), f32, ROWS)
    return trained(grid, loss, sound, grid.array((batch,), i32, ROWS))


def imagined_returns(grid: Grid, batch: int) -> Lowered:
    """A policy is improved through fifteen steps of a learnt, stochastic model of the world."""

    def value(policy: Tree, world: Tree, start: Array, key: Array) -> Array:
        def step(state: Array, own: Array) -> Tree:
            action = jnp.tanh(layers.mlp(policy, state, jax.nn.silu))
            given = layers.mlp(world, jnp.concatenate([state, action], 1), jax.nn.silu)
            mean, spread = jnp.split(given, 2, 1)
            state = mean + jax.nn.softplus(spread) * jax.random.normal(own, mean.shape)
            return state, state[:, 0]

        rewards = lax.scan(step, start, jax.random.split(key, 15))[1]
        return (0.99 ** jnp.arange(15.0) @ rewards).mean()

    policy = layers.mlp_weights(grid, [512, 1024, 1024, 16])
    world = layers.mlp_weights(grid, [528, 1024, 1024])
    start = grid.array((batch, 512), f32, ROWS)
    return jax.jit(jax.grad(value)).lower(policy, world, start, grid.key())


def saliency(grid: Grid, batch: int) -> Lowered:
    """A classifier's gradients, at sixteen points on the way from black to each image."""

    def classify(x: Array) -> Array:
        for width in (48, 96, 192):
            x = nn.gelu(nn.Conv(width, (3, 3))(nn.gelu(nn.Conv(width, (3, 3), 2)(x))))
        return nn.Dense(1000)(x.mean((1, 2))).max(1).sum()

    def attribute(params: Tree, images: Array) -> Array:
        slope = jax.grad(lambda x: model.apply(params, x))
        return images * jax.vmap(lambda t: slope(t * images))(jnp.linspace(0, 1, 16)).mean(0)

    model, images = Compact(classify), grid.array((batch, 224, 224, 3), f32, ROWS)
    return jax.jit(attribute).lower(grid.by_size(initial(model, images)), images)


def predicted_kernels(grid: Grid, batch: int) -> Lowered:
    """A denoiser that predicts, for each pixel, the weights of its neighbours."""

    def loss(noisy: Array, clean: Array) -> Array:
        x = noisy
        for _ in range(3):
            x = nn.relu(nn.Conv(64, (5, 5))(x))
        patches = lax.conv_general_dilated_patches(
            noisy, (7, 7), (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        weights = nn.softmax(nn.Conv(49, (1, 1))(x))[..., None, :]
        return jnp.abs((patches.reshape(*noisy.shape, 49) * weights).sum(-1) - clean).mean()

    return trained(grid, loss, *[grid.array((batch, 256, 256, 3), f32, ROWS)] * 2)


def forecaster(grid: Grid, batch: int) -> Lowered:
    """Patches of each series, less its trend, pass through blocks that give three quantiles."""

    def loss(past: Array, future: Array) -> Array:
        season = past - nn.avg_pool(past, (25,), padding="SAME")
        x = nn.Dense(256, dtype=bf16)(season.swapaxes(1, 2).reshape(-1, 64, 16))
        x = Block(8)(Block(8)(x)).reshape(len(past), past.shape[2], -1)
        miss = future[..., None] - nn.DenseGeneral((96, 3))(x)
        levels = jnp.array([0.1, 0.5, 0.9])
        return jnp.maximum(levels * miss, (levels - 1) * miss).mean()

    shapes = (batch, 1024, 64), (batch, 64, 96)
    return trained(grid, loss, *(grid.array(shape, f32, ROWS) for shape in shapes))


CASES = [
    Case("keypoints-dp4", keypoints, 256, {"data": 4}, variants=(Variant({"data": 8}, 256),)),
    Case("masked-pixels", masked_pixels, 128),
    Case("two-views-dp4", two_views, 1024, {"data": 4}, triton=False),
    Case("speakers-dp2", speakers, 512, {"data": 2}, variants=(Variant({"data": 2}, 256),)),
    Case("imagined-returns-dp2", imagined_returns, 16384, {"data": 2}),
    Case("saliency", saliency, 16),
    Case("predicted-kernels", predicted_kernels, 32),
    Case("forecaster-fsdp2", forecaster, 128, {"fsdp": 2}, variants=(Variant({"fsdp": 4}, 512),)),
]
