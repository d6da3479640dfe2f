"""The lists that a layer joins, and what all layers are written with."""

import jax.numpy as jnp

KEEPING = []  # they give the shape that they take, and so can be in a loop's body
RESHAPING = []
CONTROL = []  # these keep it too
EFFECTS = []
HEARD = []  # a word for each time that a callback has run


class UnsuitedError(Exception):
    pass


def require(condition):
    if not condition:
        raise UnsuitedError


def among(layers):
    return lambda layer: layers.append(layer) or layer


def along(h, axis, length):
    return (*h.shape[:axis], length, *h.shape[axis + 1 :])


def mixed(g, h, axis, length):
    """A product over one axis, which stays in its place."""
    return jnp.moveaxis(jnp.tensordot(h, g.weight(h.shape[axis], length), (axis, 0)), -1, axis)
