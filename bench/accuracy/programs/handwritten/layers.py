"""Layers in plain JAX that several programs share."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from ...grid import Axes, Grid
from ...libraries import Array, Tree, f32, jax, jnp, lax

HEAD_WIDTH = 128
MEGATRON: dict[str, tuple[Axes, ...]] = {
    "embedding": ("tensor", "fsdp"),
    "query": ("fsdp", "tensor", None),
    "key": ("fsdp", "tensor", None),
    "value": ("fsdp", "tensor", None),
    "out": ("tensor", None, "fsdp"),
    "up": ("fsdp", "tensor"),
    "down": ("tensor", "fsdp"),
}


def cast(tree: Tree, dtype: Any) -> Tree:
    return jax.tree.map(lambda leaf: leaf.astype(dtype), tree)


def normalise(x: Array) -> Array:
    scale = lax.rsqrt(jnp.square(x.astype(f32)).mean(-1, keepdims=True) + 1e-6)
    return (x * scale).astype(x.dtype)


def mlp_weights(grid: Grid, widths: Sequence[int]) -> Tree:
    return [{"kernel": grid.array((a, b)), "bias": grid.array((b,))} for a, b in pairwise(widths)]


def mlp(weights: Tree, x: Array, activation: Callable[[Array], Array] = jax.nn.relu) -> Array:
    for index, layer in enumerate(weights):
        x = (activation(x) if index else x) @ layer["kernel"] + layer["bias"]
    return x


def block_weights(grid: Grid, stack: Sequence[int], width: int, groups: int, dtype: Any) -> Tree:
    """Transformer blocks with `groups` key-value heads, stacked along leading dimensions."""
    heads = width // HEAD_WIDTH
    shapes = {
        "query": (width, heads, HEAD_WIDTH),
        "key": (width, groups, HEAD_WIDTH),
        "value": (width, groups, HEAD_WIDTH),
        "out": (heads, HEAD_WIDTH, width),
        "up": (width, 4 * width),
        "down": (4 * width, width),
    }
    weights = {name: grid.array((*stack, *shape), dtype) for name, shape in shapes.items()}
    return grid.by_name(weights, MEGATRON)


def decoder_weights(
    grid: Grid, *, layers: int, width: int, groups: int, vocabulary: int, dtype: Any = f32
) -> Tree:
    return {
        "embedding": grid.array((vocabulary, width), dtype, *MEGATRON["embedding"]),
        "blocks": block_weights(grid, [layers], width, groups, dtype),
    }


def project(weights: Tree, x: Array) -> list[Array]:
    """Queries, keys and values, each [batch, position, head, width]."""
    x = normalise(x)
    return [jnp.einsum("btd,dhw->bthw", x, weights[name]) for name in ("query", "key", "value")]


def finish_block(weights: Tree, x: Array, attended: Array) -> Array:
    x += jnp.einsum("bthw,hwd->btd", attended, weights["out"])
    return x + jax.nn.gelu(normalise(x) @ weights["up"]) @ weights["down"]


def causal(q: Array, k: Array, v: Array) -> Array:
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def block(weights: Tree, x: Array, attend: Callable[..., Array] = causal) -> Array:
    weights = cast(weights, x.dtype)
    return finish_block(weights, x, attend(*project(weights, x)))


def through(layer: Callable[[Tree, Array], Array], stacked: Tree, x: Array) -> Array:
    return lax.scan(lambda x, weights: (layer(weights, x), None), x, stacked)[0]


def unembed(weights: Tree, x: Array) -> Array:
    return normalise(x) @ weights["embedding"].astype(x.dtype).T
