"""Products and reductions."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from .kinds import (
    KEEPING,
    RESHAPING,
    among,
    mixed,
    require,
)


@among(KEEPING)
def dense(g, h):
    axis = g.axis(h)
    return g.choice([jnp.tanh, jax.nn.gelu, jnp.sin])(mixed(g, h, axis, h.shape[axis]))


@among(KEEPING)
def mlp(g, h):
    axis = g.axis(h)
    return h + mixed(g, jnp.tanh(mixed(g, h, axis, g.choice([6, 8, 9]))), axis, h.shape[axis])


@among(RESHAPING)
def project(g, h):
    return jnp.tanh(mixed(g, h, g.axis(h), g.length()))


@among(KEEPING)
def attention(g, h):
    require(h.ndim >= 2)
    axis = g.randrange(h.ndim - 1)
    q = jnp.moveaxis(h, axis, -2)
    scores = q @ jnp.swapaxes(mixed(g, q, q.ndim - 1, q.shape[-1]), -1, -2)
    if g.flip():
        scores = jnp.where(jnp.tril(jnp.ones(scores.shape[-2:], bool)), scores, -1e9)
    return jnp.moveaxis(jax.nn.softmax(scores) @ q, -2, axis)


@among(KEEPING)
def pairwise(g, h):
    axis = g.axis(h)
    gaps = jnp.expand_dims(h, axis) - jnp.expand_dims(h, axis + 1)
    return h + jnp.exp(-gaps * gaps).mean(axis + g.randrange(2))


@among(KEEPING)
def statistics(g, h):
    axes = g.axes(h)
    centred = h - h.mean(axes, keepdims=True)
    return centred * lax.rsqrt(h.var(axes, keepdims=True) + 0.5) * g.weight(h.shape[-1])


@among(KEEPING)
def masked_mean(g, h):
    axes, mask = g.axes(h), g.integers(2, *h.shape) > 0
    total = jnp.where(mask, jnp.sin(h), 0).sum(axes, keepdims=True)
    return h - total / jnp.maximum(mask.sum(axes, keepdims=True), 1)


@among(KEEPING)
def reduction(g, h):
    function = g.choice([jnp.max, jnp.min, jnp.sum, jnp.prod, jax.nn.logsumexp])
    return h * jnp.cos(function(jnp.sin(h), g.axes(h), keepdims=True))


@among(KEEPING)
def odd_reduction(g, h):
    """XLA may use the initial value any number of times, unless that makes no difference."""
    axes, values = g.axes(h), lax.stop_gradient(jnp.sin(h))
    initial = g.choice([0.5, -0.25, 1.0, 0.0, None])
    initial = values.ravel()[0] if initial is None else jnp.asarray(initial, h.dtype)
    combine = g.choice([lax.max, lax.min, lambda a, b: lax.max(b, a), lambda a, b: a + b + a * b])
    initial = initial if combine in (lax.max, lax.min) else jnp.zeros((), h.dtype)
    return h + jnp.expand_dims(g.show(lax.reduce(values, initial, combine, axes)), axes)


@among(KEEPING)
def whole_numbers(g, h):
    axes = g.axes(h)
    numbers = g.integers(100, *h.shape) + (h > 0.1)
    numbers = numbers.astype(g.choice([jnp.int8, jnp.uint8, jnp.int32, jnp.uint32]))
    function = g.choice(
        [
            partial(jnp.sum, dtype=numbers.dtype),
            partial(jnp.prod, dtype=numbers.dtype),
            jnp.bitwise_or.reduce,
            jnp.bitwise_and.reduce,
            jnp.bitwise_xor.reduce,
            lambda a, axis: jnp.any(a > 90, axis),
            lambda a, axis: jnp.all(a > 9, axis),
        ]
    )
    return h + jnp.expand_dims(g.show(function(numbers | 1, axis=axes)), axes) % 7 / 7


@among(KEEPING)
def argmax(g, h):
    axis = g.axis(h)
    best = g.show(g.choice([jnp.argmax, jnp.argmin])(h + g.weight(*h.shape), axis))
    return h + jax.nn.one_hot(best, h.shape[axis], dtype=h.dtype, axis=axis)


@among(KEEPING)
def other_types(g, h):
    axis = g.axis(h)
    small = (g.integers(5, *h.shape) - 2).astype(g.choice([jnp.bfloat16, jnp.float16, jnp.int8]))
    gram = lax.dot_general(small, small, ((g.axes(h),) * 2, ((), ())))  # exact in each type
    waves = jnp.exp(1j * h)
    phase = g.choice([jnp.sum, jnp.prod])(waves, axis, keepdims=True) * jnp.conj(waves)
    bits = lax.bitcast_convert_type(g.integers(999, *h.shape), jnp.uint8).sum(-1, jnp.uint8)
    return phase.real + g.show(gram).astype(h.dtype).mean() * h + small.astype(h.dtype) + bits % 3


@among(KEEPING)
def algebra(g, h):
    require(h.ndim >= 2)
    size = h.shape[-2]
    lower = jnp.tril(h @ jnp.swapaxes(h, -1, -2), -1) / 20 + jnp.eye(size, dtype=h.dtype)
    return lax.linalg.triangular_solve(lower, h, left_side=True, lower=True, transpose_a=g.flip())


@among(KEEPING)
def factorisation(g, h):
    require(h.ndim >= 3 and h.dtype.itemsize > 2)
    gram = h @ jnp.swapaxes(h, -1, -2) + jnp.eye(h.shape[-2], dtype=h.dtype)
    return g.choice([jnp.linalg.solve, lambda a, b: jnp.linalg.cholesky(a) @ b])(gram, h)


@among(KEEPING)
def experts(g, h):
    tokens = jnp.sin(h).reshape(-1, h.shape[-1])
    sizes = jnp.bincount(g.integers(3, len(tokens)), length=3).astype(jnp.int32)
    weights = g.weight(3, h.shape[-1], h.shape[-1])
    return jnp.tanh(lax.ragged_dot(tokens, weights, sizes)).reshape(h.shape)
