"""Reinforcement learning, with its games and its physics."""

from pathlib import Path

from ...case import Lowered, case
from ...grid import Grid, by_rows
from ...libraries import Array, Tree, f32, i32, jax, jnp, lax, optax
from ..published import hk, mctx, mjx, mujoco, pgx, rlax
from ..steps import haiku_parts, lowered, optax_step


@case(256, data=4)
def rlax_impala_dp4(grid: Grid, batch: int) -> Lowered:
    """A Haiku network for Atari with an LSTM, under RLax's V-trace: a step of RMSprop."""

    def forward(frames: Array, actions: Array, rewards: Array, behaviour: Array) -> Array:
        x = frames.reshape(-1, 84, 84, 4) / 255
        for channels in (16, 32):
            x = hk.max_pool(hk.Conv2D(channels, 3)(x), (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
            x += hk.Conv2D(channels, 3)(jax.nn.relu(hk.Conv2D(channels, 3)(jax.nn.relu(x))))
        x, core = hk.Linear(256)(x.reshape(batch, 80, -1)), hk.LSTM(256)
        x, _ = hk.dynamic_unroll(core, x, core.initial_state(batch), time_major=False)
        logits, values = hk.Linear(18)(x)[:, :-1], hk.Linear(1)(x)[..., 0]
        ratios = rlax.categorical_importance_sampling_ratios(logits, behaviour, actions)
        trace = jax.vmap(rlax.vtrace_td_error_and_advantage)(
            values[:, :-1], values[:, 1:], rewards, jnp.full_like(rewards, 0.99), ratios
        )
        weights = jnp.ones_like(rewards)
        policy = jax.vmap(rlax.policy_gradient_loss)(logits, actions, trace.pg_advantage, weights)
        return policy.mean() + jnp.mean(trace.errors**2)

    frames, actions = grid.batch((batch, 80, 84, 84, 4), "uint8"), grid.batch((batch, 79), i32)
    data = frames, actions, grid.batch((batch, 79)), grid.batch((batch, 79, 18))
    params, loss = haiku_parts(forward, *data)
    return optax_step(grid, loss, params, *data, optimizer=optax.rmsprop(1e-3))


@case(16384)
def pgx_go_rollout(grid: Grid, batch: int) -> Lowered:
    """A Haiku policy plays pgx's 9 x 9 Go against itself, and the observations are kept."""
    game = pgx.make("go_9x9")

    def policy(board: Array) -> Array:
        x = jax.nn.relu(hk.Conv2D(128, 3)(board.astype(f32)))
        return hk.Linear(82)(hk.Flatten()(jax.nn.relu(hk.Conv2D(128, 3)(x))))

    params, apply = haiku_parts(policy, grid.batch((batch, 9, 9, 17), bool))

    def play(params: Tree, key: Array) -> Tree:
        def move(state: Tree, key: Array) -> Tree:
            logits = jnp.where(state.legal_action_mask, apply(params, state.observation), -1e9)
            action = jax.random.categorical(key, logits)
            return jax.vmap(game.step)(state, action), (state.observation, action, state.rewards)

        start = jax.vmap(game.init)(jax.random.split(key, batch))
        return lax.scan(move, start, jax.random.split(key, 64))[1]

    return lowered(play, grid.place(params), grid.keys())


@case(65536)
def mjx_humanoid(grid: Grid, batch: int) -> Lowered:
    """MuJoCo MJX steps many humanoids, with contacts."""
    path = Path(mjx.__file__).with_name("test_data") / "humanoid" / "humanoid.xml"
    model = mjx.put_model(mujoco.MjModel.from_xml_path(str(path)))

    def rollout(pose: Array, controls: Array) -> Tree:
        def step(data: Tree, control: Array) -> Tree:
            data = mjx.step(model, data.replace(ctrl=control))
            return data, data.qpos

        return lax.scan(step, mjx.make_data(model).replace(qpos=pose), controls)[1]

    inputs = grid.batch((batch, model.nq)), grid.batch((batch, 20, model.nu))
    return lowered(jax.vmap(rollout), *inputs)


@case(262144, data=8)
def mctx_connect_four_dp8(grid: Grid, batch: int) -> Lowered:
    """mctx's Gumbel MuZero search in pgx's Connect Four, with a Haiku MLP."""
    game = pgx.make("connect_four")
    state = jax.eval_shape(lambda: jax.vmap(game.init)(jax.random.split(jax.random.key(0), batch)))
    params, apply = haiku_parts(
        lambda x: hk.nets.MLP([1024, 1024, 8])(hk.Flatten()(x.astype(f32))), state.observation
    )

    def evaluate(params: Tree, state: Tree) -> Tree:
        out = apply(params, state.observation)
        return {"prior_logits": out[:, :7], "value": jnp.tanh(out[:, 7])}

    def expand(params: Tree, _: Array, action: Array, state: Tree) -> Tree:
        player, state = state.current_player, jax.vmap(game.step)(state, action)
        reward = state.rewards[jnp.arange(batch), player]
        discount = jnp.where(state.terminated, 0.0, -1.0)
        out = mctx.RecurrentFnOutput(reward=reward, discount=discount, **evaluate(params, state))
        return out, state

    def search(params: Tree, key: Array, state: Tree) -> Tree:
        root = mctx.RootFnOutput(**evaluate(params, state), embedding=state)
        out = mctx.gumbel_muzero_policy(params, key, root, expand, 400, ~state.legal_action_mask)
        return out.action, out.action_weights

    return lowered(search, grid.place(params), grid.keys(), grid.place(state, by_rows))
