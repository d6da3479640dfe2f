# mypy: allow-subclassing-any, allow-untyped-decorators
"""Flax Linen modules."""

from collections.abc import Callable
from typing import Any

from ...libraries import Array, bf16, nn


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
