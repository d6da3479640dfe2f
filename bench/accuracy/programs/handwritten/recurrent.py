"""Recurrences and scans over time."""

from ...case import Lowered, Variant, case
from ...grid import ROWS, Grid
from ...libraries import Array, Tree, bf16, f32, i32, jnp, lax, nn, optax
from ..steps import cross_entropy
from . import layers
from .modules import Compact
from .training import initial, training_step


@case(512, Variant({"data": 4}, 1024), triton=False, data=4)
def lstm_dp4(grid: Grid, batch: int) -> Lowered:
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


@case(8, triton=False, data=2, tensor=2)
def linear_attention_dp2_tp2(grid: Grid, batch: int) -> Lowered:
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
