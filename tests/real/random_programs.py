"""Tiny JAX programs, each made from a seed: random layers, and often their gradient."""

import random
from contextlib import suppress
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
import random_layers as layers
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

MOST_ELEMENTS = 500


@dataclass
class Trace:
    """What the layers of one program share."""

    dtype: str
    pool: list = field(default_factory=list)
    # By name. The first trace draws them, and later ones are given them.
    weights: dict = field(default_factory=dict)
    integers: dict = field(default_factory=dict)
    shown: list = field(default_factory=list)
    names: dict = field(default_factory=dict)
    mesh: Mesh | None = None


class Draw(random.Random):
    """The choices of one layer, which are the same each time that it is traced."""

    def __init__(self, trace, name, depth=0):
        super().__init__(name)
        self.trace, self.name, self.depth, self.count = trace, name, depth, 0

    def fresh_name(self):
        self.count += 1
        return f"{self.name}.{self.count}"

    def flip(self):
        return self.random() < 0.5

    def length(self):
        return self.choice([2, 3, 4, 4, 5, 6, 6, 7, 8, 8, 12])

    def axis(self, h):
        return self.randrange(h.ndim)

    def axes(self, h):
        return tuple(sorted(self.sample(range(h.ndim), min(h.ndim, self.choice([1, 1, 2, 5])))))

    def argument(self, known, make):
        name, seed = self.fresh_name(), self.getrandbits(32)
        if name not in known:
            known[name] = make(np.random.default_rng(seed))
        return jnp.asarray(known[name])

    def weight(self, *shape):
        drawn = self.argument(self.trace.weights, lambda r: np.asarray(r.normal(0, 0.5, shape)))
        return drawn.astype(self.trace.dtype)

    def integers(self, limit, *shape):
        return self.argument(self.trace.integers, lambda r: r.integers(0, limit, shape, np.int32))

    def permutation(self, count):
        return self.argument(self.trace.integers, lambda r: r.permutation(count).astype(np.int32))

    def key(self, generator):
        return jax.random.key(self.integers(1000), impl=generator)

    def show(self, value):
        """Makes it a result of the program, unless it is inside a loop or the like."""
        if self.depth == 0:
            is_float = jnp.issubdtype(value.dtype, jnp.floating)
            self.trace.shown.append(value.astype(float if is_float else jnp.uint32))
        return value

    def layer(self, layer, h):
        with suppress(layers.UnsuitedError):
            result = layer(Draw(self.trace, self.fresh_name(), self.depth), h).astype(h.dtype)
            if 0 < result.size <= max(MOST_ELEMENTS, h.size) and 0 < result.ndim <= 5:
                self.trace.names[layer.__name__] = None
                return result
        return h

    def block(self):
        """A function of a layer or two, which keeps its argument's shape."""
        name = self.fresh_name()
        barred = layers.RESHAPING + (layers.CONTROL if self.depth > 0 else []) + SHARDED
        pool = [own for own in self.trace.pool if own not in barred] or [layers.products.dense]

        def run(h):
            g = Draw(self.trace, name, self.depth + 1)
            for _ in range(g.choice([1, 1, 2])):
                h = g.layer(g.choice(pool), h)
            return h

        return run


def spec_for(g, shape):
    """Each axis of the mesh splits a dimension that it divides, or none."""
    parts, left = [() for _ in shape], list(shape)
    for name, size in g.sample(list(g.trace.mesh.shape.items()), 2):
        place = g.choice([0, g.randrange(len(shape))])
        if left[place] % size == 0 and g.random() < 0.8:
            parts[place] += (name,)
            left[place] //= size
    return P(*(own or None for own in parts))


def constrained(g, h):
    return lax.with_sharding_constraint(h, NamedSharding(g.trace.mesh, spec_for(g, h.shape)))


def manual(g, h):
    spec, block, name = spec_for(g, h.shape), g.block(), g.choice(["x", "y"])
    ring = [(i, (i + 1) % g.trace.mesh.shape[name]) for i in range(g.trace.mesh.shape[name])]
    axis, other = g.axis(h), g.axis(h)
    is_split = any(name in (own if isinstance(own, tuple) else (own,)) for own in spec)

    def exchanged(h):
        layers.require(h.shape[axis] % len(ring) == 0)
        moved = jnp.sin(lax.all_to_all(h, name, axis, other, tiled=True))
        return lax.all_to_all(moved, name, other, axis, tiled=True)

    def gathered(h):
        whole = jnp.sin(lax.all_gather(h, name, axis=axis, tiled=True))
        return lax.psum_scatter(whole, name, scatter_dimension=axis, tiled=True)

    collective = g.choice(
        [
            lambda h: h * lax.psum(jnp.sin(h), name),
            lambda h: h - lax.pmean(h.mean(axis, keepdims=True), name),
            lambda h: h * lax.ppermute(h, name, ring),
            lambda h: h + lax.axis_index(name),
            exchanged,
            gathered,
        ]
    )

    def local(h):
        h = block(h)
        return jnp.sin(collective(h) if is_split else h)

    return jax.shard_map(local, mesh=g.trace.mesh, in_specs=spec, out_specs=spec, check_vma=False)(
        h
    )


def partly_manual(g, h):
    layers.require(len(h) % 2 == 0)
    weights = g.weight(h.shape[-1])

    def local(h, weights):
        h = jnp.sin(h * weights[: h.shape[-1]])
        return h * lax.psum(h.mean(0), "x")

    specs = {"in_specs": (P("x"), P()), "out_specs": P("x")}
    return jax.shard_map(local, mesh=g.trace.mesh, axis_names={"x"}, **specs)(h, weights)


def unreduced(g, h):
    """Each device keeps its own part of a sum for a while."""
    layers.require(h.ndim >= 2 and len(h) % 2 == 0)
    in_parts, ending = P(unreduced={"x"}), g.randrange(3)

    def typed(h):
        def product(h):
            return jnp.einsum("a...,a...->...", h, jnp.sin(h), out_sharding=in_parts)

        parts = product(h) + product(h * h)
        if ending == 0:
            parts = lax.scan(lambda own, _: (own + product(h), None), parts, length=2)[0]
        if ending == 1:
            return jax.shard_map(lambda own: lax.psum(own, "x"), out_specs=P())(parts)
        return jax.reshard(parts, P())

    with jax.sharding.use_abstract_mesh(g.trace.mesh.abstract_mesh):
        total = jax.sharding.explicit_axes(typed, in_sharding=(P("x"),))(lax.stop_gradient(h))
    return h * jnp.sin(total)


def explicit(g, h):
    """Shardings are part of the types here."""
    layers.require(h.ndim >= 2)
    weights, specs = g.weight(h.shape[-1], h.shape[-1]), [spec_for(g, h.shape) for _ in range(3)]

    def typed(h, weights):
        h = jax.reshard(jnp.sin(h), specs[1])
        h = jnp.tanh(jnp.einsum("...i,ij->...j", h, weights, out_sharding=specs[2]))
        return lax.scan(lambda h, _: (jnp.sin(h) - h.mean(), None), h, length=3)[0]

    with jax.sharding.use_abstract_mesh(g.trace.mesh.abstract_mesh):
        return jax.sharding.explicit_axes(typed, in_sharding=(specs[0], P()))(h, weights)


SHARDED = [constrained, constrained, manual, manual, partly_manual, explicit, unreduced]
SCANS = [
    layers.control.scan_of_layers,
    layers.control.scan_of_views,
    layers.control.recurrence,
    layers.control.counted,
]
WINDOWS = [
    *(
        layers.windows.convolution,
        layers.windows.same_convolution,
        layers.windows.pool,
        layers.windows.upsample,
        layers.moves.pad,
    ),
    *(
        layers.moves.crop,
        layers.moves.stencil,
        layers.moves.merge_or_split,
        layers.windows.odd_pool,
    ),
]
# Those that the interpreter cannot run.
KERNELS = [
    layers.moves.fourier,
    layers.moves.top_k,
    layers.products.algebra,
    layers.products.factorisation,
    layers.moves.noise,
]
# For each family, groups of layers, of which each is as likely as the others.
FAMILIES = {
    "plain": [layers.KEEPING, layers.KEEPING, layers.RESHAPING],
    "windows": [WINDOWS] * 5 + [layers.KEEPING],
    "loops": [
        layers.CONTROL,
        layers.CONTROL,
        layers.KEEPING,
        [layers.products.dense, layers.products.mlp],
    ],
    "kernels": [
        KERNELS,
        KERNELS,
        [layers.products.dense, layers.moves.transpose, layers.moves.stencil],
    ],
    "scans": [
        SCANS,
        [layers.products.dense, layers.products.mlp, layers.products.statistics],
        layers.KEEPING,
    ],
    "effects": [layers.EFFECTS, SCANS, layers.CONTROL, [layers.products.mlp]],
    "sharded": [
        SHARDED,
        SHARDED,
        layers.KEEPING,
        layers.RESHAPING,
        layers.CONTROL,
        [layers.products.mlp],
    ],
    "gspmd": [[constrained, manual], layers.KEEPING, layers.CONTROL, [layers.products.mlp]],
    "cuda": [
        [layers.moves.noise, layers.moves.cumulative, layers.products.experts],
        layers.KEEPING,
        layers.RESHAPING,
        layers.CONTROL,
    ],
}


def program(family, seed, dtype):
    """A jitted function, its arguments, and the names of its layers."""
    top = Draw(Trace(dtype), f"{family}{seed}")
    groups, trace = FAMILIES[family], top.trace
    trace.pool = [top.choice(group) for group in groups * 2]
    stack = [top.choice(top.choice(groups)) for _ in range(top.randint(1, 3))]
    stack.insert(top.randint(0, len(stack)), top.choice(groups[0]))
    if family in ("loops", "scans", "effects"):
        stack = [top.choice(SCANS if family == "scans" else layers.CONTROL), stack[0]]
        top.shuffle(stack)
    if family in ("kernels", "sharded", "gspmd"):  # only XLA runs them, so they are shorter
        stack = [top.choice(groups[0]), stack[0]]
        top.shuffle(stack)
    shape = [top.length(), top.choice([2, 3, 4, 6]), *top.choice([[], [2], [3], [4]])]
    top.shuffle(shape)
    if family == "windows":
        spatial = top.choice([[8], [9], [12], [12], [4, 6], [6, 5], [8, 4], [2, 4, 3]])
        shape = [top.choice([1, 2]), *spatial, 2]
    if family in ("sharded", "gspmd"):
        trace.mesh = Mesh(
            np.reshape(jax.devices(), (2, 4)), ("x", "y"), axis_types=(AxisType.Auto,) * 2
        )
        shape[0] = top.choice([8, 12, 16])
        shape[1:] = [min(length, 4) for length in shape[1:]]
    has_gradient, is_summed = top.random() < 0.6 or family == "scans", top.flip()

    def forward(weights, integers):
        trace.weights, trace.integers, trace.shown = weights, integers, []
        g = Draw(trace, f"{top.name}/")
        h = jnp.sin(g.weight(*shape) * 2)
        h = constrained(g, h) if trace.mesh else h
        for layer in stack:
            h = g.layer(layer, h)
        if not is_summed:
            g.show(h)
        return (jnp.sin(h) * g.weight(h.shape[-1])).sum().astype(float), trace.shown

    arguments = ({}, {})
    jax.eval_shape(lambda: forward(*arguments))
    function = jax.value_and_grad(forward, has_aux=True) if has_gradient else forward
    names = [*trace.names, *(["gradient"] if has_gradient else [])]
    return jax.jit(function, keep_unused=True), arguments, names
