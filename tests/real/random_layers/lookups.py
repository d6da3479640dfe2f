"""Gathers, scatters and slices at computed places."""

import jax
import jax.numpy as jnp
from jax import lax

from .kinds import KEEPING, RESHAPING, along, among, require


@among(KEEPING)
def own_rows(g, h):
    require(h.ndim >= 2)
    counts = g.choice([jnp.arange(len(h))] * 3 + [jnp.arange(len(h))[::-1], jnp.arange(len(h)) - 1])
    labels = g.integers(h.shape[1] + 1, len(h))
    if g.flip():
        counts, labels = counts[:, None], g.choice([labels[:, None], labels[None], counts[None]])
    picked = jnp.sin(h).at[counts, labels].get(mode="clip")
    return jnp.cos(h).at[counts, labels].add(picked, mode="drop")


@among(RESHAPING)
def take(g, h):
    axis = g.axis(h)
    places = g.integers(h.shape[axis] + 4, *g.choice([(6,), (2, 3), (5,)])) - 2
    return jnp.take(jnp.sin(h), places, axis, **g.choice([{"mode": "clip"}, {"fill_value": 0.5}]))


@among(KEEPING)
def take_along(g, h):
    axis = g.axis(h)
    return h * jnp.take_along_axis(jnp.cos(h), g.integers(h.shape[axis], *h.shape), axis)


@among(KEEPING)
def embed(g, h):
    return h * g.weight(7, h.shape[-1])[g.integers(7, *h.shape[:-1])]


@among(KEEPING)
def scatter(g, h):
    axis, size = g.axis(h), g.length()
    kind = g.choice(["add", "add", "max", "min", "set", "subtract"])
    count = h.shape[axis]
    # Which of two updates to one place is set is not defined.
    places = g.permutation(count) - 1 if kind == "set" else g.integers(size + 2, count) - 1
    index = (slice(None),) * axis + (places,)
    shape = along(h, axis, size)
    table = g.choice([lambda: jnp.zeros(shape, h.dtype), lambda: g.weight(*shape)])()
    options = {"unique_indices": kind == "set" and g.flip(), "wrap_negative_indices": False}
    table = getattr(table.at[index], kind)(jnp.sin(h), mode="drop", **options)
    return h + table.at[index].get(mode="clip")


@among(KEEPING)
def scatter_along(g, h):
    axis = g.axis(h)
    places = jnp.moveaxis(g.integers(h.shape[axis], *h.shape), axis, -1)
    add = jnp.vectorize(lambda row, at: row.at[at].add(jnp.cos(row)), signature="(n),(n)->(n)")
    return jnp.moveaxis(add(jnp.moveaxis(h, axis, -1), places), -1, axis)


@among(KEEPING)
def window_at(g, h):
    sizes = [g.choice([n, n, g.randint(1, n)]) for n in h.shape]
    part = lax.dynamic_slice(jnp.sin(h), list(g.integers(4, h.ndim)), sizes)
    return lax.dynamic_update_slice(h * h, part, list(g.integers(4, h.ndim)))


@among(KEEPING)
def window_for_each(g, h):
    require(h.ndim >= 2)
    size = g.randint(1, h.shape[1])

    def move(row, start):
        part = lax.dynamic_slice_in_dim(jnp.sin(row), start, size)
        return lax.dynamic_update_slice_in_dim(row, part, start // 2, 0)

    return jax.vmap(move)(h, g.integers(h.shape[1] + 1, len(h)))
