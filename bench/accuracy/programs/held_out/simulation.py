"""Simulations and solvers, and networks that learn them."""

from importlib import import_module

from ...case import Lowered, case
from ...grid import Grid
from ...libraries import Array, Tree, i32, jax, jnp
from ..published import (
    cfd,
    diffrax,
    exponax,
    hk,
    jraph,
    optimistix,
    pdequinox,
    pix,
)
from ..steps import (
    cross_entropy,
    equinox_parts,
    haiku_parts,
    lowered,
    optax_step,
    squared_error,
)


@case(16, data=2)
def exponax_burgers_dp2(grid: Grid, batch: int) -> Lowered:
    """Exponax's fourth-order spectral solver for Burgers' equation in a cube: a rollout."""

    def rollout(start: Array) -> Array:
        stepper = exponax.stepper.Burgers(3, 1.0, 192, 0.001, order=4)
        return jax.vmap(exponax.repeat(stepper, 100))(start)

    return lowered(rollout, grid.batch((batch, 3, 192, 192, 192)))


@case(64)
def pdequinox_dilated_rollout(grid: Grid, batch: int) -> Lowered:
    """PDEquinox's dilated ResNet, unrolled over five steps of time: a training step."""
    params, rebuild = equinox_parts(
        lambda key: pdequinox.arch.DilatedResNet(
            2, 2, 2, hidden_channels=48, num_blocks=1, dilation_rates=(1, 2, 4), key=key
        )
    )

    def loss(params: Tree, start: Array, paths: Array) -> Array:
        return squared_error(jax.vmap(exponax.rollout(rebuild(params), 5))(start), paths)

    fields = grid.batch((batch, 2, 192, 192)), grid.batch((batch, 5, 2, 192, 192))
    return optax_step(grid, loss, params, *fields)


@case(16384)
def diffrax_stiff_kinetics(grid: Grid, batch: int) -> Lowered:
    """Diffrax's implicit Kvaerno3 on many reaction networks of 128 species."""

    def solve(rates: Array, start: Array) -> Array:
        term = diffrax.ODETerm(lambda _, y, __: y * (rates @ y) - y)
        options = {
            "saveat": diffrax.SaveAt(ts=jnp.linspace(0, 10, 50)),
            "stepsize_controller": diffrax.PIDController(1e-4, 1e-6),
            "throw": False,
        }
        return diffrax.diffeqsolve(term, diffrax.Kvaerno3(), 0, 10, None, start, **options).ys

    return lowered(jax.vmap(solve, (None, 0)), grid.array((128, 128)), grid.batch((batch, 128)))


@case(4096)
def cfd_decay_grad(grid: Grid, batch: int) -> Lowered:
    """The gradient through JAX-CFD's finite volumes in a periodic square, with checkpoints."""
    box = cfd.grids.Grid((batch,) * 2, domain=((0, 6.28),) * 2)
    periodic = cfd.boundaries.periodic_boundary_conditions(2)

    def energy(fields: Tree) -> Array:
        velocity = tuple(
            cfd.grids.GridVariable(cfd.grids.GridArray(u, face, box), periodic)
            for u, face in zip(fields, box.cell_faces, strict=True)
        )
        step = cfd.equations.semi_implicit_navier_stokes(1.0, 1e-3, 1e-3, box)
        ends = cfd.funcutils.repeated(jax.checkpoint(step), 16)(velocity)
        return sum(jnp.mean(u.data**2) for u in ends)

    return lowered(jax.grad(energy), (grid.batch((batch,) * 2),) * 2)


@case(1 << 21)
def ott_k_means(grid: Grid, batch: int) -> Lowered:
    """OTT's k-means, from four random starts."""
    k_means = import_module("ott.tools.k_means").k_means

    def cluster(key: Array, points: Array) -> Tree:
        found = k_means(points, 256, init="random", n_init=4, rng=key)
        return found.centroids, found.assignment

    return lowered(cluster, grid.keys(), grid.batch((batch, 64)))


@case(1 << 20)
def jraph_gat(grid: Grid, batch: int) -> Lowered:
    """jraph's graph attention with Haiku's layers, on one large graph: a training step."""

    def forward(graph: Tree, labels: Array) -> Array:
        for width in (128, 128, 40):
            graph = jraph.GAT(
                hk.Linear(width),
                lambda sent, got, _: jax.nn.leaky_relu(hk.Linear(1)(jnp.hstack([sent, got]))),
                jax.nn.elu,
            )(graph)
        return cross_entropy(graph.nodes, labels)

    index, count = grid.batch((8 * batch,), i32), grid.batch((1,), i32)
    graph = jraph.GraphsTuple(grid.batch((batch, 100)), None, index, index, None, count, count)
    params, loss = haiku_parts(forward, graph, grid.batch((batch,), i32))
    return optax_step(grid, loss, params, graph, grid.batch((batch,), i32))


@case(4096)
def optimistix_deconvolution(grid: Grid, batch: int) -> Lowered:
    """Optimistix's L-BFGS removes PIX's Gaussian blur from a large image."""

    def misfit(image: Array, seen: Array) -> Array:
        edges = jnp.diff(image, axis=0)[:, 1:] ** 2 + jnp.diff(image, axis=1)[1:] ** 2
        return squared_error(pix.gaussian_blur(image, 3.0, 15), seen) + jnp.sqrt(edges + 1).mean()

    def restore(seen: Array) -> Array:
        solver = optimistix.LBFGS(1e-5, 1e-5)
        return optimistix.minimise(misfit, solver, seen, seen, throw=False).value

    return lowered(restore, grid.batch((batch, 6144, 3)))
