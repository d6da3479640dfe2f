"""Finds the largest batch of a JAX function for absent hardware, with nothing compiled."""

import hbmfit.jax
import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec


def loss(params, images):
    x = images
    for weight in params:
        x = jax.nn.gelu(x @ weight)
    return jnp.mean(x.astype(jnp.float32) ** 2)


mesh = hbmfit.jax.abstract_mesh({"data": 64})
params = [jax.ShapeDtypeStruct((4096, 4096), jnp.bfloat16) for _ in range(12)]
images = jax.ShapeDtypeStruct(
    (64, 1024, 4096), jnp.bfloat16, sharding=NamedSharding(mesh, PartitionSpec("data"))
)

for hardware in ("v5e-64", "v6e-64", "h100:64"):
    report = hbmfit.jax.plan(jax.grad(loss), params, images, on=hardware)
    print(f"{hardware}: a global batch of up to {report.largest_batch}")
