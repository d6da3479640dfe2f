"""Solvers, transport and signal processing."""

from functools import partial
from importlib import import_module

from ...case import Lowered, case
from ...grid import Grid
from ...libraries import Array, Tree, jax, jnp
from ..published import (
    lineax,
    optimistix,
    ott,
    pix,
)
from ..steps import (
    lowered,
    optax_step,
)


@case(4096)
def optimistix_curve_fits(grid: Grid, batch: int) -> Lowered:
    """Optimistix's Levenberg-Marquardt fits 16 peaks to each of many spectra."""

    def residuals(peaks: Array, spectrum: Array) -> Array:
        height, centre, width = peaks[:, :, None]
        x = jnp.linspace(0, 1, len(spectrum))
        return jnp.sum(height * jnp.exp(-(((x - centre) / width) ** 2)), 0) - spectrum

    def fit(peaks: Array, spectrum: Array) -> Array:
        solver = optimistix.LevenbergMarquardt(1e-5, 1e-5)
        return optimistix.least_squares(residuals, solver, peaks, spectrum, throw=False).value

    return lowered(jax.vmap(fit), grid.batch((batch, 3, 16)), grid.batch((batch, 2048)))


@case(8192)
def lineax_gmres_grad(grid: Grid, batch: int) -> Lowered:
    """The gradient through Lineax's GMRES for a Helmholtz problem, with no matrix formed."""

    def misfit(speed: Array, source: Array) -> Array:
        def helmholtz(u: Array) -> Array:
            around = sum(jnp.roll(u, by, axis) for by in (1, -1) for axis in (0, 1))
            return around - 4 * u + speed * u

        operator = lineax.FunctionLinearOperator(helmholtz, jax.eval_shape(lambda: source))
        field = lineax.linear_solve(operator, source, lineax.GMRES(1e-5, 1e-5), throw=False)
        return jnp.sum(field.value**2)

    return lowered(jax.value_and_grad(misfit), *[grid.batch((batch, batch))] * 2)


@case(16384)
def ott_gromov_wasserstein(grid: Grid, batch: int) -> Lowered:
    """OTT's entropic Gromov-Wasserstein coupling of two point clouds."""

    def couple(x: Array, y: Array) -> Tree:
        clouds = map(ott.geometry.pointcloud.PointCloud, (x, y))
        solved = ott.solvers.quadratic.solve(*clouds, epsilon=0.1)
        return solved.reg_gw_cost, solved.matrix.argmax(1)

    return lowered(couple, grid.batch((batch, 50)), grid.batch((batch * 3 // 4, 30)))


@case(256, data=2)
def scipy_spectral_loss_dp2(grid: Grid, batch: int) -> Lowered:
    """The gradient of a loss on jax.scipy's short-time Fourier transforms of reverberant sound."""
    signal = import_module("jax.scipy.signal")

    def loss(response: Array, dry: Array, heard: Array) -> Array:
        wet = signal.fftconvolve(dry, response, "same", axes=1)

        def spectrum(sound: Array, window: int) -> Array:
            return jnp.log1p(abs(signal.stft(sound, nperseg=window, noverlap=window * 3 // 4)[2]))

        return sum(abs(spectrum(wet, n) - spectrum(heard, n)).mean() for n in (512, 2048))

    sound = grid.batch((batch, 480000))
    return lowered(jax.value_and_grad(loss), grid.batch((batch, 48000)), sound, sound)


@case(16)
def pix_registration(grid: Grid, batch: int) -> Lowered:
    """Warps images with jax.scipy's `map_coordinates`, and takes a step on PIX's SSIM."""
    side = 2048
    sample = partial(import_module("jax.scipy.ndimage").map_coordinates, order=1)

    def loss(flow: Array, moving: Array, fixed: Array) -> Array:
        places = jax.image.resize(flow, (batch, 2, side, side), "cubic") + jnp.indices((side, side))
        return -pix.ssim(jax.vmap(sample)(moving, places)[..., None], fixed[..., None]).mean()

    images = grid.batch((batch, side, side))
    return optax_step(grid, loss, grid.batch((batch, 2, 128, 128)), images, images)


@case(32768)
def ott_sinkhorn_grad(grid: Grid, batch: int) -> Lowered:
    """The gradient of OTT's Sinkhorn divergence between two point clouds."""
    solve = import_module("ott.tools.sinkhorn_divergence").sinkhorn_divergence

    def divergence(x: Array, y: Array) -> Array:
        return solve(ott.geometry.pointcloud.PointCloud, x, y, epsilon=0.1)[0]

    return lowered(jax.value_and_grad(divergence), *[grid.batch((batch, 64))] * 2)
