"""Probabilistic models, and inference in them."""

from importlib import import_module

from ...case import Lowered, case
from ...grid import Grid
from ...libraries import Array, Tree, i32, jax, jnp, lax, optax
from ..published import (
    blackjax,
    dist,
    distrax,
    eqx,
    gpjax,
    hk,
    numpyro,
)
from ..steps import (
    haiku_parts,
    lowered,
    optax_step,
)


@case(256, data=4)
def dynamax_hmm_em_dp4(grid: Grid, batch: int) -> Lowered:
    """Dynamax's hidden Markov model with Gaussian emissions: one round of EM."""
    hmm = import_module("dynamax.hidden_markov_model").GaussianHMM(64, 32)
    params, properties = hmm.initialize(jax.random.key(0))

    def em_step(params: Tree, emissions: Array) -> Tree:
        stats, likelihoods = jax.vmap(lambda x: hmm.e_step(params, x))(emissions)
        state = hmm.initialize_m_step_state(params, properties)
        return hmm.m_step(params, properties, stats, state)[0], likelihoods.sum()

    return lowered(em_step, grid.place(params), grid.batch((batch, 4096, 32)))


@case(128)
def dynamax_kalman_smoother(grid: Grid, batch: int) -> Lowered:
    """Dynamax's Kalman smoother over a batch of series, each with parameters of its own."""
    model = import_module("dynamax.linear_gaussian_ssm").LinearGaussianSSM(64, 32)
    keys = grid.keys(batch)
    params = jax.eval_shape(jax.vmap(lambda key: model.initialize(key)[0]), keys)

    def smooth(params: Tree, emissions: Array) -> Tree:
        posterior = model.smoother(params, emissions)
        return posterior.smoothed_means, posterior.marginal_loglik

    return lowered(jax.vmap(smooth), grid.place(params), grid.batch((batch, 2048, 32)))


@case(65536)
def flowjax_spline_flow(grid: Grid, batch: int) -> Lowered:
    """FlowJAX's masked autoregressive flow with splines: a step of maximum likelihood."""
    flow = import_module("flowjax.flows").masked_autoregressive_flow(
        jax.random.key(0),
        base_dist=import_module("flowjax.distributions").Normal(jnp.zeros(64)),
        transformer=import_module("flowjax.bijections").RationalQuadraticSpline(
            knots=8, interval=4
        ),
        flow_layers=5,
        nn_width=256,
    )
    params, static = eqx.partition(flow, eqx.is_inexact_array)

    def loss(params: Tree, x: Array) -> Array:
        return -eqx.combine(params, static).log_prob(x).mean()

    return optax_step(grid, loss, params, grid.batch((batch, 64)))


@case(4096, data=4)
def blackjax_nuts_dp4(grid: Grid, batch: int) -> Lowered:
    """BlackJAX's NUTS on a logistic regression: many chains, each drawing 100 samples."""

    def chain(key: Array, start: Array, x: Array, y: Array) -> Array:
        def density(w: Array) -> Array:
            return -optax.sigmoid_binary_cross_entropy(x @ w, y).sum() - w @ w / 2

        nuts = blackjax.nuts(density, 1e-2, jnp.ones(len(start)))

        def draw(state: Tree, key: Array) -> Tree:
            state, _ = nuts.step(key, state)
            return state, state.position

        return lax.scan(draw, nuts.init(start), jax.random.split(key, 100))[1]

    data = grid.array((500000, 512)), grid.array((500000,))
    chains = jax.vmap(chain, (0, 0, None, None))
    return lowered(chains, grid.keys(batch), grid.batch((batch, 512)), *data)


@case(24576)
def blackjax_svgd(grid: Grid, batch: int) -> Lowered:
    """BlackJAX's Stein variational gradient descent, with its median heuristic: one step."""
    svgd = blackjax.svgd(jax.grad(lambda x: -jnp.sum(jnp.cosh(x))), optax.adam(1e-2))
    state = jax.eval_shape(
        lambda x: svgd.init(x, {"length_scale": jnp.ones(())}), grid.batch((batch, 32))
    )
    return lowered(svgd.step, grid.place(state))


@case(24576)
def gpjax_marginal_likelihood(grid: Grid, batch: int) -> Lowered:
    """GPJax's exact Gaussian process with a Matern kernel: a step on its marginal likelihood."""
    kernel = gpjax.kernels.Matern52(lengthscale=jnp.ones(8))
    prior = gpjax.Prior(kernel=kernel, mean_function=gpjax.mean_functions.Constant())
    params, static = eqx.partition(prior * gpjax.likelihoods.Gaussian(), eqx.is_inexact_array)

    def loss(params: Tree, x: Array, y: Array) -> Array:
        model = import_module("paramax").unwrap(eqx.combine(params, static))
        return -gpjax.objectives.conjugate_mll(model, gpjax.Dataset(x, y))

    return optax_step(grid, loss, params, grid.batch((batch, 8)), grid.batch((batch, 1)))


@case(8192)
def distrax_mixture_density(grid: Grid, batch: int) -> Lowered:
    """A Haiku network that predicts Distrax's mixture of full Gaussians: a training step."""
    parts, width = 64, 32

    def forward(x: Array, y: Array) -> Array:
        hidden = hk.nets.MLP([1024, 1024], activate_final=True)(x)
        means = hk.Linear(parts * width)(hidden).reshape(batch, parts, width)
        scales = hk.Linear(parts * width**2)(hidden).reshape(batch, parts, width, width)
        mixture = distrax.MixtureSameFamily(
            distrax.Categorical(hk.Linear(parts)(hidden)),
            distrax.MultivariateNormalTri(means, jnp.tril(scales) + jnp.eye(width)),
        )
        return -mixture.log_prob(y).mean()

    data = grid.batch((batch, 256)), grid.batch((batch, width))
    params, loss = haiku_parts(forward, *data)
    return optax_step(grid, loss, params, *data)


@case(262144, data=4)
def numpyro_svi_dp4(grid: Grid, batch: int) -> Lowered:
    """NumPyro's SVI update for a negative-binomial factor model, with rows split over devices."""
    genes, factors, infer = 2048, 64, numpyro.infer

    def model(covariates: Array, counts: Array) -> None:
        loadings = numpyro.sample("loadings", dist.Normal().expand((factors, genes)).to_event())
        spread = numpyro.sample("spread", dist.LogNormal().expand((genes,)).to_event())
        with numpyro.plate("rows", len(counts)):
            likelihood = dist.NegativeBinomial2(jnp.exp(covariates @ loadings), spread)
            numpyro.sample("counts", likelihood.to_event(1), obs=counts)

    guide = infer.autoguide.AutoNormal(model)
    svi = infer.SVI(model, guide, numpyro.optim.Adam(1e-3), infer.Trace_ELBO(8))
    state = svi.init(jax.random.key(0), jnp.zeros((4, factors)), jnp.zeros((4, genes), i32))
    data = grid.batch((batch, factors)), grid.batch((batch, genes), i32)
    return lowered(svi.update, grid.place(state), *data)
