"""Gathers, scatters and sorts: experts, a graph and a radiance field."""

from ...case import Lowered, case
from ...grid import ROWS, Grid, specs
from ...libraries import Array, Tree, bf16, f32, i32, jax, jnp, lax, optax
from . import layers
from .training import training_step


def expert_weights(grid: Grid, experts: int, width: int, hidden: int) -> Tree:
    return {
        "router": grid.array((width, experts)),
        "up": grid.array((experts, width, hidden), f32, "expert", None, "tensor"),
        "down": grid.array((experts, hidden, width), f32, "expert", "tensor"),
    }


def run_experts(weights: Tree, x: Array) -> Array:
    """`x` is [..., expert, slot, width]."""
    hidden = jax.nn.gelu(jnp.einsum("...esd,edf->...esf", x, weights["up"].astype(bf16)))
    return jnp.einsum("...esf,efd->...esd", hidden, weights["down"].astype(bf16))


@case(32, data=2, tensor=4)
def sorted_experts_dp2_tp4(grid: Grid, batch: int) -> Lowered:
    """Tokens sorted by expert into slots of fixed capacity, with experts split by tensor."""

    def route(weights: Tree, x: Array) -> Array:
        gains, chosen = lax.top_k(jax.nn.softmax(x @ weights["router"]), 2)
        order = jnp.argsort(chosen.ravel())
        expert, token = chosen.ravel()[order], order // 2
        slot = jnp.arange(order.size) - jnp.searchsorted(expert, jnp.arange(16))[expert]
        slots = jnp.zeros((16, order.size // 12, x.shape[1]), bf16).at[expert, slot].set(x[token])
        results = run_experts(weights, slots)[expert, slot]
        return x.at[token].add(results * gains.ravel()[order, None].astype(bf16))

    def loss(weights: Tree, x: Array) -> Array:
        return jnp.square(jax.vmap(route, (None, 0))(weights, x).astype(f32)).mean()

    x = grid.array((batch, 3072, 2048), bf16, ROWS)
    return training_step(grid, loss, optax.adam(1e-3), expert_weights(grid, 16, 2048, 8192), x)


@case(32, expert=8)
def exchanged_experts_ep8(grid: Grid, batch: int) -> Lowered:
    """Experts that choose their tokens, which travel by all-to-all under shard_map."""

    def local_loss(weights: Tree, x: Array) -> Array:
        x = x.reshape(-1, x.shape[-1])
        gains, tokens = lax.top_k(jax.nn.softmax(x @ weights["router"]).T, len(x) // 16)
        arrived = lax.all_to_all(x[tokens], "expert", 0, 1, tiled=True)
        returned = lax.all_to_all(run_experts(weights, arrived), "expert", 1, 0, tiled=True)
        y = x.at[tokens].add(returned * gains[..., None].astype(bf16))
        return lax.pmean(jnp.square(y.astype(f32)).mean(), "expert")

    weights = expert_weights(grid, 32, 4096, 4096)
    x = grid.array((batch, 4096, 4096), bf16, "expert")
    loss = grid.manual(local_loss, specs((weights, x)), grid.spec())
    return training_step(grid, loss, optax.adamw(1e-3), weights, x)


@case(300000)
def message_passing(grid: Grid, batch: int) -> Lowered:
    """A mesh simulator's graph network: edge and node MLPs joined by segment sums, with remat."""

    def loss(steps: Tree, graph: Tree) -> Array:
        def exchange(weights: Tree, nodes: Array, edges: Array) -> Tree:
            ends = [nodes[graph["senders"]], nodes[graph["receivers"]]]
            edges += layers.normalise(layers.mlp(weights["edge"], jnp.hstack([edges, *ends])))
            received = jax.ops.segment_sum(edges, graph["receivers"], len(nodes))
            return nodes + layers.mlp(weights["node"], jnp.hstack([nodes, received])), edges

        nodes, edges = graph["nodes"], graph["edges"]
        for weights in steps:
            nodes, edges = jax.checkpoint(exchange)(weights, nodes, edges)
        return jnp.square(nodes).mean()

    step = {
        "edge": layers.mlp_weights(grid, [384, 128, 128]),
        "node": layers.mlp_weights(grid, [256, 128, 128]),
    }
    ends = grid.array((6 * batch,), i32)
    graph = {"nodes": grid.array((batch, 128)), "edges": grid.array((6 * batch, 128))}
    graph |= {"senders": ends, "receivers": ends}
    return training_step(grid, loss, optax.adam(1e-3), [step] * 3, graph)


@case(32768, triton=False)
def radiance_field(grid: Grid, batch: int) -> Lowered:
    """Rays through a hashed grid of features, composited by a cumulative sum."""

    def loss(weights: Tree, rays: Tree) -> Array:
        depths = jnp.linspace(0.1, 1.0, 128)[:, None]
        points = rays["origin"][:, None] + depths * rays["direction"][:, None]
        corners = (jnp.arange(8)[:, None] >> jnp.arange(3)) & 1

        def look_up(table: Array, resolution: Array) -> Array:
            at = points[:, :, None] * resolution
            cells = jnp.floor(at).astype(i32) + corners
            hashed = cells[..., 0] ^ (cells[..., 1] * 19349663) ^ (cells[..., 2] * 83492791)
            return (table[hashed % len(table)] * (1 - abs(at - cells)).prod(3)[..., None]).sum(2)

        features = jax.vmap(look_up, out_axes=2)(weights["tables"], 16 * 2.0 ** jnp.arange(8))
        out = layers.mlp(weights["mlp"], lax.collapse(features, 2, 4))
        density = jax.nn.softplus(out[..., :1])
        shares = jnp.exp(density - jnp.cumsum(density, 1)) * -jnp.expm1(-density)
        return optax.huber_loss((shares * jax.nn.sigmoid(out[..., 1:])).sum(1), rays["rgb"]).mean()

    weights = {
        "tables": grid.array((8, 2**20, 4)),
        "mlp": layers.mlp_weights(grid, [32, 64, 64, 4]),
    }
    rays = dict.fromkeys(("origin", "direction", "rgb"), grid.array((batch, 3), f32, ROWS))
    return training_step(grid, loss, optax.adam(1e-2), weights, rays)
