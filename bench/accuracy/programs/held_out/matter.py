"""Simulation, inference and optimisation."""

from ...case import Case, Lowered
from ...grid import ROWS, Grid
from ...libraries import Array, Tree, f32, i32, jax, jnp, lax, optax
from .. import layers
from ..training import training_step


def vorticity(grid: Grid, size: int) -> Lowered:
    """Turbulence in a plane, with derivatives taken in Fourier space, by the midpoint rule."""

    def run(start: Array) -> Array:
        across, along = jnp.fft.fftfreq(size)[:, None], jnp.fft.rfftfreq(size)
        square = jnp.square(across) + jnp.square(along) + 1e-12

        def change(spin: Array) -> Array:
            u, v = (jnp.fft.irfft2(1j * k * spin / square) for k in (along, -across))
            dx, dy = (jnp.fft.irfft2(1j * k * spin) for k in (across, along))
            return -jnp.fft.rfft2(u * dx + v * dy) - 1e-3 * square * spin

        def step(_: Array, spin: Array) -> Array:
            return spin + 0.01 * change(spin + 0.005 * change(spin))

        return jnp.fft.irfft2(lax.fori_loop(0, 200, step, jnp.fft.rfft2(start)))

    return jax.jit(run).lower(grid.array((size, size)))


def total_variation(grid: Grid, size: int) -> Lowered:
    """Denoises a volume by primal and dual steps, until it stops changing."""

    def denoise(noisy: Array) -> Array:
        def step(state: Tree) -> Tree:
            volume, dual, _ = state
            dual += 0.2 * jnp.stack([jnp.roll(volume, -1, axis) - volume for axis in range(3)])
            dual /= jnp.maximum(1, jnp.linalg.norm(dual, axis=0))
            spread = sum(dual[axis] - jnp.roll(dual[axis], 1, axis) for axis in range(3))
            new = (volume + 0.2 * (spread + noisy)) / 1.2
            return new, dual, jnp.abs(new - volume).max()

        start = noisy, jnp.zeros((3, *noisy.shape)), jnp.inf
        return lax.while_loop(lambda state: state[2] > 1e-4, step, start)[0]

    return jax.jit(denoise).lower(grid.array((size, size, size), f32, "x"))


def hidden_states(grid: Grid, batch: int) -> Lowered:
    """Expected counts of a hidden Markov model, from a pass forward and one back."""

    def counts(moves: Array, emits: Array, symbols: Array) -> Tree:
        def forward(belief: Array, seen: Array) -> Tree:
            belief = belief @ moves * seen
            return (belief / belief.sum(1, keepdims=True),) * 2

        def backward(ahead: Array, seen: Array) -> Tree:
            earlier = (ahead * seen) @ moves.T
            return earlier / earlier.sum(1, keepdims=True), ahead

        seen = emits[symbols.T]
        past = lax.scan(forward, jnp.ones_like(seen[0]), seen)[1]
        future = lax.scan(backward, jnp.ones_like(seen[0]), seen, reverse=True)[1]
        pairs = jnp.einsum("tbi,tbj->ij", past[:-1], (future * seen)[1:])
        return moves * pairs, jnp.zeros_like(emits).at[symbols.T].add(past * future)

    symbols = grid.array((batch, 1024), i32, ROWS)
    return jax.jit(counts).lower(grid.array((256, 256)), grid.array((4096, 256)), symbols)


def tensor_completion(grid: Grid, size: int) -> Lowered:
    """Fits a core and three factors to the known entries of a cube."""

    def loss(w: Tree, data: Tree) -> Array:
        cube = jnp.einsum("abc,ia,jb,kc->ijk", w["core"], *w["factors"])
        return jnp.where(data[1], jnp.square(cube - data[0]), 0).sum()

    weights = {"core": grid.array((64, 64, 64)), "factors": [grid.array((size, 64))] * 3}
    data = [grid.array((size, size, size), dtype, "x") for dtype in (f32, jnp.bool_)]
    return training_step(grid, loss, optax.adam(1e-2), weights, data)


def page_ranks(grid: Grid, size: int) -> Lowered:
    """Sixteen personalised rankings of a graph's nodes, by sums over its edges."""

    def rank(sources: Array, targets: Array, homes: Array) -> Tree:
        degrees = jnp.bincount(sources, length=size).clip(1)[:, None]

        def step(_: Array, ranks: Array) -> Array:
            sent = jax.ops.segment_sum((ranks / degrees)[sources], targets, size)
            return 0.15 * homes + 0.85 * sent

        return lax.top_k(lax.fori_loop(0, 50, step, homes).T, 100)

    edges = grid.array((16 * size,), i32, ROWS)
    return jax.jit(rank).lower(edges, edges, grid.array((size, 16)))


def learnt_energy(grid: Grid, batch: int) -> Lowered:
    """A network's gradient is the force in ten leapfrog steps, which are fitted to a path."""

    def loss(weights: Tree, data: Tree) -> Array:
        force = jax.grad(lambda q: -layers.mlp(weights, q, jax.nn.softplus).sum())

        def step(state: Tree, _: None) -> Tree:
            momentum = state[1] + 0.1 * force(state[0])
            place = state[0] + 0.1 * momentum
            return (place, momentum), place

        path = lax.scan(step, (data[0], data[1]), length=10)[1]
        return jnp.square(path.swapaxes(0, 1) - data[2]).mean()

    data = [grid.array((batch, *shape), f32, ROWS) for shape in ((64,), (64,), (10, 64))]
    weights = layers.mlp_weights(grid, [64, 512, 512, 1])
    return training_step(grid, loss, optax.adam(1e-3), weights, data)


def association_scan(grid: Grid, batch: int) -> Lowered:
    """Tests each genetic marker against 64 traits, with covariates projected out."""

    def scan(markers: Array, traits: Array, covariates: Array) -> Array:
        def residual(x: Array) -> Array:
            fit = jnp.linalg.solve(covariates.T @ covariates, covariates.T @ x.T)
            return jax.nn.standardize(x - (covariates @ fit).T)

        doses = jnp.where(markers < 0, jnp.nan, markers.astype(f32))
        doses = jnp.where(markers < 0, jnp.nanmean(doses, 1, keepdims=True), doses)
        related = residual(doses) @ residual(traits).T / len(covariates)
        return jax.scipy.stats.norm.sf(related * lax.rsqrt(1 - jnp.square(related)))

    markers = grid.array((batch, 32768), jnp.int8, ROWS)
    return jax.jit(scan).lower(markers, grid.array((64, 32768)), grid.array((32768, 32)))


def alignments(grid: Grid, batch: int) -> Lowered:
    """The gradient of a soft warping distance between series, by a scan over diagonals."""

    def distance(a: Array, b: Array) -> Array:
        def step(state: Tree, costs: Array) -> Tree:
            older, old = state
            ways = jnp.stack([old, jnp.roll(old, 1), jnp.roll(older, 1)])
            return (old, costs - jax.nn.logsumexp(-ways, 0)), None

        size = len(a)
        costs = jnp.pad(-a @ b.T, ((0, 0), (0, size)), constant_values=1e4)
        diagonals = costs.ravel()[:-size].reshape(size, -1).T
        return lax.scan(step, (jnp.zeros(size),) * 2, diagonals)[0][1][-1]

    series = grid.array((batch, 512, 64), f32, ROWS)
    return jax.jit(jax.vmap(jax.value_and_grad(distance))).lower(series, series)


CASES = [
    Case("vorticity", vorticity, 8192),
    Case("total-variation-x4", total_variation, 1024, {"x": 4}),
    Case("hidden-states-dp2", hidden_states, 2048, {"data": 2}),
    Case("tensor-completion-x2", tensor_completion, 1024, {"x": 2}),
    Case("page-ranks-dp4", page_ranks, 1 << 22, {"data": 4}),
    Case("learnt-energy-dp2", learnt_energy, 32768, {"data": 2}),
    Case("association-scan-dp4", association_scan, 65536, {"data": 4}),
    Case("alignments", alignments, 256),
]
