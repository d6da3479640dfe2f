"""Simulations of fluids and particles, and networks that learn them."""

from ...case import Lowered, Variant, case
from ...grid import Grid
from ...libraries import Array, Tree, i32, jax, jnp, lax
from ..published import cfd, diffrax, e3nn, eqx, exponax, hk, jax_md, jraph, pdequinox
from ..steps import equinox_parts, haiku_parts, lowered, optax_step, squared_error


@case(32)
def exponax_kolmogorov_grad(grid: Grid, batch: int) -> Lowered:
    """The gradient through a rollout of Exponax's spectral solver for Kolmogorov flow."""
    stepper = exponax.stepper.KolmogorovFlowVorticity(2, 6.28, 512, 0.01)

    def misfit(start: Array, seen: Array) -> Array:
        return squared_error(jax.vmap(exponax.rollout(stepper, 20))(start), seen)

    fields = grid.batch((batch, 1, 512, 512)), grid.batch((batch, 20, 1, 512, 512))
    return lowered(jax.value_and_grad(misfit), *fields)


@case(4)
def pdequinox_unet_3d(grid: Grid, batch: int) -> Lowered:
    """PDEquinox's U-Net in a periodic cube: a training step."""
    params, rebuild = equinox_parts(
        lambda key: pdequinox.arch.ClassicUNet(3, 4, 4, hidden_channels=32, num_levels=1, key=key)
    )

    def loss(params: Tree, x: Array, y: Array) -> Array:
        return squared_error(jax.vmap(rebuild(params))(x), y)

    fields = grid.batch((batch, 4, 128, 128, 128))
    return optax_step(grid, loss, params, fields, fields)


@case(16384, data=2)
def diffrax_sde_dp2(grid: Grid, batch: int) -> Lowered:
    """A neural SDE under diffrax's Heun method and a Brownian tree: a training step."""
    params, rebuild = equinox_parts(
        lambda key: [eqx.nn.MLP(64, out, 512, 1, jnp.tanh, key=key) for out in (64, 64 * 16)]
    )

    def loss(params: Tree, paths: Array, keys: Array) -> Array:
        drift, diffusion = rebuild(params)

        def solve(start: Array, key: Array) -> Array:
            noise = diffrax.VirtualBrownianTree(0, 1, 1e-3, (16,), key)
            terms = diffrax.MultiTerm(
                diffrax.ODETerm(lambda _, y, __: drift(y)),
                diffrax.ControlTerm(lambda _, y, __: diffusion(y).reshape(64, 16), noise),
            )
            at = diffrax.SaveAt(ts=jnp.linspace(0, 1, 100))
            options = {"saveat": at, "max_steps": 128, "throw": False}
            return diffrax.diffeqsolve(terms, diffrax.Heun(), 0, 1, 0.01, start, **options).ys

        return squared_error(jax.vmap(solve)(paths[:, 0], keys), paths)

    return optax_step(grid, loss, params, grid.batch((batch, 100, 64)), grid.keys(batch))


@case(16384)
def jaxmd_soft_spheres_fire(grid: Grid, batch: int) -> Lowered:
    """JAX-MD's FIRE minimiser on four packings of soft spheres, with all pairs."""
    displacement, shift = jax_md.space.periodic(20.0)
    energy = jax_md.energy.soft_sphere_pair(displacement)
    start, step = jax_md.minimize.fire_descent(energy, shift)

    def minimise(positions: Array) -> Tree:
        state = lax.fori_loop(0, 1000, lambda _, state: step(state), start(positions))
        return state.position, energy(state.position)

    return lowered(jax.vmap(minimise), grid.batch((4, batch, 3)))


@case(1024)
def diffrax_ode_checkpointed(grid: Grid, batch: int) -> Lowered:
    """A neural ODE under diffrax's adaptive Tsit5 and checkpointed adjoint: a training step."""
    params, rebuild = equinox_parts(
        lambda key: eqx.nn.MLP(512, 512, 2048, 2, jax.nn.softplus, key=key)
    )

    def loss(params: Tree, paths: Array) -> Array:
        def solve(start: Array) -> Array:
            term = diffrax.ODETerm(lambda _, y, __: rebuild(params)(y))
            options = {
                "saveat": diffrax.SaveAt(ts=jnp.linspace(0, 1, 32)),
                "stepsize_controller": diffrax.PIDController(1e-3, 1e-6),
                "max_steps": 256,
                "throw": False,
            }
            return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0.0, 1.0, 0.1, start, **options).ys

        return squared_error(jax.vmap(solve)(paths[:, 0]), paths)

    return optax_step(grid, loss, params, grid.batch((batch, 32, 512)))


@case(512)
def cfd_navier_stokes_3d(grid: Grid, batch: int) -> Lowered:
    """JAX-CFD's finite-volume Navier-Stokes solver in a periodic cube: a rollout."""
    box = cfd.grids.Grid((batch,) * 3, domain=((0, 6.28),) * 3)
    periodic = cfd.boundaries.periodic_boundary_conditions(3)

    def rollout(fields: Tree) -> Tree:
        velocity = tuple(
            cfd.grids.GridVariable(cfd.grids.GridArray(u, face, box), periodic)
            for u, face in zip(fields, box.cell_faces, strict=True)
        )
        step = cfd.equations.semi_implicit_navier_stokes(
            1.0, 1e-3, 1e-3, box, pressure_solve=cfd.pressure.solve_cg
        )
        return tuple(u.data for u in cfd.funcutils.repeated(step, 10)(velocity))

    return lowered(rollout, (grid.batch((batch,) * 3),) * 3, donate_argnums=0)


@case(16384)
def e3nn_convolution(grid: Grid, batch: int) -> Lowered:
    """An equivariant message-passing layer from e3nn's parts, trained on energies and forces."""
    irreps, linear = e3nn.Irreps("32x0e + 32x1o"), e3nn.haiku.Linear

    def energy(positions: Array, features: Array, senders: Array, receivers: Array) -> Array:
        vectors = e3nn.IrrepsArray("1o", positions[receivers] - positions[senders])
        harmonics = e3nn.spherical_harmonics([0, 1, 2], vectors, True)
        features = linear(irreps)(e3nn.IrrepsArray(irreps, features))
        messages = e3nn.tensor_product(features[senders], harmonics, filter_ir_out=irreps)
        radial = e3nn.bessel(e3nn.norm(vectors).array[:, 0], 8)
        mlp = e3nn.haiku.MultiLayerPerceptron((64, messages.irreps.num_irreps), jax.nn.silu)
        pooled = e3nn.scatter_sum(messages * mlp(radial), dst=receivers, output_size=batch)
        return linear("0e")(e3nn.tensor_square(linear("8x0e + 8x1o")(pooled))).array.sum()

    positions, index = grid.batch((batch, 3)), grid.batch((32 * batch,), i32)
    graph = positions, grid.batch((batch, irreps.dim)), index, index
    params, apply = haiku_parts(energy, *graph)

    def loss(params: Tree, forces: Array, *graph: Array) -> Array:
        energy, slope = jax.value_and_grad(apply, 1)(params, *graph)
        return energy**2 + jnp.mean((slope + forces) ** 2)

    return optax_step(grid, loss, params, positions, *graph)


@case(256, Variant({"data": 2}, 64), data=4)
def pdequinox_fno_dp4(grid: Grid, batch: int) -> Lowered:
    """PDEquinox's Fourier neural operator in two dimensions: a training step."""
    params, rebuild = equinox_parts(
        lambda key: pdequinox.arch.ClassicFNO(2, 3, 3, hidden_channels=64, num_modes=24, key=key)
    )

    def loss(params: Tree, x: Array, y: Array) -> Array:
        return squared_error(jax.vmap(rebuild(params))(x), y)

    fields = grid.batch((batch, 3, 256, 256))
    return optax_step(grid, loss, params, fields, fields)


@case(262144)
def jraph_graphnet(grid: Grid, batch: int) -> Lowered:
    """jraph's interaction networks with Haiku MLPs on one large mesh: a training step."""
    update = jraph.concatenated_args(
        lambda x: hk.LayerNorm(-1, True, True)(hk.nets.MLP([128, 128])(x))
    )

    def forward(graph: Tree, target: Array) -> Array:
        graph = jraph.GraphMapFeatures(hk.Linear(128), hk.Linear(128))(graph)
        for _ in range(3):
            new = jraph.InteractionNetwork(update, update)(graph)
            graph = graph._replace(nodes=graph.nodes + new.nodes, edges=graph.edges + new.edges)
        return squared_error(hk.Linear(3)(graph.nodes), target)

    index, count = grid.batch((8 * batch,), i32), grid.batch((1,), i32)
    features = grid.batch((batch, 16)), grid.batch((8 * batch, 4))
    data = jraph.GraphsTuple(*features, index, index, None, count, count), grid.batch((batch, 3))
    params, loss = haiku_parts(forward, *data)
    return optax_step(grid, loss, params, *data)
