"""PyTorch's models, through torchax. Each has fewer layers than its namesake."""

from ...case import Lowered, case
from ...grid import Grid
from ...libraries import Array, Tree, bf16, i32, jnp, optax
from ..published import diffusers, transformers
from ..steps import cross_entropy, optax_step, squared_error, torchax_parts


@case(4)
def torchax_hf_mamba2(grid: Grid, batch: int) -> Lowered:
    """Hugging Face's Mamba 2, with its chunked scan in plain PyTorch: a training step."""
    config = transformers.Mamba2Config(
        hidden_size=1024, num_heads=32, num_hidden_layers=1, n_groups=1, chunk_size=128
    )
    params, buffers, apply = torchax_parts(lambda: transformers.Mamba2ForCausalLM(config))

    def loss(params: Tree, buffers: Tree, tokens: Array) -> Array:
        logits = apply(params, buffers, tokens, use_cache=False, return_dict=False)[0]
        return cross_entropy(logits, tokens)

    return optax_step(grid, loss, params, grid.place(buffers), grid.batch((batch, 4096), i32))


@case(128, data=4)
def torchax_diffusers_unet_dp4(grid: Grid, batch: int) -> Lowered:
    """Diffusers' U-Net of DDPM at two resolutions: a training step."""
    params, buffers, apply = torchax_parts(
        lambda: diffusers.UNet2DModel(
            down_block_types=("DownBlock2D",) * 2,
            up_block_types=("UpBlock2D",) * 2,
            block_out_channels=(128, 256),
            layers_per_block=1,
            add_attention=False,
        ),
        "float32",
    )

    def loss(params: Tree, buffers: Tree, images: Array, times: Array, noise: Array) -> Array:
        (guess,) = apply(params, buffers, images + noise, times, return_dict=False)
        return squared_error(guess, noise)

    images, times = grid.batch((batch, 3, 128, 128)), grid.batch((batch,), i32)
    return optax_step(grid, loss, params, grid.place(buffers), images, times, images)


@case(32)
def torchax_hf_ast(grid: Grid, batch: int) -> Lowered:
    """Hugging Face's Audio Spectrogram Transformer: a training step with Adafactor."""
    config = transformers.ASTConfig(
        num_hidden_layers=3, num_labels=527, attn_implementation="eager"
    )
    params, buffers, apply = torchax_parts(lambda: transformers.ASTForAudioClassification(config))

    def loss(params: Tree, buffers: Tree, sound: Array, labels: Array) -> Array:
        return cross_entropy(apply(params, buffers, sound, return_dict=False)[0], labels)

    data = grid.place(buffers), grid.batch((batch, 1024, 128), bf16), grid.batch((batch,), i32)
    return optax_step(grid, loss, params, *data, optimizer=optax.adafactor(1e-3))


@case(16, data=8)
def torchax_hf_llama_fsdp8(grid: Grid, batch: int) -> Lowered:
    """Hugging Face's Llama 3 8B: a training step."""
    config = transformers.LlamaConfig(
        vocab_size=128256,
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=3,
        num_attention_heads=32,
        num_key_value_heads=8,
        attn_implementation="eager",
    )
    params, buffers, apply = torchax_parts(lambda: transformers.LlamaForCausalLM(config))

    def loss(params: Tree, buffers: Tree, tokens: Array, labels: Array) -> Array:
        mask = jnp.triu(jnp.full((1, 1, 2048, 2048), -1e9, bf16), 1)
        (logits,) = apply(params, buffers, tokens, mask, use_cache=False, return_dict=False)
        return cross_entropy(logits, labels)

    tokens = grid.batch((batch, 2048), i32)
    return optax_step(grid, loss, params, grid.place(buffers), tokens, tokens, rule=grid.fsdp)
