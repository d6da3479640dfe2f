"""Gathers, scatters and sorts: experts, recommenders, graphs and search."""

from ..case import Case, Lowered, Variant
from ..grid import ROWS, Grid, specs
from ..libraries import Array, Tree, bf16, f32, i32, jax, jnp, lax, optax
from . import layers
from .training import cross_entropy, training_step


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


def sorted_experts(grid: Grid, batch: int) -> Lowered:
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


def exchanged_experts(grid: Grid, batch: int) -> Lowered:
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


def recommender(grid: Grid, batch: int) -> Lowered:
    """Bags of ids looked up in row-sharded tables, with pairwise interactions, under Adagrad."""

    def loss(weights: Tree, data: Tree) -> Array:
        bags = [table[data["ids"][:, n]].sum(1) for n, table in enumerate(weights["tables"])]
        features = jnp.stack([layers.mlp(weights["bottom"], data["dense"]), *bags], 1)
        rows, columns = jnp.triu_indices(features.shape[1], 1)
        pairs = jnp.einsum("bid,bjd->bij", features, features)[:, rows, columns]
        logits = layers.mlp(weights["top"], jnp.concatenate([features[:, 0], pairs], 1))
        return optax.sigmoid_binary_cross_entropy(logits[:, 0], data["clicked"]).mean()

    sizes = (20_000_000, 8_000_000, 4_000_000, 400_000, 40_000)
    weights = {
        "tables": [grid.array((size, 128), f32, "data") for size in sizes],
        "bottom": layers.mlp_weights(grid, [13, 512, 128]),
        "top": layers.mlp_weights(grid, [143, 1024, 512, 1]),
    }
    data = {
        "ids": grid.array((batch, len(sizes), 20), i32, ROWS),
        "dense": grid.array((batch, 13), f32, ROWS),
        "clicked": grid.array((batch,), f32, ROWS),
    }
    return training_step(grid, loss, optax.adagrad(0.01), weights, data)


def retrieval(grid: Grid, batch: int) -> Lowered:
    """Nearest neighbours in a sharded index by top-k, gathered and scored again."""

    def search(index: Array, queries: Array, ranker: Tree) -> Tree:
        _, found = lax.top_k(jnp.dot(queries, index.T, preferred_element_type=f32), 64)
        scores = layers.mlp(ranker, index[found] * queries[:, None])[..., 0]
        return jnp.take_along_axis(found, jnp.argsort(-scores), 1)

    index, queries = grid.array((2**20, 768), bf16, "tensor"), grid.array((batch, 768), bf16, ROWS)
    return jax.jit(search).lower(index, queries, layers.mlp_weights(grid, [768, 2048, 1]))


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


def graph_attention(grid: Grid, batch: int) -> Lowered:
    """Graph attention with a softmax over each node's edges, which are split between devices."""

    def loss(blocks: Tree, graph: Tree) -> Array:
        x, (source, target) = graph["nodes"], graph["edges"]
        for w in blocks:
            h = (x @ w["project"]).reshape(len(x), 8, -1)
            scores = jax.nn.leaky_relu(
                (h * w["from"]).sum(2)[source] + (h * w["to"]).sum(2)[target]
            )
            top = jax.ops.segment_max(lax.stop_gradient(scores), target, len(x))
            shares = jnp.exp(scores - top[target])
            shares /= jax.ops.segment_sum(shares, target, len(x))[target]
            x = jax.ops.segment_sum(h[source] * shares[..., None], target, len(x))
            x = jax.nn.elu(x.reshape(len(x), -1))
        return cross_entropy(x, graph["labels"])

    w = {"project": grid.array((256, 256)), "from": grid.array((8, 32)), "to": grid.array((8, 32))}
    graph = {"nodes": grid.array((batch, 256)), "labels": grid.array((batch,), i32)}
    graph["edges"] = [grid.array((16 * batch,), i32, ROWS)] * 2
    return training_step(grid, loss, optax.adam(1e-3), [w] * 2, graph, donate=False)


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


def k_means(grid: Grid, batch: int) -> Lowered:
    """Lloyd's iteration until no centre moves: distances, an argmin and segment sums."""

    def cluster(points: Array, centres: Array) -> Array:
        def step(state: Tree) -> Tree:
            old = state[0]
            nearest = jnp.argmin(jnp.square(old).sum(1) - 2 * points @ old.T, 1)
            counts = jnp.bincount(nearest, length=len(old)).clip(1)
            new = jax.ops.segment_sum(points, nearest, len(old)) / counts[:, None]
            return new, abs(new - old).max()

        return lax.while_loop(lambda state: state[1] > 1e-4, step, (centres, jnp.inf))[0]

    return jax.jit(cluster).lower(grid.array((batch, 256), f32, ROWS), grid.array((1000, 256)))


CASES = [
    Case("sorted-experts-dp2-tp4", sorted_experts, 32, {"data": 2, "tensor": 4}),
    Case("exchanged-experts-ep8", exchanged_experts, 32, {"expert": 8}, tpu="v5e"),
    Case("recommender-dp8", recommender, 65536, {"data": 8}, triton=False, tpu="v6e"),
    Case("retrieval-dp2-tp4", retrieval, 1024, {"data": 2, "tensor": 4}, triton=False, tpu="v6e"),
    Case("message-passing", message_passing, 300_000),
    Case("graph-attention-dp4", graph_attention, 400_000, {"data": 4}, shardy=False),
    Case("radiance-field", radiance_field, 32768, triton=False),
    Case(
        "k-means-dp8",
        k_means,
        8_000_000,
        {"data": 8},
        triton=False,
        variants=(Variant({"data": 4}, 2_000_000),),
    ),
]
