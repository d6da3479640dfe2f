"""Lowers one small program for each thing that XLA is known to do for a GPU, and compiles it.

Usage: lower_mechanisms.py FOLDER.
"""

import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from absent_h100 import h100s, save_compiled
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

MESH = Mesh(np.array(h100s(4)), ("x",))
IMAGES = ("NHWC", "HWIO", "NHWC")


def array(*dims, spec=(), dtype="float32"):
    return jax.ShapeDtypeStruct(dims, dtype, sharding=NamedSharding(MESH, P(*spec)))


def power(x):
    return jnp.abs(jnp.fft.fft(x))


def convolve(x, w, strides=(1, 1), padding="SAME", **options):
    return lax.conv_general_dilated(x, w, strides, padding, dimension_numbers=IMAGES, **options)


def grouped(groups):
    return (
        lambda x, w: jnp.tanh(convolve(x, w, feature_group_count=groups)),
        array(32, 64, 64, 64, spec=["x"]),
        array(3, 3, 64 // groups, 64),
    )


def pool(x, size=2, padding="VALID"):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, size, size, 1), (1, 2, 2, 1), padding)


def unpooled(x, gradient):
    return jax.vjp(lambda x: pool(x, 3, "SAME"), x)[1](gradient)[0].sum(0)


def cast_product(x, weights):
    return x @ weights.astype(x.dtype)


def cross_entropy(table, x, labels):
    logits = (x @ table).astype(jnp.float32)
    right = jnp.take_along_axis(logits, labels, 1)[:, 0]
    return (jax.nn.logsumexp(logits, 1) - right).sum()


def guarded(x, y, flag):
    return sum(lax.cond(flag, lambda: (x + y, x * y), lambda: (x, -y))).sum()


def skipped(x, y, flag):
    return lax.cond(flag, lambda: x + y, lambda: x).sum()


def settled(x, y):
    return lax.switch(1, [lambda: (x @ y).sum(), lambda: (x * y).sum()])


def in_each(x, w):
    return x @ jnp.broadcast_to(w, (len(x), *w.shape))


def twice(x):
    return jnp.median(x, 0) + jnp.quantile(x, 0.9, axis=0)


def pooled(w, b, x):
    return jnp.square((jnp.tanh(x @ w) @ w + b).mean(2)).sum()


def halves(x, y):
    left, right = jnp.split(jnp.concatenate([x, y]), 2)
    return left @ right


def relaxed(start):
    def step(_, u):
        return u.at[1:-1, 1:-1].set((u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4)

    return lax.fori_loop(0, 100, step, start)


def saved_twice(start):
    def step(x, _):
        return jnp.sin(x), (jnp.cos(x), jnp.cos(x))

    first, second = lax.scan(step, start, length=256)[1]
    return (first * second[::-1]).sum(0)


def dropped(x, w, key):
    return jnp.where(jax.random.bernoulli(key, 0.9, x.shape), x, 0) @ w


def experts(w, x, sizes):
    return jnp.square(lax.ragged_dot(x, w, sizes).astype("float32")).sum()


def product(lhs, rhs, dtype="float32", **options):
    """On one device, since XLA crashes on a replicated product of nine passes."""
    sharding = NamedSharding(Mesh(MESH.devices[:1], ("x",)), P())
    operands = [jax.ShapeDtypeStruct(dims, dtype, sharding=sharding) for dims in (lhs, rhs)]
    return partial(lax.dot, **options), *operands


def noisy(x, seed):
    return x + jax.random.normal(jax.random.key(seed), x.shape)


def exact_gelu(x, w):
    return jax.nn.gelu(x @ w, approximate=False) @ w


ragged = (
    array(16, 1024, 2048, dtype="bfloat16"),
    array(16384, 1024, dtype="bfloat16"),
    array(16, dtype="int32"),
)


def summed_sometimes(x, takes):
    def step(total, take):
        return lax.cond(take, lambda t: jnp.tanh(t + x), lambda t: t, total), None

    return lax.scan(step, jnp.zeros_like(x), takes)[0].sum(0)


def pair_energy(points):
    apart = jnp.mod(points[:, None] - points + 17, 34) - 17
    return jnp.exp(-(apart**2).sum(-1)).sum()


large = (8192, 16384), (16384, 4096)
square = array(8192, 8192)
rows = array(8192, 8192, spec=["x"])
signal = array(64, 4096, spec=["x"], dtype="complex64")
image, kernel = array(8, 64, 64, 64), array(3, 3, 64, 64)
PROGRAMS = {
    "fft": (power, signal),
    "fft-across": (power, array(64, 4096, spec=[None, "x"], dtype="complex64")),
    "fft-in-shard-map": (
        jax.shard_map(power, mesh=MESH, in_specs=P("x"), out_specs=P("x")),
        signal,
    ),
    "grouped": grouped(4),
    "depthwise": grouped(64),
    "even-padding": (convolve, image, kernel),
    "uneven-padding": (lambda x, w: convolve(x, w, (2, 2)), image, kernel),
    "transposed": (
        lambda x, w: convolve(x, w, padding=[(1, 1)] * 2, lhs_dilation=(2, 2)),
        image,
        kernel,
    ),
    "pool": (lambda x, g: jax.vjp(pool, x)[1](g)[0].sum(0), image, array(8, 32, 32, 64)),
    "bias": (lambda x, w, b: (x @ w + b) @ w, array(4096, 512), array(512, 512), array(512)),
    "thresholded": (lambda x, w: x @ w > 0, array(65536, 64), array(64, 4096)),
    "dequantised": (cast_product, array(64, 16384), array(16384, 16384, dtype="int8")),
    "narrowed": (cast_product, array(64, 16384, dtype="bfloat16"), array(16384, 16384)),
    "reduced": (lambda x, w: (x @ w).max(1), array(65536, 64), array(64, 4096)),
    "guarded": (guarded, square, square, array(dtype="bool")),
    "skipped": (skipped, square, square, array(dtype="bool")),
    "settled": (settled, square, square),
    "in-each": (in_each, array(64, 8, 1024), array(1024, 1024)),
    "sorted-twice": (twice, square),
    "halves": (halves, square, square),
    "exact-product": (
        lambda x, v: jnp.dot(jnp.exp(x), v, precision="highest"),
        square,
        array(8192),
    ),
    "pooled": (jax.grad(pooled, (0, 1)), array(64, 64), array(64), array(1024, 32, 32, 64)),
    "one-row": (lambda x, row: x.at[5].add(row).max(1), square, array(8192)),
    "shuffled": (
        lambda x, order: x[order].reshape(64, -1, 16).mean(1),
        array(1 << 22, 16),
        array(1 << 22, dtype="int32"),
    ),
    "unpooled": (unpooled, array(64, 128, 128, 64), array(64, 64, 64, 64)),
    "rectified": (
        lambda x, w, v: (jax.nn.relu(x @ w) @ v).sum(),
        array(65536, 64),
        array(64, 1024),
        array(1024, 64),
    ),
    "rolled": (lambda x: (x - jnp.roll(x, 1, 1)).max(1), square),
    "relaxed": (relaxed, square),
    "saved-twice": (saved_twice, array(1 << 18)),
    "dropped": (dropped, square, array(8192, 64), array(2, dtype="uint32")),
    "ranked": (lambda x: jnp.argsort(x)[:, 5], square),
    "sorted-across": (lambda x: jnp.sort(x, 0, stable=False), rows),
    "top-k": (lambda x: lax.top_k(x, 4), array(64, 128, 4096, spec=["x"])),
    "top-k-inner": (lambda x: lax.top_k(x + 1, 4), array(64, 128, 4096, spec=[None, "x"])),
    "added-sums": (lambda x, y: jnp.tanh(x.T @ x + y.T @ y).sum(), rows, rows),
    "normal": (noisy, rows, array(dtype="uint32")),
    "exact-gelu": (exact_gelu, rows, square),
    "fma": (lambda x, w: lax.fma(y := x @ w, y, lax.exp2(y)) @ w, square, square),
    "taken-along": (
        lambda x, i: jax.grad(lambda x: jnp.tanh(jnp.take_along_axis(x, i, 2)).sum())(x),
        array(64, 1024, 512),
        array(64, 1024, 512, dtype="int32"),
    ),
    "residual": (
        lambda x, w: convolve(jax.nn.relu(convolve(x, w) + x), w),
        array(32, 128, 128, 64),
        array(3, 3, 64, 64),
    ),
    "gamma": (lambda key: jax.random.gamma(key, 2.0, (1 << 24,)), array(2, dtype="uint32")),
    "running-sum": (lambda x: jnp.cumsum(x * 2, 1).max(0), array(8192, 32768, spec=["x"])),
    "running-max": (lambda x: lax.cummax(x * 2, 1).sum(0), square),
    "running-sum-of-columns": (lambda x: jnp.cumsum(x * 2, 0) + 1, square),
    "ragged": (experts, *ragged),
    "ragged-weights-gradient": (jax.grad(experts), *ragged),
    "ragged-gradients": (jax.grad(experts, (0, 1)), *ragged),
    "ragged-rows": (
        jax.grad(experts, (0, 1)),
        ragged[0],
        array(16384, 1024, spec=["x"], dtype="bfloat16"),
        ragged[2],
    ),
    "int8-odd": product((20001, 4096), (4096, 10001), "int8", preferred_element_type="int32"),
    "uint8": product(*large, "uint8", preferred_element_type="int32"),
    "e5m2": product(*large, "float8_e5m2", preferred_element_type="bfloat16"),
    "e4m3": product(*large, "float8_e4m3fn", preferred_element_type="bfloat16"),
    **{f"precision-{name}": product(*large, precision=name) for name in ("high", "highest")},
    **{
        f"precision-{preset.name}": product(
            *large, "float8_e4m3fn" if "ANY" in preset.name else "float32", precision=preset
        )
        for preset in lax.DotAlgorithmPreset
        if preset.name not in ("F16_F16_F16", "BF16_BF16_BF16")  # which a GPU refuses
    },
    "some-rows": (lambda x, w: x[1024:] @ w, square, array(8192, 64)),
    "summed-sometimes": (summed_sometimes, square, array(8, dtype="bool")),
    "pairs": (jax.grad(pair_energy), array(16384, 3)),
    "last-sum": (jax.grad(lambda w, x: jnp.tanh(x @ w).sum()), square, rows),
    "cross-entropy": (
        jax.grad(cross_entropy),
        array(64, 32768, spec=[None, "x"], dtype="bfloat16"),
        array(4096, 64, spec=[None, "x"], dtype="bfloat16"),
        array(4096, 1, spec=["x"], dtype="int32"),
    ),
}

if __name__ == "__main__":
    for name, (function, *arguments) in PROGRAMS.items():
        lowered = jax.jit(function).lower(*arguments)
        Path(sys.argv[1], f"{name}.mlir").write_text(lowered.as_text(debug_info=True))
        save_compiled(lowered, Path(sys.argv[1], name))
