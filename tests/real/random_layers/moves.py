"""Layers that move elements, sort them or draw them."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .kinds import (
    KEEPING,
    RESHAPING,
    along,
    among,
    require,
)
from .products import dense


@among(RESHAPING)
def reshape(g, h):
    shape, left = [], h.size
    for _ in range(g.randint(1, 3)):
        shape.append(g.choice([n for n in range(1, 13) if left % n == 0]))
        left //= shape[-1]
    return jnp.sin(h).reshape(*shape, left)


@among(RESHAPING)
def merge_or_split(g, h):
    axis = g.axis(h)
    if axis + 1 < h.ndim and g.flip():
        return jnp.sin(lax.collapse(h, axis, axis + 2))
    outer = g.choice([n for n in (1, 2, 2, 3, 4) if h.shape[axis] % n == 0])
    return jnp.sin(h.reshape(*h.shape[:axis], outer, -1, *h.shape[axis + 1 :]))


@among(KEEPING)
def flattened(g, h):
    return dense(g, h.reshape(-1, h.shape[-1])).reshape(h.shape)


@among(RESHAPING)
def transpose(g, h):
    return jnp.cos(h).transpose(g.sample(range(h.ndim), h.ndim))


@among(RESHAPING)
def pad(g, h):
    edges = [(0, 0, 0)] * h.ndim
    for axis in g.axes(h)[:2]:
        edges[axis] = (g.randint(-2, 3), g.randint(-2, 3), g.choice([0, 0, 1, 2]))
        require(h.shape[axis] + min(edges[axis][0], 0) + min(edges[axis][1], 0) > 0)
    filler = g.choice([lambda: jnp.zeros((), h.dtype), g.weight, h.mean])()
    return jnp.cos(lax.pad(jnp.cos(h), filler, edges))


@among(RESHAPING)
def crop(g, h):
    axis = g.axis(h)
    start = g.randrange(min(3, h.shape[axis]))
    end = g.randint(max(start + 1, h.shape[axis] - 2), h.shape[axis])
    return jnp.cos(lax.slice_in_dim(jnp.cos(h), start, end, g.choice([1, 1, 2, 3]), axis))


@among(KEEPING)
def stencil(g, h):
    axis, reach = g.axis(h), g.randint(1, 2)
    edges = [(reach, reach) if d == axis else (0, 0) for d in range(h.ndim)]
    padded = jnp.pad(jnp.cos(h), edges, g.choice(["constant", "constant", "edge", "wrap"]))
    shifted = [lax.slice_in_dim(padded, i, i + h.shape[axis], 1, axis) for i in (0, 2 * reach)]
    return jnp.tanh(shifted[0] - 2 * h + shifted[1] * g.weight())


@among(KEEPING)
def shuffle(g, h):
    axis = g.axis(h)
    moved = g.choice([partial(jnp.roll, shift=g.randint(-2, 2)), jnp.flip])(jnp.sin(h), axis=axis)
    return h * moved + lax.broadcasted_iota(h.dtype, h.shape, g.axis(h)) / 5


@among(RESHAPING)
def concatenate(g, h):
    axis = g.axis(h)
    other = jnp.ones(along(h, axis, g.choice([0, 0, 2])), h.dtype) * g.weight()
    return jnp.concatenate([jnp.sin(h), other, h], axis) + jnp.exp(other).sum()


@among(KEEPING)
def sort(g, h):
    axis = g.axis(h)
    keys = h + g.weight(*h.shape)
    order = g.show(jnp.argsort(g.integers(3, *h.shape), axis))
    return jnp.sort(keys, axis) * jnp.take_along_axis(h, order, axis)


@among(KEEPING)
def top_k(g, h):
    values, places = lax.top_k(h + g.weight(*h.shape), g.randint(1, h.shape[-1]))
    return h * values.mean(-1, keepdims=True) + g.show(places)[..., :1]


@among(KEEPING)
def cumulative(g, h):
    function = g.choice([lax.cumsum, lax.cumsum, lax.cummax, lax.cumprod, lax.cumlogsumexp])
    return jnp.sin(function(jnp.sin(h), g.axis(h), reverse=g.flip()))


@among(KEEPING)
def fourier(g, h):
    axes = g.axes(h)[:2]
    spectrum = jnp.fft.rfftn(h, axes=axes)
    return jnp.fft.irfftn(spectrum * g.weight(*spectrum.shape), [h.shape[d] for d in axes], axes)


@among(KEEPING)
def large_constant(g, h):
    return h * np.linspace(-1, 1.5, h.size, dtype=h.dtype).reshape(h.shape) + g.choice([0, 1e-30])


@among(KEEPING)
def noise(g, h):
    key = g.key(g.choice(["threefry2x32", "threefry2x32", "rbg"]))
    if g.flip():
        return jnp.where(g.show(jax.random.bernoulli(key, 0.7, h.shape)), h / 0.7, 0)
    if g.flip():
        return h + g.show(jax.random.bits(key, h.shape, jnp.uint32)) % 5 / 5
    return h + jax.vmap(lambda own: jax.random.uniform(own, h.shape[1:], h.dtype))(
        jax.random.split(key, len(h))
    )
