"""Loops, branches, calls and callbacks."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import io_callback

from .kinds import CONTROL, EFFECTS, HEARD, KEEPING, among, require


@among(CONTROL)
def scan_of_layers(g, h):
    block, count = g.block(), g.choice([2, 3, 4, 5, 6, 7])

    def step(state, own):
        h, total = state
        h = jnp.tanh(block(h) * own)
        return (h, total + jnp.square(h).mean()), h.sum(0)

    step = jax.checkpoint(step) if g.random() < 0.2 else step
    (h, total), sums = lax.scan(
        step,
        (h, jnp.zeros((), h.dtype)),
        g.weight(count, h.shape[-1]) + 1,
        reverse=g.flip(),
        unroll=g.choice([1, 1, 1, 2]),
    )
    return h * jnp.cos(total) + sums[g.randrange(count)]


@among(CONTROL)
def scan_of_views(g, h):
    """It is given a mask, and its weights cast and in another order."""
    order, size = g.sample(range(3), 3), h.shape[-1]
    stored = g.weight(*((3, size, 2)[order.index(d)] for d in range(3)))
    # A gradient through this cast would be rounded block by block, and so be only as close as f16.
    rounded = lax.stop_gradient(stored).astype(jnp.float16).astype(h.dtype)
    weights = g.choice([stored, rounded]).transpose(order)
    mask = g.choice([jnp.arange(h.size).reshape(h.shape) % 3 > 0, g.integers(2, size) > 0])
    mask = jnp.broadcast_to(mask, h.shape)
    dropped = jax.random.bits(g.key("threefry2x32"), h.shape, jnp.uint32) % 2 if g.flip() else 0

    def step(h, own):
        return jnp.where(mask, jnp.sin(h @ own @ own.T), h + dropped), None

    return lax.scan(step, h, weights, reverse=g.flip())[0]


@among(CONTROL)
def recurrence(g, h):
    require(h.ndim >= 2)
    block, axis = g.block(), g.axis(h)
    steps = jnp.moveaxis(h, axis, 0)

    def step(state, x):
        state = jnp.tanh(block(state + x))
        return state, state * x

    first = g.choice([jnp.zeros_like, jnp.cos])(steps[0])
    last, outputs = lax.scan(step, first, steps, reverse=g.flip())
    if g.flip():  # a second loop that reads the first one's stack
        last, outputs = lax.scan(
            lambda c, y: (jnp.sin(c + y),) * 2, last, outputs, reverse=g.flip()
        )
    return jnp.moveaxis(outputs + last, 0, axis)


@among(CONTROL)
def counted(g, h):
    block, first = g.block(), g.randint(-2, 3)
    return lax.fori_loop(first, first + g.randint(0, 5), lambda i, h: jnp.sin(block(h) + i), h)


@among(CONTROL)
def accumulating(g, h):
    """A loop's sums over its array, and what it goes on to do with them."""
    axes = g.axes(h)
    use = g.choice(
        [
            lambda total, part: total + part,
            lambda total, part: total * 0.5 - part,
            lambda total, part: total + part + 1,
            lambda total, part: total * part,
            lambda total, part: jnp.maximum(total, part),
            lambda total, part: part / (2 + total * total),
            lambda total, part: lax.cond(g_flag, jnp.add, lambda a, b: a + 1, total, part),
            lambda total, part: jnp.where(g_flag, part, total + 1),
            lambda total, part: jnp.roll(total, 1) + jnp.flip(part),
            lambda total, part: part,
        ]
    )
    g_flag, function = g.weight() > 0, g.choice([jnp.sum, jnp.sum, jnp.mean, jnp.max])

    def step(state, _):
        h, total, other = state
        return (jnp.sin(h * 2), use(total, function(h, axes, keepdims=True)), other + 1), total

    first = jnp.full(h.sum(axes, keepdims=True).shape, g.choice([0, 0, 1]), h.dtype)
    (h, total, other), totals = lax.scan(step, (h, first, g.weight(3)), length=3)
    other = other.at[g.integers(3, *h.shape)].add(h)
    return h + jnp.sin(total + totals[1] + other[0])


@among(CONTROL)
def until(g, h):
    block, limit = g.block(), g.integers(3) + 1

    def goes_on(state):
        return (state[0] < 4) & ((state[0] < limit) | (state[1].max() < 0.9))

    last = lax.while_loop(
        goes_on, lambda s: (s[0] + 1, jnp.sin(block(s[1]))), (0, lax.stop_gradient(h))
    )
    return h + lax.stop_gradient(last[1]) / (1 + g.show(last[0]))


@among(CONTROL)
def each_until(g, h):
    require(h.ndim >= 2)
    block = g.block()

    def run(row, limit):
        return lax.while_loop(
            lambda s: s[0] < limit, lambda s: (s[0] + 1, jnp.sin(block(s[1]))), (0, row)
        )

    counts, last = jax.vmap(run)(lax.stop_gradient(h), g.integers(5, len(h)))
    g.show(counts)
    return h + lax.stop_gradient(last)


@among(CONTROL)
def branches(g, h):
    if g.flip():
        return lax.cond(g.choice([g.weight, h.mean])() > 0.01, g.block(), g.block(), h)
    return lax.switch(g.integers(4), [g.block(), jnp.zeros_like, g.block()], h)


@among(CONTROL)
def wrapped(g, h):
    block, wrap = g.block(), g.choice([jax.checkpoint, jax.checkpoint, jax.jit])
    h, scale = lax.optimization_barrier((h, g.weight())) if g.flip() else (h, 1)
    return wrap(block)(h) * scale


@among(CONTROL)
def mapped(g, h):
    require(h.ndim >= 2)
    return g.choice([lambda f, h: jax.vmap(f)(h), lax.map])(g.block(), h)


@among(KEEPING)
def custom_derivative(g, h):
    axes = g.axes(h)
    function = jax.custom_vjp(jnp.sin)
    function.defvjp(
        lambda x: (jnp.sin(x), x),
        lambda x, dy: (dy * jnp.cos(x) / (1 + jnp.square(dy).sum(axes, keepdims=True)),),
    )
    return function(h)


@among(EFFECTS)
def callback(g, h):
    word, ordered = f"callback {g.randrange(99)}", g.flip()

    def hear(values):
        HEARD.append(f"{word} {np.shape(values)}")
        return np.cos(values)

    values = lax.stop_gradient(jnp.sin(h))
    if g.flip():
        jax.debug.callback(hear, g.choice([values, values.sum()]), ordered=ordered)
        return h * h
    if g.flip():
        return h * jax.pure_callback(np.cos, values, values, vmap_method="expand_dims")
    return h * io_callback(hear, values, values, ordered=ordered)
