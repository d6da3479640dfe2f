"""Training of language models."""

from ...case import Lowered, Variant, case
from ...grid import ROWS, Grid
from ...libraries import Array, Tree, bf16, checkpoint_name, i32, jax, jnp, nn, optax
from ..steps import cross_entropy
from . import layers
from .modules import Block, Compact
from .training import initial, training_step


@case(64, Variant({"data": 8}, 128), triton=False, data=8)
def gpt2_dropout_dp8(grid: Grid, batch: int) -> Lowered:
    """GPT-2 in Linen with dropout and a tied head, unrolled, under clipped AdamW."""

    def network(tokens: Array) -> Array:
        embed = nn.Embed(50257, 1024, dtype=bf16)
        x = embed(tokens) + nn.Embed(1024, 1024, dtype=bf16)(jnp.arange(tokens.shape[1]))
        for _ in range(3):
            x = Block(16, dropout=0.1)(x, nn.make_causal_mask(tokens))
        return embed.attend(nn.LayerNorm(dtype=bf16)(x))

    def loss(params: Tree, data: Tree) -> Array:
        logits = model.apply(params, data["tokens"], rngs={"dropout": data["key"]})
        return cross_entropy(logits[:, :-1], data["tokens"][:, 1:])

    model, tokens = Compact(network), grid.array((batch, 1024), i32, ROWS)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(3e-4))
    params = grid.by_size(initial(model, tokens))
    return training_step(grid, loss, optimizer, params, {"tokens": tokens, "key": grid.key()})


@case(16, fsdp=4)
def offloaded_fsdp4(grid: Grid, batch: int) -> Lowered:
    """A scanned decoder that keeps its queries, keys and values on the host until needed."""

    def attend(*qkv: Array) -> Array:
        return layers.causal(*(checkpoint_name(x, "qkv") for x in qkv))

    def loss(weights: Tree, tokens: Array) -> Array:
        policy = jax.checkpoint_policies.save_and_offload_only_these_names(
            names_which_can_be_saved=[],
            names_which_can_be_offloaded=["qkv"],
            offload_src="device",
            offload_dst="pinned_host",
        )
        layer = jax.checkpoint(
            lambda w, x: grid.constrain(layers.block(w, x, attend), ROWS),
            policy=policy,
            prevent_cse=False,
        )
        x = grid.constrain(weights["embedding"][tokens].astype(bf16), ROWS)
        logits = layers.unembed(weights, layers.through(layer, weights["blocks"], x))
        return cross_entropy(logits, jnp.roll(tokens, -1, 1))

    weights = layers.decoder_weights(grid, layers=24, width=2048, groups=16, vocabulary=32000)
    tokens = grid.array((batch, 2048), i32, ROWS)
    return training_step(grid, loss, optax.adamw(1e-4, mu_dtype=bf16), weights, tokens)


def large_decoder(grid: Grid, batch: int) -> Lowered:
    """A scanned decoder of 70 billion parameters with remat, under AdamW. It is only timed."""

    def loss(weights: Tree, tokens: Array) -> Array:
        layer = jax.checkpoint(lambda w, x: grid.constrain(layers.block(w, x), ROWS))
        x = grid.constrain(weights["embedding"][tokens].astype(bf16), ROWS)
        logits = layers.unembed(weights, layers.through(layer, weights["blocks"], x))
        return cross_entropy(logits, jnp.roll(tokens, -1, 1))

    weights = layers.decoder_weights(grid, layers=100, width=8192, groups=8, vocabulary=131072)
    tokens = grid.array((batch, 4096), i32, ROWS)
    return training_step(grid, loss, optax.adamw(1e-4), weights, tokens)
