"""Gradient accumulation for a loss function."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .._core import Error


def _is_split(leaf: Any) -> bool:
    return len(getattr(leaf, "shape", ())) > 0


def batch_positions(batch_argnums: int | Sequence[int] | None, count: int) -> list[int]:
    if batch_argnums is None:
        return list(range(1, count))
    positions = [batch_argnums] if isinstance(batch_argnums, int) else list(batch_argnums)
    if not all(0 < position < count for position in positions):
        raise Error(f"batch_argnums={batch_argnums}: expected positions from 1 to {count - 1}")
    return positions


def batch_size(batch: Any) -> int:
    sizes = {int(leaf.shape[0]) for leaf in jax.tree.leaves(batch) if _is_split(leaf)}
    if len(sizes) != 1:
        raise Error(
            f"the batch's arrays must lead with one size, and have {sorted(sizes) or 'none'}; "
            "say which arguments are the batch with batch_argnums"
        )
    return sizes.pop()


def accumulate(
    loss: Callable[..., Any], steps: int, *, batch_argnums: int | Sequence[int] | None = None
) -> Callable[..., tuple[Any, Any]]:
    """As `jax.value_and_grad(loss)`, but working through the batch in `steps` equal parts.

    The parts' results are averaged, so they match the whole's if the loss is a mean over examples
    that weigh the same. The batch is the leading dimension of `batch_argnums`, by default of all
    arguments but the first. Each part gets the same scalars, a random key among them.
    """
    if steps < 1:
        raise Error(f"steps={steps}: expected a whole number from 1 up")
    value_and_grad = jax.value_and_grad(loss)

    @functools.wraps(loss, updated=())  # the names of its arguments, but not a jitted one's methods
    def accumulated(*args: Any) -> tuple[Any, Any]:
        if steps == 1:
            value, gradients = value_and_grad(*args)
            return value, gradients
        positions = batch_positions(batch_argnums, len(args))
        size = batch_size([args[position] for position in positions])
        if size % steps != 0:
            raise Error(f"{steps} steps do not divide the batch of {size}")

        def on_part(index: Any) -> Any:
            # Every steps-th example, so that each device has its share of each part.
            def part(leaf: Any) -> Any:
                if not _is_split(leaf):
                    return leaf
                rows = jnp.reshape(leaf, (size // steps, steps, *leaf.shape[1:]))
                return jax.lax.dynamic_index_in_dim(rows, index, 1, keepdims=False)

            return value_and_grad(
                *(jax.tree.map(part, own) if i in positions else own for i, own in enumerate(args))
            )

        def add(index: Any, totals: Any) -> Any:
            return jax.tree.map(lambda total, new: total + new / steps, totals, on_part(index))

        def zeros(like: Any) -> Any:  # sums in 16 bits would lose the later parts
            return jnp.zeros_like(like, dtype=jnp.promote_types(like.dtype, jnp.float32))

        shapes = jax.eval_shape(on_part, 0)
        totals = jax.lax.fori_loop(0, steps, add, jax.tree.map(zeros, shapes))
        value, gradients = jax.tree.map(
            lambda total, like: total.astype(like.dtype), totals, shapes
        )
        return value, gradients

    return accumulated
