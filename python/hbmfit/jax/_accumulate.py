"""Gradient accumulation for a loss function."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .._core import Error
from ._exactness import CoupledError, degrees_of, require_same_arithmetic
from ._jaxprs import raised_at


def is_split(leaf: Any) -> bool:
    """Every array is, but a scalar or a key from `jax.random.PRNGKey`."""
    shape = getattr(leaf, "shape", ())
    return len(shape) > 0 and not (shape == (2,) and leaf.dtype == jnp.uint32)


def batch_positions(batch_argnums: int | Sequence[int] | None, count: int) -> list[int]:
    if batch_argnums is None:
        return list(range(1, count))
    positions = [batch_argnums] if isinstance(batch_argnums, int) else list(batch_argnums)
    if not all(0 < position < count for position in positions):
        raise Error(f"batch_argnums={batch_argnums}: expected positions from 1 to {count - 1}")
    return sorted(set(positions))


def batch_size(batch: Any) -> int:
    sizes = {int(leaf.shape[0]) for leaf in jax.tree.leaves(batch) if is_split(leaf)}
    if len(sizes) != 1:
        raise Error(
            f"the batch's arrays must lead with one size, and have {sorted(sizes) or 'none'}; "
            "say which arguments are the batch with batch_argnums"
        )
    return sizes.pop()


def _degrees(function: Callable[..., Any], batch: Sequence[Any], steps: int) -> list[int]:
    """As `degrees_of`, for a function of these arrays."""
    size = batch_size(batch)

    def traced(examples: int) -> Any:
        def resized(leaf: Any) -> Any:
            own = jax.typeof(leaf)
            sharding = None if own.sharding.mesh.empty else own.sharding
            return jax.ShapeDtypeStruct((examples, *own.shape[1:]), own.dtype, sharding=sharding)

        try:
            return jax.make_jaxpr(function)(*map(resized, batch))
        except (TypeError, ValueError, IndexError, AssertionError) as error:
            if examples == size:
                raise
            raise CoupledError(
                f"the function takes a batch of {size}, but fails on one of {examples}"
                f"{raised_at(error)}: {str(error).strip().partition(chr(10))[0]}"
            ) from error

    whole, part = traced(size), size // steps
    if part > 1:
        return degrees_of(whole, traced(part), size, part)
    other = 2 if size > 2 else 4
    degrees = degrees_of(whole, traced(other), size, other)
    require_same_arithmetic(whole, traced(1))
    return degrees


def accumulate(
    loss: Callable[..., Any], steps: int, *, batch_argnums: int | Sequence[int] | None = None
) -> Callable[..., tuple[Any, Any]]:
    """Acts as `jax.value_and_grad(loss)`, but works through the batch in `steps` equal parts.

    The batch is the leading dimension of `batch_argnums`, which are by default all arguments but
    the first. Scalars and single keys are not split.

    The results are those of the whole batch, up to rounding, so the loss must be a mean or a sum
    over independent examples. Otherwise the call raises `hbmfit.Error` with the line that is in the
    way. That happens for a masked mean, batch statistics, pairs of examples, random bits for the
    whole batch, a sum beside a mean or a weight decay, and a `shard_map`, `while_loop`, kernel or
    callback on the batch. `fit` has no such limit.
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

        leaves, structure = jax.tree.flatten([args[position] for position in positions])
        batch = [leaf for leaf in leaves if is_split(leaf)]

        def on_batch(*arrays: Any) -> Any:
            given = iter(arrays)
            trees = structure.unflatten([next(given) if is_split(own) else own for own in leaves])
            placed = dict(zip(positions, trees, strict=True))
            return value_and_grad(*(placed.get(i, own) for i, own in enumerate(args)))

        def on_part(index: Any) -> Any:
            # Every steps-th example, so that each device has its share of each part.
            rows = (jnp.reshape(own, (size // steps, steps, *own.shape[1:])) for own in batch)
            return on_batch(*(jax.lax.dynamic_index_in_dim(own, index, 1, False) for own in rows))

        divisors = [float(steps) ** degree for degree in _degrees(on_batch, batch, steps)]

        def add(index: Any, totals: Any) -> Any:
            parts, results = jax.tree.flatten(on_part(index))
            terms = zip(jax.tree.leaves(totals), parts, divisors, strict=True)
            return results.unflatten(
                [total + new.astype(total.dtype) / divisor for total, new, divisor in terms]
            )

        def zeros(like: Any) -> Any:  # sums in 16 bits would lose the later parts
            return jnp.zeros_like(like, dtype=jnp.promote_types(like.dtype, jnp.float32))

        shapes = jax.eval_shape(on_part, 0)
        totals = jax.lax.fori_loop(0, steps, add, jax.tree.map(zeros, shapes))
        value, gradients = jax.tree.map(
            lambda total, like: total.astype(like.dtype), totals, shapes
        )
        return value, gradients

    return accumulated
