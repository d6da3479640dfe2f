"""Probabilistic models, and inference in them."""

from functools import partial
from importlib import import_module

from ...case import Lowered, case
from ...grid import Grid
from ...libraries import Array, Tree, i32, jax, jnp
from ..published import (
    blackjax,
    dist,
    eqx,
    gpjax,
    numpyro,
)
from ..steps import (
    lowered,
    optax_step,
)


@case(64)
def dynamax_parallel_hmm(grid: Grid, batch: int) -> Lowered:
    """Dynamax's smoother for hidden Markov models, by an associative scan."""
    smoother = import_module("dynamax.hidden_markov_model").parallel_hmm_smoother

    def smooth(start: Array, transitions: Array, likelihoods: Array) -> Array:
        return smoother(start, transitions, likelihoods).smoothed_probs

    inputs = grid.array((128,)), grid.array((128, 128)), grid.batch((batch, 256, 128))
    return lowered(jax.vmap(smooth, (None, None, 0)), *inputs)


@case(2048, data=2)
def dynamax_extended_kalman_dp2(grid: Grid, batch: int) -> Lowered:
    """The gradient of the likelihood from Dynamax's extended Kalman filter, for Lorenz 96."""
    nonlinear = import_module("dynamax.nonlinear_gaussian_ssm")

    def misfit(forcing: Array, series: Array) -> Array:
        def advance(x: Array) -> Array:
            return x + 0.01 * ((jnp.roll(x, -1) - jnp.roll(x, 2)) * jnp.roll(x, 1) - x + forcing)

        params = nonlinear.ParamsNLGSSM(
            jnp.zeros(40), jnp.eye(40), advance, jnp.eye(40), lambda x: x[::2], jnp.eye(20)
        )
        filtered = jax.vmap(partial(nonlinear.extended_kalman_filter, params))(series)
        return -filtered.marginal_loglik.sum()

    return lowered(jax.value_and_grad(misfit), grid.array((40,)), grid.batch((batch, 200, 20)))


@case(131072, data=4)
def flowjax_coupling_vi_dp4(grid: Grid, batch: int) -> Lowered:
    """FlowJAX's conditional coupling flow: a step on the divergence of its own samples."""
    flow = import_module("flowjax.flows").coupling_flow(
        jax.random.key(0),
        base_dist=import_module("flowjax.distributions").Normal(jnp.zeros(256)),
        cond_dim=64,
        nn_width=1024,
        nn_depth=2,
        invert=False,
    )
    params, static = eqx.partition(flow, eqx.is_inexact_array)

    def loss(params: Tree, key: Array, condition: Array) -> Array:
        x, density = eqx.combine(params, static).sample_and_log_prob(key, condition=condition)
        return jnp.mean(density - jax.scipy.stats.t.logpdf(x, 4).sum(1))

    return optax_step(grid, loss, params, grid.keys(), grid.batch((batch, 64)))


@case(16384)
def blackjax_tempered_smc(grid: Grid, batch: int) -> Lowered:
    """BlackJAX's adaptive tempered SMC with HMC moves, on a Poisson regression: one step."""

    def step(key: Array, particles: Array, x: Array, counts: Array) -> Tree:
        moves = {"step_size": 1e-2, "inverse_mass_matrix": jnp.ones(128)}
        smc = blackjax.adaptive_tempered_smc(
            lambda w: -w @ w / 2,
            lambda w: jax.scipy.stats.poisson.logpmf(counts, jnp.exp(x @ w)).sum(),
            blackjax.hmc.build_kernel(),
            blackjax.hmc.init,
            blackjax.smc.extend_params(moves | {"num_integration_steps": 10}),
            import_module("blackjax.smc.resampling").systematic,
            0.5,
        )
        return smc.step(key, smc.init(particles))[0]

    data = grid.array((65536, 128)), grid.array((65536,))
    return lowered(step, grid.keys(), grid.batch((batch, 128)), *data)


@case(131072)
def gpjax_sparse_elbo(grid: Grid, batch: int) -> Lowered:
    """GPJax's collapsed bound with 2,048 inducing points: a training step."""
    kernel = gpjax.kernels.RBF(lengthscale=jnp.ones(16))
    prior = gpjax.Prior(kernel=kernel, mean_function=gpjax.mean_functions.Zero())
    family = gpjax.variational_families.CollapsedVariationalGaussian(
        prior * gpjax.likelihoods.Gaussian(), jnp.ones((2048, 16))
    )
    params, static = eqx.partition(family, eqx.is_inexact_array)

    def loss(params: Tree, x: Array, y: Array) -> Array:
        model = import_module("paramax").unwrap(eqx.combine(params, static))
        return -gpjax.objectives.collapsed_elbo(model, gpjax.Dataset(x, y))

    return optax_step(grid, loss, params, grid.batch((batch, 16)), grid.batch((batch, 1)))


@case(256)
def numpyro_predictive(grid: Grid, batch: int) -> Lowered:
    """NumPyro's posterior predictive for a hierarchical model, with its intervals."""

    def model(group: Array, x: Array) -> None:
        slopes = numpyro.sample("slopes", dist.Normal().expand((1000, 8)).to_event())
        scale = numpyro.sample("scale", dist.HalfNormal())
        numpyro.sample("y", dist.StudentT(4, jnp.sum(slopes[group] * x, -1), scale))

    def predict(key: Array, draws: Tree, group: Array, x: Array) -> Array:
        y = numpyro.infer.Predictive(model, draws, parallel=True)(key, group, x)["y"]
        return jnp.quantile(y, jnp.array([0.05, 0.5, 0.95]), axis=0)

    draws = {"slopes": grid.batch((batch, 1000, 8)), "scale": grid.batch((batch,))}
    return lowered(predict, grid.keys(), draws, grid.array((500000,), i32), grid.array((500000, 8)))
