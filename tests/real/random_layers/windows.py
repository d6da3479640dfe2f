"""Convolutions and pooling."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .kinds import KEEPING, RESHAPING, along, among, require


def convolved(g, h, features, **window):
    """The first axis is the batch, and the features are second or last."""
    require(3 <= h.ndim <= 5)
    spatial = "HWD"[: h.ndim - 2]
    layout = g.choice([f"N{spatial}C", f"N{spatial}C", f"NC{spatial}"])
    channels = h.shape[layout.index("C")]
    groups = g.choice([n for n in (1, 1, 1, 2, channels) if channels % n == 0])
    sizes = [g.randint(1, 4) for _ in spatial]
    filters = g.weight(*sizes, channels // groups, features * groups or channels)
    numbers = (layout, f"{spatial}IO", layout)
    return jnp.cos(
        lax.conv_general_dilated(
            jnp.cos(h), filters, dimension_numbers=numbers, feature_group_count=groups, **window
        )
    )


@among(KEEPING)
def same_convolution(g, h):
    dilation = [g.choice([1, 1, 2]) for _ in h.shape[2:]]
    return convolved(
        g, h, 0, window_strides=[1] * len(dilation), padding="SAME", rhs_dilation=dilation
    )


@among(RESHAPING)
def convolution(g, h):
    def each(*choices):
        return [g.choice(choices) for _ in h.shape[2:]]

    window = {"window_strides": each(1, 1, 2, 3), "rhs_dilation": each(1, 1, 2)}
    if g.flip():
        return convolved(g, h, g.randint(1, 3), padding=g.choice(["SAME", "VALID"]), **window)
    padding = list(zip(each(-1, 0, 1, 2, 3), each(-1, 0, 1, 2), strict=True))
    require(min(h.shape) > 1 and h.size < 400)
    return convolved(
        g, h, g.randint(1, 3), padding=padding, lhs_dilation=each(1, 2, 2, 3), **window
    )


@among(RESHAPING)
def pool(g, h):
    axes = g.axes(h)[:2]

    def each(*choices):
        return [g.choice(choices) if d in axes else 1 for d in range(h.ndim)]

    initial, combine = g.choice([(0.0, lax.add), (-np.inf, lax.max), (np.inf, lax.min)])
    dilations = [each(1, 2), each(1, 2)] if combine is lax.add and g.flip() else []
    padding = "VALID" if dilations else g.choice(["SAME", "VALID"])
    values = jnp.cos(h) + g.weight(*h.shape)
    return jnp.cos(
        lax.reduce_window(values, initial, combine, each(1, 2, 3), each(1, 2), padding, *dilations)
    )


@among(KEEPING)
def odd_pool(g, h):
    """Its initial value is no identity, so it matters whether the padding is counted."""
    axis, combine = g.axis(h), g.choice([lax.add, lax.mul, lax.max])
    sizes = [3 if d == axis else 1 for d in range(h.ndim)]
    values = lax.stop_gradient(jnp.cos(h))
    return h + lax.reduce_window(
        values, jnp.asarray(0.5, h.dtype), combine, sizes, [1] * h.ndim, "SAME"
    )


@among(RESHAPING)
def upsample(g, h):
    axis = g.axis(h)
    if g.flip():
        return jnp.cos(jnp.repeat(h, g.randint(2, 3), axis))
    return jax.image.resize(
        jnp.cos(h), along(h, axis, 2 * h.shape[axis]), g.choice(["nearest", "linear"])
    )
