"""Simulation, statistics and linear algebra."""

from ..case import Case, Lowered
from ..grid import ROWS, Grid
from ..libraries import Array, Tree, f32, i32, jax, jnp, lax, optax
from . import layers
from .training import training_step


def shallow_water(grid: Grid, size: int) -> Lowered:
    """Depth and momentum on a periodic grid, by fluxes between neighbouring cells."""

    def change(state: Array, axis: int) -> Array:
        speed = state[axis] / state[0]
        flux = (state * speed).at[axis].add(4.9 * jnp.square(state[0]))
        between = flux + jnp.roll(flux, -1, axis) - (jnp.roll(state, -1, axis) - state)
        return (jnp.roll(between, 1, axis) - between) / 2

    def run(state: Array) -> Array:
        return lax.fori_loop(0, 500, lambda _, s: s + 0.01 * (change(s, 1) + change(s, 2)), state)

    return jax.jit(run, donate_argnums=0).lower(grid.array((3, size, size), f32, None, "x"))


def alternating_squares(grid: Grid, batch: int) -> Lowered:
    """Solves a small system for each user, from the items that the user has rated."""

    def solve(items: Array, rated: Array, ratings: Array) -> Array:
        own = items[rated]
        gram = own.mT @ own + items.T @ items + jnp.eye(64)
        factor = jax.scipy.linalg.cho_factor(gram)
        return jax.scipy.linalg.cho_solve(factor, own.mT @ ratings[..., None])[..., 0]

    rows = (grid.array((batch, 128), dtype, ROWS) for dtype in (i32, f32))
    return jax.jit(solve).lower(grid.array((1 << 20, 64)), *rows)


def neighbour_embedding(grid: Grid, size: int) -> Lowered:
    """Moves points in a plane until their affinities match those of the data."""

    def distances(x: Array) -> Array:
        lengths = jnp.square(x).sum(1)
        return lengths[:, None] + lengths - 2 * x @ x.T

    def embed(data: Array, start: Array) -> Array:
        wanted = jax.nn.softmax(-distances(data))
        wanted += wanted.T

        def cost(points: Array) -> Array:
            near = 1 / (1 + distances(points))
            return -(wanted * jnp.log(near / near.sum())).sum()

        return lax.fori_loop(0, 100, lambda _, x: x - jax.grad(cost)(x), start)

    return jax.jit(embed).lower(grid.array((size, 64)), grid.array((size, 2)))


def electrons(grid: Grid, batch: int) -> Lowered:
    """The gradient of a wave function that is a sum of determinants, over many walkers."""

    def amplitude(weights: Tree, places: Array) -> Array:
        pairs = layers.mlp(weights["pairs"], places[:, None] - places, jnp.tanh).mean(1)
        orbitals = layers.mlp(weights["each"], jnp.concatenate([places, pairs], 1), jnp.tanh)
        signs, logs = jnp.linalg.slogdet(orbitals.reshape(32, 8, 32).swapaxes(0, 1))
        return jax.nn.logsumexp(logs, b=signs, return_sign=True)[0]

    def loss(weights: Tree, data: Tree) -> Array:
        return (data[1] * jax.vmap(amplitude, (None, 0))(weights, data[0])).mean()

    weights = {
        "pairs": layers.mlp_weights(grid, [3, 32, 32, 32]),
        "each": layers.mlp_weights(grid, [35, 256, 256, 256]),
    }
    data = grid.array((batch, 32, 3), f32, ROWS), grid.array((batch,), f32, ROWS)
    return training_step(grid, loss, optax.adam(1e-3), weights, data)


def spiking(grid: Grid, batch: int) -> Lowered:
    """Leaky neurons that fire and reset, trained through time as if a spike were smooth."""

    def loss(w: Tree, inputs: Array) -> Array:
        def step(state: Tree, current: Array) -> Tree:
            voltage = 0.9 * state[0] * (1 - state[1]) + current + state[1] @ w["back"]
            smooth = jax.nn.sigmoid(4 * (voltage - 1))
            spikes = smooth + lax.stop_gradient((voltage > 1) - smooth)
            return (voltage, spikes), spikes

        currents = inputs.swapaxes(0, 1) @ w["in"]
        spikes = lax.scan(step, (jnp.zeros_like(currents[0]),) * 2, currents)[1]
        return jnp.square(spikes.mean(0) - 0.1).mean()

    weights = {"in": grid.array((704, 2048)), "back": grid.array((2048, 2048))}
    inputs = grid.array((batch, 250, 704), f32, ROWS)
    return training_step(grid, loss, optax.adamax(1e-3), weights, inputs)


def topics(grid: Grid, batch: int) -> Lowered:
    """One variational update of topics, with an inner loop for each document's mixture."""

    def expected(counts: Array) -> Array:
        digamma = jax.scipy.special.digamma
        return jnp.exp(digamma(counts) - digamma(counts.sum(1, keepdims=True)))

    def update(words: Array, counts: Array) -> Array:
        usage = expected(words)

        def refine(_: Array, mixture: Array) -> Array:
            own = expected(mixture)
            return 0.1 + own * ((counts / (own @ usage)) @ usage.T)

        own = expected(lax.fori_loop(0, 20, refine, jnp.ones((len(counts), len(words)))))
        return 0.9 * words + 0.1 * usage * (own.T @ (counts / (own @ usage)))

    return jax.jit(update).lower(grid.array((256, 65536)), grid.array((batch, 65536), f32, ROWS))


def sphere_tracing(grid: Grid, batch: int) -> Lowered:
    """Rays march to a blend of spheres, and the image's gradient moves the spheres."""

    def distance(spheres: Array, point: Array) -> Array:
        gaps = jnp.linalg.norm(point - spheres[:, :3], axis=1) - spheres[:, 3]
        return -jax.nn.logsumexp(-8 * gaps) / 8

    def shade(spheres: Array, ray: Array) -> Array:
        march = jax.checkpoint(lambda at, _: (at + ray * distance(spheres, at), None))
        hit = lax.scan(march, jnp.zeros(3), length=32)[0]
        return jax.nn.relu(jax.grad(distance, 1)(spheres, hit).sum())

    def loss(spheres: Array, rays: Array, image: Array) -> Array:
        return optax.l2_loss(jax.vmap(shade, (None, 0))(spheres, rays), image).mean()

    rays, image = grid.array((batch, 3), f32, ROWS), grid.array((batch,), f32, ROWS)
    return jax.jit(jax.grad(loss)).lower(grid.array((64, 4)), rays, image)


def matched_filter(grid: Grid, batch: int) -> Lowered:
    """Correlates a stretch of data with a bank of chirps, and keeps each one's best peaks."""

    def search(data: Array, noise: Array, masses: Array) -> Tree:
        frequencies = jnp.arange(1.0, len(data) + 1)
        chirps = jnp.exp(1j * masses[:, None] * frequencies ** (-5 / 3)) / frequencies
        strength = jnp.sqrt((jnp.square(jnp.abs(chirps)) / noise).sum(1, keepdims=True))
        match = jnp.abs(jnp.fft.ifft(jnp.fft.fft(data) * chirps.conj() / noise)) / strength
        return lax.top_k(match.reshape(len(masses), -1, 64).max(2), 8)

    series = grid.array((1 << 18,))
    return jax.jit(search).lower(series, series, grid.array((batch,)))


CASES = [
    Case("shallow-water-x4", shallow_water, 16384, {"x": 4}),
    Case("alternating-squares-dp2", alternating_squares, 65536, {"data": 2}),
    Case("neighbour-embedding", neighbour_embedding, 16384),
    Case("electrons-dp2", electrons, 8192, {"data": 2}),
    Case("spiking-dp2", spiking, 512, {"data": 2}),
    Case("topics-dp4", topics, 32768, {"data": 4}),
    Case("sphere-tracing", sphere_tracing, 1 << 20),
    Case("matched-filter", matched_filter, 1024),
]
