# mypy: allow-subclassing-any, allow-untyped-decorators
"""Flax modules: Linen, and one NNX."""

from collections.abc import Callable
from typing import Any

from ..libraries import Array, bf16, jax, nn, nnx


class Compact(nn.Module):
    """A module whose layers are made by a function of the inputs."""

    body: Callable[..., Any]

    @nn.compact
    def __call__(self, *inputs: Array) -> Any:
        return self.body(*inputs)


class Block(nn.Module):
    """A pre-norm transformer block, which also attends to `memory` if given."""

    heads: int
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Array, mask: Array = None, memory: Array = None) -> Array:
        def attention() -> Any:
            return nn.MultiHeadDotProductAttention(
                self.heads, dtype=bf16, dropout_rate=self.dropout, deterministic=False
            )

        drop = nn.Dropout(self.dropout, deterministic=False)
        x += drop(attention()(nn.LayerNorm(dtype=bf16)(x), mask=mask))
        if memory is not None:
            x += drop(attention()(nn.LayerNorm(dtype=bf16)(x), memory))
        hidden = nn.Dense(4 * x.shape[-1], dtype=bf16, name="up")(nn.LayerNorm(dtype=bf16)(x))
        return x + drop(nn.Dense(x.shape[-1], dtype=bf16, name="down")(nn.gelu(hidden)))


class Stack(nn.Module):
    """Blocks under a scan."""

    layers: int
    heads: int
    remat: bool = True

    @nn.compact
    def __call__(self, x: Array, mask: Array = None, memory: Array = None) -> Array:
        kind = nn.remat(Block, prevent_cse=False) if self.remat else Block
        scan = nn.scan(
            lambda block, x, _: (block(x, mask, memory), None),
            variable_axes={"params": 0},
            split_rngs={"params": True},
            length=self.layers,
        )
        return nn.LayerNorm(dtype=bf16)(scan(kind(self.heads), x, None)[0])


class WindowBlock(nnx.Module):
    """Grouped-query attention over a sliding window, and a gated MLP."""

    def __init__(self, width: int, rngs: Any) -> None:
        self.norm = nnx.RMSNorm(width, dtype=bf16, rngs=rngs)
        self.qkv = nnx.LinearGeneral(width, (16, 256), use_bias=False, dtype=bf16, rngs=rngs)
        self.out = nnx.Linear(8 * 256, width, use_bias=False, dtype=bf16, rngs=rngs)
        self.up = nnx.Linear(width, 8 * width, use_bias=False, dtype=bf16, rngs=rngs)
        self.down = nnx.Linear(4 * width, width, use_bias=False, dtype=bf16, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        q, k, v = jax.numpy.split(self.qkv(self.norm(x)), [8, 12], axis=2)
        seen = jax.nn.dot_product_attention(q, k, v, is_causal=True, local_window_size=(512, 0))
        x += self.out(seen.reshape(*x.shape[:2], -1))
        gate, hidden = jax.numpy.split(self.up(self.norm(x)), 2, axis=-1)
        return x + self.down(jax.nn.gelu(gate) * hidden)


class WindowDecoder(nnx.Module):
    def __init__(self, layers: int, width: int, vocabulary: int, rngs: Any) -> None:
        self.embed = nnx.Embed(vocabulary, width, dtype=bf16, rngs=rngs)
        self.blocks = nnx.List([WindowBlock(width, rngs) for _ in range(layers)])
