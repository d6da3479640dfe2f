"""Scientific code: a stencil and a filter."""

from ...case import Lowered, case
from ...grid import ROWS, Grid
from ...libraries import Array, Tree, f32, jax, jnp, lax


def laplacian(u: Array) -> Array:
    """Periodic, on a unit grid."""
    return sum(jnp.roll(u, 1, axis) + jnp.roll(u, -1, axis) - 2 * u for axis in range(u.ndim))


@case(320, triton=False)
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


@case(32768, triton=False)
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
