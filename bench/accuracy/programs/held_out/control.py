"""Reinforcement learning, with its games and its physics."""

from ...case import Lowered, case
from ...grid import Grid
from ...libraries import Array, Tree, f32, i32, jax, jnp, lax
from ..published import distrax, hk, mctx, pgx, rlax
from ..steps import haiku_parts, lowered, optax_step


@case(8192)
def rlax_quantile_dqn(grid: Grid, batch: int) -> Lowered:
    """DQN's network for Atari in Haiku, under RLax's quantile regression: a training step."""

    def forward(frames: Array) -> Array:
        x = frames / 255
        for channels, size, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
            x = jax.nn.relu(hk.Conv2D(channels, size, stride, padding="VALID")(x))
        return hk.nets.MLP([512, 200 * 18])(hk.Flatten()(x)).reshape(batch, 200, 18)

    frames = grid.batch((batch, 84, 84, 4), "uint8")
    params, apply = haiku_parts(forward, frames)

    def loss(params: Tree, target: Tree, before: Array, after: Array, *moves: Array) -> Array:
        errors = jax.vmap(rlax.quantile_q_learning, (0, None, 0, 0, 0, 0, 0, None))
        levels = (jnp.arange(200) + 0.5) / 200
        ahead = apply(params, after), apply(target, after)
        return errors(apply(params, before), levels, *moves, *ahead, 1.0).mean()

    moves = grid.batch((batch,), i32), grid.batch((batch,)), grid.batch((batch,))
    return optax_step(grid, loss, params, grid.place(params), frames, frames, *moves)


@case(4096, data=2)
def mctx_muzero_dp2(grid: Grid, batch: int) -> Lowered:
    """mctx's MuZero search in a learnt model, with a Haiku convolution for its dynamics."""

    def dynamics(state: Array, action: Array) -> Tree:
        state += hk.Embed(18, 64)(action)[:, None, None]
        state = hk.LayerNorm(-1, True, True)(state + hk.Conv2D(64, 3)(jax.nn.relu(state)))
        out = hk.nets.MLP([256, 20])(hk.Flatten()(state))
        discount = jnp.full(batch, 0.997)
        return mctx.RecurrentFnOutput(
            reward=out[:, 0], discount=discount, prior_logits=out[:, 2:], value=out[:, 1]
        ), state

    state = grid.batch((batch, 6, 6, 64))
    params, apply = haiku_parts(dynamics, state, grid.batch((batch,), i32))

    def search(params: Tree, key: Array, logits: Array, value: Array, state: Array) -> Array:
        root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=state)
        found = mctx.muzero_policy(params, key, root, lambda p, _, a, s: apply(p, s, a), 200)
        return found.action_weights

    root = grid.batch((batch, 18)), grid.batch((batch,)), state
    return lowered(search, grid.place(params), grid.keys(), *root)


@case(16384, data=4)
def pgx_othello_actor_critic_dp4(grid: Grid, batch: int) -> Lowered:
    """Games of pgx's Othello, with Distrax's policy and RLax's advantages: a training step."""
    game = pgx.make("othello")
    params, apply = haiku_parts(
        lambda board: hk.nets.MLP([1024, 1024, 1024, 66])(hk.Flatten(-3)(board.astype(f32))),
        grid.batch((batch, 8, 8, 2), bool),
    )

    def loss(params: Tree, starts: Array, key: Array) -> Array:
        def move(state: Tree, key: Array) -> Tree:
            logits = apply(lax.stop_gradient(params), state.observation)[:, :65]
            action = distrax.Categorical(logits - 1e9 * ~state.legal_action_mask).sample(seed=key)
            after = jax.vmap(game.step)(state, action)
            return after, (state.observation, action, after.rewards[:, 0])

        keys = jax.random.split(key, 64)
        _, (boards, actions, rewards) = lax.scan(move, jax.vmap(game.init)(starts), keys)
        out = apply(params, boards)
        advantages = jax.vmap(rlax.truncated_generalized_advantage_estimation, (1, 1, None, 1), 1)(
            rewards[:-1], jnp.ones_like(rewards[:-1]), 0.95, out[..., 65]
        )
        policy = distrax.Categorical(out[:-1, :, :65])
        gain = policy.log_prob(actions[:-1]) * lax.stop_gradient(advantages)
        return jnp.mean(advantages**2 - gain - 0.01 * policy.entropy())

    return optax_step(grid, loss, params, grid.keys(batch), grid.keys())
