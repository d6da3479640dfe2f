"""PyTorch's models, through torchax. Each has fewer layers than its namesake."""

from functools import partial

from ...case import Lowered, case
from ...grid import Grid
from ...libraries import Array, Tree, bf16, i32, jnp
from ..published import diffusers, transformers
from ..steps import cross_entropy, lowered, optax_step, squared_error, torchax_parts


@case(16, data=4)
def torchax_hf_neox_fsdp4(grid: Grid, batch: int) -> Lowered:
    """Hugging Face's Pythia 2.8B: a training step."""
    config = transformers.GPTNeoXConfig(
        hidden_size=2560,
        intermediate_size=10240,
        num_attention_heads=32,
        num_hidden_layers=3,
        attn_implementation="eager",
    )
    params, buffers, apply = torchax_parts(lambda: transformers.GPTNeoXForCausalLM(config))

    def loss(params: Tree, buffers: Tree, tokens: Array) -> Array:
        mask = jnp.triu(jnp.full((1, 1, 2048, 2048), -1e9, bf16), 1)
        options = {"attention_mask": mask, "use_cache": False, "return_dict": False}
        return cross_entropy(apply(params, buffers, tokens, **options)[0], tokens)

    tokens = grid.batch((batch, 2048), i32)
    return optax_step(grid, loss, params, grid.place(buffers), tokens, rule=grid.fsdp)


@case(32)
def torchax_diffusers_dit(grid: Grid, batch: int) -> Lowered:
    """Diffusers' DiT-XL/2 for images of 512 pixels a side: a training step."""
    params, buffers, apply = torchax_parts(
        lambda: diffusers.DiTTransformer2DModel(num_layers=2, sample_size=64).eval(), "float32"
    )

    def loss(params: Tree, buffers: Tree, latents: Array, times: Array, noise: Array) -> Array:
        (guess,) = apply(params, buffers, latents + noise, times, times, return_dict=False)
        return squared_error(guess, noise)

    latents, times = grid.batch((batch, 4, 64, 64)), grid.batch((batch,), i32)
    return optax_step(grid, loss, params, grid.place(buffers), latents, times, latents)


@case(32)
def torchax_hf_wav2vec2_infer(grid: Grid, batch: int) -> Lowered:
    """Hugging Face's wav2vec 2.0 on half a minute of sound: inference."""
    config = transformers.Wav2Vec2Config(num_hidden_layers=2, attn_implementation="eager")
    params, buffers, apply = torchax_parts(
        lambda: transformers.Wav2Vec2ForCTC(config).eval(), "float32"
    )
    weights, sound = grid.place((params, buffers)), grid.batch((batch, 480000))
    return lowered(partial(apply, return_dict=False), *weights, sound)
