"""Recurrences and scans over time."""

from ..case import Case, Lowered, Variant
from ..grid import ROWS, Grid
from ..libraries import Array, Tree, bf16, f32, i32, jax, jnp, lax, nn, optax
from . import layers
from .modules import Compact
from .training import cross_entropy, initial, training_step


def lstm(grid: Grid, batch: int) -> Lowered:
    """A two-layer LSTM language model in Linen."""

    def network(tokens: Array) -> Array:
        x = nn.Embed(10000, 1024)(tokens)
        for _ in range(2):
            x = nn.RNN(nn.OptimizedLSTMCell(2048))(x)
        return nn.Dense(10000)(x)

    def loss(params: Tree, tokens: Array) -> Array:
        return cross_entropy(model.apply(params, tokens[:, :-1]), tokens[:, 1:])

    model, tokens = Compact(network), grid.array((batch, 257), i32, ROWS)
    params = grid.by_size(initial(model, tokens))
    return training_step(grid, loss, optax.adagrad(0.1), params, tokens)


def speech(grid: Grid, batch: int) -> Lowered:
    """A strided convolution and a bidirectional GRU under the CTC loss."""

    def network(frames: Array) -> Array:
        x = nn.relu(nn.Conv(1024, (11,), 2)(frames))
        x = nn.Bidirectional(nn.RNN(nn.GRUCell(1024)), nn.RNN(nn.GRUCell(1024)))(x)
        return nn.Dense(1024)(x)

    def loss(params: Tree, data: Tree) -> Array:
        logits, labels = model.apply(params, data["frames"]), data["labels"]
        unpadded = jnp.zeros(logits.shape[:2])
        return optax.ctc_loss(logits, unpadded, labels, (labels == 0).astype(f32)).mean()

    model, frames = Compact(network), grid.array((batch, 1600, 80), f32, ROWS)
    data = {"frames": frames, "labels": grid.array((batch, 200), i32, ROWS)}
    return training_step(grid, loss, optax.adam(1e-3), grid.by_size(initial(model, frames)), data)


def selective_scan(grid: Grid, batch: int) -> Lowered:
    """Selective state-space layers by an associative scan, scanned with remat."""

    def combine(early: Tree, late: Tree) -> Tree:
        return early[0] * late[0], early[1] * late[0] + late[1]

    def layer(w: Tree, x: Array) -> Array:
        u, gate = jnp.split(layers.normalise(x) @ w["up"], 2, -1)
        write, read = jnp.split(u @ w["select"], 2, -1)
        step = jax.nn.softplus(u)[..., None]
        terms = jnp.exp(-step * w["decay"]), step * u[..., None] * write[:, :, None]
        states = lax.associative_scan(combine, terms, axis=1)[1]
        return x + (jnp.einsum("btdn,btn->btd", states, read) * jax.nn.silu(gate)) @ w["down"]

    def loss(weights: Tree, x: Array) -> Array:
        return jnp.square(layers.through(jax.checkpoint(layer), weights, x) - x).mean()

    shapes = {"up": (1024, 4096), "select": (2048, 32), "decay": (2048, 16), "down": (2048, 1024)}
    weights = grid.by_size({name: grid.array((24, *shape)) for name, shape in shapes.items()})
    x = grid.array((batch, 128, 1024), f32, ROWS)
    return training_step(grid, loss, optax.adamw(1e-3), weights, x)


def long_convolution(grid: Grid, batch: int) -> Lowered:
    """Diagonal state-space layers applied as convolutions, by FFT."""

    def layer(w: Tree, x: Array) -> Array:
        length = x.shape[1]
        powers = jnp.exp(lax.complex(-w["decay"], w["turn"]) * jnp.arange(length)[:, None, None])
        kernel = jnp.fft.rfft((powers * w["read"]).sum(-1).real, 2 * length, 0)
        y = jnp.fft.irfft(jnp.fft.rfft(x, 2 * length, 1) * kernel, axis=1)[:, :length]
        return x + jax.nn.glu(jax.nn.gelu(y) @ w["mix"])

    def loss(weights: Tree, data: Tree) -> Array:
        return cross_entropy(layers.through(layer, weights, data["x"]).mean(1), data["labels"])

    weights = {name: grid.array((6, 256, 32)) for name in ("decay", "turn", "read")}
    weights["mix"] = grid.array((6, 256, 512))
    data = {"x": grid.array((batch, 8192, 256), f32, ROWS), "labels": grid.array((batch,), i32)}
    return training_step(grid, loss, optax.adam(1e-3), weights, data)


def linear_attention(grid: Grid, batch: int) -> Lowered:
    """Chunked linear attention: dense within a chunk, with a running state between chunks."""

    def chunk(state: Array, qkv: Tree) -> Tree:
        q, k, v = qkv
        within = jnp.einsum("bhts,bshw->bthw", jnp.tril(jnp.einsum("bthw,bshw->bhts", q, k)), v)
        before = jnp.einsum("bthk,bhkw->bthw", q, state.astype(bf16))
        return 0.9 * state + jnp.einsum("bshk,bshw->bhkw", k, v), within + before

    def attend(q: Array, k: Array, v: Array) -> Array:
        count, _, heads, width = q.shape
        chunks = [jnp.moveaxis(x.reshape(count, -1, 256, heads, width), 1, 0) for x in (q, k, v)]
        out = lax.scan(chunk, jnp.zeros((count, heads, width, width)), chunks)[1]
        return jnp.moveaxis(out, 0, 1).reshape(q.shape)

    def loss(blocks: Tree, x: Array) -> Array:
        for weights in blocks:
            x = grid.constrain(layers.block(weights, x, attend), ROWS)
        return jnp.square(x.astype(f32)).mean()

    blocks = [layers.block_weights(grid, [], 2048, 16, f32)] * 2
    x = grid.array((batch, 8192, 2048), bf16, ROWS)
    return training_step(grid, loss, optax.adam(1e-3), blocks, x)


def policy_gradient(grid: Grid, batch: int) -> Lowered:
    """Rolls out many environments, discounts their rewards, and trains on shuffled minibatches."""

    def improve(policy: Tree, worlds: Array, key: Array) -> Tree:
        def act(world: Array, key: Array) -> Tree:
            action = jax.random.categorical(key, layers.mlp(policy, world, jnp.tanh))
            after = 0.99 * jnp.roll(world, 1, 1) + jax.nn.one_hot(action, world.shape[1])
            return after, (world, action, -jnp.square(after).mean(1))

        def discount(later: Array, reward: Array) -> Tree:
            return (reward + 0.99 * later,) * 2

        def loss(policy: Tree, seen: Array, actions: Array, returns: Array) -> Array:
            scores = jax.nn.log_softmax(layers.mlp(policy, seen, jnp.tanh))
            return -(jnp.take_along_axis(scores, actions[:, None], 1)[:, 0] * returns).mean()

        def learn(policy: Tree, minibatch: Tree) -> Tree:
            grads = jax.grad(loss)(policy, *minibatch)
            return jax.tree.map(lambda w, g: w - 1e-3 * g, policy, grads), None

        worlds, (seen, actions, rewards) = lax.scan(act, worlds, jax.random.split(key, 128))
        returns = lax.scan(discount, jnp.zeros(len(worlds)), rewards, reverse=True)[1]
        order = jax.random.permutation(key, returns.size).reshape(8, -1)
        shuffled = [lax.collapse(x, 0, 2)[order] for x in (seen, actions, returns)]
        return lax.scan(learn, policy, shuffled)[0], worlds

    policy = layers.mlp_weights(grid, [256, 1024, 1024, 18])
    return jax.jit(improve, donate_argnums=1).lower(policy, grid.array((batch, 256)), grid.key())


CASES = [
    Case("lstm-dp4", lstm, 512, {"data": 4}, triton=False, variants=(Variant({"data": 4}, 1024),)),
    Case("speech-gru-ctc", speech, 64, triton=False, tpu="v5e"),
    Case("selective-scan-fsdp4", selective_scan, 256, {"fsdp": 4}, tpu="v6e"),
    Case("long-convolution", long_convolution, 32),
    Case("linear-attention-dp2-tp2", linear_attention, 8, {"data": 2, "tensor": 2}, triton=False),
    Case("policy-gradient", policy_gradient, 16384, triton=False),
]
