"""Pipelines, and collectives that are written out under shard_map."""

from ...case import Lowered, Variant, case
from ...grid import ROWS, Grid, specs
from ...libraries import Array, Tree, bf16, f32, jax, jnp, lax, optax
from . import layers
from .training import training_step

MICROBATCHES = 8


def energy(x: Array) -> Array:
    return jnp.square(x.astype(f32)).mean()


def staged_weights(grid: Grid, stack: list[int]) -> Tree:
    weights = layers.block_weights(grid, stack, 2048, 4, f32)
    return jax.tree.map(lambda w: grid.array(w.shape, w.dtype, "stage"), weights)


@case(64, stage=4, data=2)
def permuted_pipeline_pp4_dp2(grid: Grid, batch: int) -> Lowered:
    """A GPipe schedule under shard_map: stages hand microbatches on by ppermute."""
    stages = grid.sizes["stage"]

    def local_loss(weights: Tree, x: Array) -> Array:
        stage, parts = lax.axis_index("stage"), x.reshape(MICROBATCHES, -1, *x.shape[1:])

        def tick(held: Array, time: Array) -> Tree:
            x = jnp.where(stage == 0, parts[time % MICROBATCHES], held)
            x = layers.through(jax.checkpoint(layers.block), weights, x)
            return lax.ppermute(x, "stage", [(s, s + 1) for s in range(stages - 1)]), x

        _, out = lax.scan(tick, jnp.zeros_like(parts[0]), jnp.arange(MICROBATCHES + stages - 1))
        return lax.psum(energy(out[stages - 1 :]) * (stage == stages - 1), ("stage", "data"))

    weights, x = staged_weights(grid, [24]), grid.array((batch, 1024, 2048), bf16, ROWS)
    loss = grid.manual(local_loss, specs((weights, x)), grid.spec())
    return training_step(grid, loss, optax.adam(1e-4), weights, x)


@case(8, triton=False, shardy=False, data=2, tensor=4)
def sequence_parallel_dp2_tp4(grid: Grid, batch: int) -> Lowered:
    """Tensor parallelism under shard_map, gathering and reduce-scattering the sequence."""

    def whole(x: Array) -> Array:
        return lax.all_gather(x, "tensor", axis=1, tiled=True)

    def summed(x: Array) -> Array:
        return lax.psum_scatter(x, "tensor", scatter_dimension=1, tiled=True)

    def local_loss(blocks: Tree, x: Array) -> Array:
        for w in layers.cast(blocks, bf16):
            attended = layers.causal(*layers.project(w, whole(x)))
            x += summed(jnp.einsum("bthw,hwd->btd", attended, w["out"]))
            x += summed(jax.nn.gelu(whole(layers.normalise(x)) @ w["up"]) @ w["down"])
        return lax.pmean(energy(x), ("data", "tensor"))

    blocks = [layers.block_weights(grid, [], 6144, 8, f32)] * 2
    x = grid.array((batch, 2048, 6144), bf16, ROWS, "tensor")
    loss = grid.manual(local_loss, specs((blocks, x)), grid.spec())
    return training_step(grid, loss, optax.adam(1e-4), blocks, x)


@case(4, Variant({"fsdp": 4, "context": 4}, 4), triton=False, fsdp=2, context=4)
def head_exchange_fsdp2_cp4(grid: Grid, batch: int) -> Lowered:
    """FSDP with a split sequence, traded for heads by all-to-all around the attention."""

    def local_attention(*qkv: Array) -> Array:
        out = layers.causal(*(lax.all_to_all(x, "context", 2, 1, tiled=True) for x in qkv))
        return lax.all_to_all(out, "context", 1, 2, tiled=True)

    def loss(weights: Tree, x: Array) -> Array:
        spec = grid.spec(ROWS, "context")
        attend = grid.manual(local_attention, spec, spec)
        layer = jax.checkpoint(lambda w, x: grid.constrain(layers.block(w, x, attend), *spec))
        return energy(layers.through(layer, weights, x))

    weights = layers.block_weights(grid, [16], 2048, 16, f32)
    x = grid.array((batch, 8192, 2048), bf16, ROWS, "context")
    return training_step(grid, loss, optax.adamw(1e-4), weights, x)
