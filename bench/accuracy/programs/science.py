"""Scientific code: stencils, transforms, particles and linear algebra."""

from ..case import Case, Lowered
from ..grid import ROWS, Grid
from ..libraries import Array, Tree, f32, i32, jax, jnp, lax, optax
from . import layers
from .training import training_step


def laplacian(u: Array) -> Array:
    """Periodic, on a unit grid."""
    return sum(jnp.roll(u, 1, axis) + jnp.roll(u, -1, axis) - 2 * u for axis in range(u.ndim))


def wave_inversion(grid: Grid, side: int) -> Lowered:
    """The gradient of a wave simulation by its medium, with checkpoints between nested scans."""

    def misfit(speed: Array, pulse: Array, recorded: Array) -> Array:
        def step(state: Tree, _: None) -> Tree:
            old, now = state
            return (now, 2 * now - old + speed**2 * laplacian(now)), now[0]

        stretch = jax.checkpoint(lambda state, _: lax.scan(step, state, length=16))
        return jnp.square(lax.scan(stretch, (pulse, pulse), length=20)[1] - recorded).sum()

    field, recorded = grid.array((side,) * 3), grid.array((20, 16, side, side))
    return jax.jit(jax.value_and_grad(misfit)).lower(field, field, recorded)


def conjugate_gradients(grid: Grid, side: int) -> Lowered:
    """A Helmholtz problem on a cube split along two axes, by conjugate gradients."""

    def solve(source: Array, absorption: Array) -> Array:
        def operator(u: Array) -> Array:
            return absorption * u - laplacian(u)

        def jacobi(residual: Array) -> Array:
            return residual / (6 + absorption)

        return jax.scipy.sparse.linalg.cg(operator, source, M=jacobi, maxiter=1000)[0]

    field = grid.array((side,) * 3, f32, "x", "y")
    return jax.jit(solve, donate_argnums=0).lower(field, field)


def n_body(grid: Grid, bodies: int) -> Lowered:
    """Leapfrog steps under forces between all pairs, keeping the trajectory."""

    def simulate(position: Array, velocity: Array, mass: Array) -> Tree:
        def potential(x: Array) -> Array:
            squared = jnp.square(x[:, None] - x).sum(2)
            return -(mass[:, None] * mass * lax.rsqrt(squared + 1e-4)).sum()

        def step(state: Tree, _: None) -> Tree:
            x, v = state
            v -= 1e-3 * jax.grad(potential)(x) / mass[:, None]
            return (x + 1e-3 * v, v), x

        return lax.scan(step, (position, velocity), length=1000)

    vectors = grid.array((bodies, 3), f32, ROWS)
    return jax.jit(simulate).lower(vectors, vectors, grid.array((bodies,), f32, ROWS))


def gaussian_process(grid: Grid, points: int) -> Lowered:
    """The gradient of a marginal likelihood, through a Cholesky factor and triangular solves."""

    def evidence(scales: Array, x: Array, y: Array) -> Array:
        x *= scales
        norms = jnp.square(x).sum(1)
        kernel = jnp.exp(x @ x.T - (norms[:, None] + norms) / 2) + 0.1 * jnp.eye(len(x))
        factor = jnp.linalg.cholesky(kernel)
        return y @ jax.scipy.linalg.cho_solve((factor, True), y) + jnp.log(factor.diagonal()).sum()

    arguments = grid.array((32,)), grid.array((points, 32)), grid.array((points,))
    return jax.jit(jax.value_and_grad(evidence)).lower(*arguments)


def kalman_filter(grid: Grid, batch: int) -> Lowered:
    """Many Kalman filters side by side, each step with a linear solve."""

    def track(motion: Array, sensor: Array, readings: Array) -> Tree:
        def step(state: Tree, reading: Array) -> Tree:
            mean = motion @ state[0]
            spread = motion @ state[1] @ motion.T + jnp.eye(len(motion))
            surprise = sensor @ spread @ sensor.T + jnp.eye(len(sensor))
            gain = jnp.linalg.solve(surprise, sensor @ spread).T
            state = mean + gain @ (reading - sensor @ mean), spread - gain @ sensor @ spread
            return state, (state[0], state[1].diagonal())

        return lax.scan(step, (jnp.zeros(len(motion)), jnp.eye(len(motion))), readings)[1]

    motion, sensor = grid.array((batch, 64, 64), f32, ROWS), grid.array((16, 64))
    readings = grid.array((batch, 100, 16), f32, ROWS)
    return jax.jit(jax.vmap(track, (0, None, 0))).lower(motion, sensor, readings)


def particle_mesh(grid: Grid, side: int) -> Lowered:
    """Particles deposited on a mesh, whose gravity is solved by FFT and read back."""

    def kick(position: Array, velocity: Array) -> Tree:
        cells = jnp.floor(position)[:, None] + ((jnp.arange(8)[:, None] >> jnp.arange(3)) & 1)
        shares = (1 - abs(position[:, None] - cells)).prod(2)
        index = jnp.unstack(cells.astype(i32) % side, axis=2)
        density = jnp.fft.fftn(jnp.zeros((side,) * 3).at[index].add(shares))
        waves = jnp.meshgrid(*[jnp.fft.fftfreq(side)] * 3, indexing="ij", sparse=True)
        potential = density / (sum(k * k for k in waves) + 1e-9)
        pulls = [(jnp.fft.ifftn(1j * k * potential).real[index] * shares).sum(1) for k in waves]
        velocity += 0.1 * jnp.stack(pulls, 1)
        return position + 0.1 * velocity, velocity

    vectors = grid.array((side**3 // 8, 3))
    return jax.jit(kick, donate_argnums=(0, 1)).lower(vectors, vectors)


def monte_carlo(grid: Grid, paths: int) -> Lowered:
    """An option's price and sensitivities, from cumulative sums along random paths."""

    def price(market: Tree, key: Array) -> Array:
        shocks = grid.constrain(jax.random.normal(key, (paths, 252, 4)), ROWS)
        prices = market["spot"] * jnp.exp(jnp.cumsum(shocks @ market["volatility"], 1))
        basket = prices.mean(2)
        drawdown = lax.cummax(lax.stop_gradient(basket), 1) - basket
        return (jax.nn.relu(basket.mean(1) - 100) * jax.nn.sigmoid(20 - drawdown.max(1))).mean()

    market = {"spot": grid.array((4,)), "volatility": grid.array((4, 4))}
    return jax.jit(jax.value_and_grad(price)).lower(market, grid.key())


def physics_informed(grid: Grid, batch: int) -> Lowered:
    """A network trained on the residual of the heat equation: a gradient of Hessians."""

    def residual(weights: Tree, point: Array) -> Array:
        def heat(point: Array) -> Array:
            return layers.mlp(weights, point, jnp.tanh)[0]

        return jax.grad(heat)(point)[0] - jnp.trace(jax.hessian(heat)(point)[1:, 1:])

    def loss(weights: Tree, points: Array) -> Array:
        return jnp.square(jax.vmap(residual, (None, 0))(weights, points)).mean()

    weights = layers.mlp_weights(grid, [4, 256, 256, 256, 1])
    return training_step(grid, loss, optax.adam(1e-3), weights, grid.array((batch, 4), f32, ROWS))


CASES = [
    Case("wave-inversion", wave_inversion, 320, triton=False, tpu="v5e"),
    Case("conjugate-gradients-x4-y2", conjugate_gradients, 1024, {"x": 4, "y": 2}, triton=False),
    Case("n-body-dp4", n_body, 65536, {"data": 4}),
    Case("gaussian-process", gaussian_process, 20000),
    Case("kalman-filter", kalman_filter, 32768, triton=False),
    Case("particle-mesh", particle_mesh, 512, triton=False),
    Case("monte-carlo-dp8", monte_carlo, 4_000_000, {"data": 8}),
    Case("physics-informed", physics_informed, 200_000),
]
