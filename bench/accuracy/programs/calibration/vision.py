"""Networks for images and sound. Most have fewer layers than their namesakes."""

from importlib import import_module

from ...case import Lowered, Variant, case
from ...grid import Grid
from ...libraries import Array, Tree, bf16, i32, nnx, optax
from ..published import (
    equimo,
    hub,
    keras,
)
from ..steps import (
    equimo_step,
    equinox_parts,
    keras_abstract,
    keras_call,
    keras_head,
    keras_step,
    optax_step,
)


@case(1024, data=8)
def hub_swin_dp8(grid: Grid, batch: int) -> Lowered:
    """The first stage of keras-hub's Swin Transformer: Keras's step."""
    with keras_abstract("mixed_bfloat16"):
        backbone = hub.SwinTransformerBackbone((384, 384, 3), 128, (2,), (4,), 12)
        model = keras_head(backbone, 1000, pool=keras.layers.GlobalAveragePooling1D())
    images, labels = grid.batch((batch, 384, 384, 3)), grid.batch((batch,), i32)
    return keras_step(grid, model, keras.optimizers.AdamW(), images, labels)


@case(256)
def keras_vgg16(grid: Grid, batch: int) -> Lowered:
    """keras.applications.VGG16: Keras's step with RMSprop, in float16 with a scaled loss."""
    with keras_abstract("mixed_float16"):
        model = keras.applications.VGG16(weights=None, classifier_activation=None)
    images, labels = grid.batch((batch, 224, 224, 3)), grid.batch((batch,), i32)
    return keras_step(grid, model, keras.optimizers.RMSprop(), images, labels)


@case(32, data=4)
def hub_mmdit_fsdp4(grid: Grid, batch: int) -> Lowered:
    """keras-hub's Stable Diffusion 3 transformer: Keras's step on a squared error."""
    with keras_abstract("mixed_bfloat16"):
        module = import_module("keras_hub.src.models.stable_diffusion_3.mmdit")
        model = module.MMDiT(2, 1536, 2, 24, 192, context_shape=(154, 4096))
    x = {
        "latent": grid.batch((batch, 64, 64, 16)),
        "context": grid.batch((batch, 154, 4096)),
        "pooled_projection": grid.batch((batch, 2048)),
        "timestep": grid.batch((batch, 1)),
    }
    return keras_step(grid, model, keras.optimizers.AdamW(), x, x["latent"], grid.fsdp, "mse")


@case(512, data=2)
def equimo_convnext_lamb_dp2(grid: Grid, batch: int) -> Lowered:
    """Equimo's ConvNeXt V2: a step of LAMB."""
    params, rebuild = equinox_parts(
        lambda key: equimo.ConvNeXt(depths=[1, 1, 1], dims=[128, 256, 512], use_grn=True, key=key)
    )
    return equimo_step(grid, params, rebuild, (batch, 3, 224, 224), optax.lamb(1e-3))


@case(128)
def equimo_vssd(grid: Grid, batch: int) -> Lowered:
    """Equimo's VSSD, a Mamba 2 for images: a training step."""
    params, rebuild = equinox_parts(
        lambda key: equimo.Vssd(
            256, 3, key=key, dim=96, depths=[1], num_heads=[4], attentions_layers=("mamba2mixer",)
        )
    )
    return equimo_step(grid, params, rebuild, (batch, 3, 256, 256))


@case(16)
def hub_vitdet_infer(grid: Grid, batch: int) -> Lowered:
    """keras-hub's image encoder of Segment Anything, with windows and relative positions."""
    with keras_abstract("bfloat16"):
        model = hub.ViTDetBackbone(768, 3, 3072, 12, [2], (1024, 1024, 3))
    return keras_call(grid, model, model, grid.batch((batch, 1024, 1024, 3)))


@case(2048, Variant({"data": 4}, 512), data=8)
def keras_resnet50_dp8(grid: Grid, batch: int) -> Lowered:
    """keras.applications.ResNet50: Keras's step with SGD."""
    with keras_abstract("mixed_bfloat16"):
        model = keras.applications.ResNet50(weights=None)
    images, labels = grid.batch((batch, 224, 224, 3)), grid.batch((batch,), i32)
    sgd, loss = keras.optimizers.SGD(0.1, 0.9), keras.losses.SparseCategoricalCrossentropy()
    return keras_step(grid, model, sgd, images, labels, loss=loss)


@case(512)
def keras_efficientnet_infer(grid: Grid, batch: int) -> Lowered:
    """keras.applications.EfficientNetB0: inference in float32."""
    with keras_abstract():
        model = keras.applications.EfficientNetB0(weights=None, input_shape=(384, 384, 3))
    return keras_call(grid, model, model, grid.batch((batch, 384, 384, 3)))


@case(32)
def hub_whisper(grid: Grid, batch: int) -> Lowered:
    """keras-hub's Whisper large: Keras's step."""
    with keras_abstract("mixed_bfloat16"):
        backbone = hub.WhisperBackbone(51865, 2, 20, 1280, 5120)
        hidden = backbone.output["decoder_sequence_output"]
        model = keras.Model(backbone.input, keras.layers.Dense(51865, use_bias=False)(hidden))
    tokens = grid.batch((batch, 448), i32)
    x = dict.fromkeys(("decoder_token_ids", "decoder_padding_mask"), tokens)
    x["encoder_features"] = grid.batch((batch, 3000, 80))
    return keras_step(grid, model, keras.optimizers.AdamW(), x, tokens)


@case(4)
def hub_sd3_vae_decode(grid: Grid, batch: int) -> Lowered:
    """keras-hub's Stable Diffusion 3 VAE decodes latents to 1024 x 1024 images in bfloat16."""
    module = import_module("keras_hub.src.models.vae.vae_backbone")
    with keras_abstract("bfloat16"):
        model = module.VAEBackbone([128, 256, 512, 512], [2] * 4, [512, 512, 256, 128], [3] * 4)
    return keras_call(grid, model, model.decode, grid.batch((batch, 128, 128, 16), bf16))


@case(256, Variant({"data": 8}, 256), data=4)
def equimo_vit_dp4(grid: Grid, batch: int) -> Lowered:
    """Equimo's ViT-L/14 with registers: a training step."""
    params, rebuild = equinox_parts(
        lambda key: equimo.VisionTransformer(448, 3, 1024, 14, 16, [4], key=key)
    )
    return equimo_step(grid, params, rebuild, (batch, 3, 448, 448))


@case(256)
def nnx_bidirectional_gru(grid: Grid, batch: int) -> Lowered:
    """Flax NNX's bidirectional GRU under optax's CTC loss: a training step."""

    def build() -> Tree:
        rngs = nnx.Rngs(0)
        forward, backward = (nnx.RNN(nnx.GRUCell(80, 1024, rngs=rngs)) for _ in range(2))
        both = nnx.Bidirectional(forward, backward)
        return nnx.Sequential(both, nnx.Linear(2048, 1024, rngs=rngs))

    graph, params, rest = nnx.split(nnx.eval_shape(build), nnx.Param, ...)

    def loss(params: Tree, rest: Tree, audio: Array, *labels: Array) -> Array:
        logits = nnx.merge(graph, params, rest, copy=True)(audio)
        return optax.ctc_loss(logits, *labels).mean()

    audio = grid.batch((batch, 1024, 80)), grid.batch((batch, 1024))
    text = grid.batch((batch, 128), i32), grid.batch((batch, 128))
    return optax_step(grid, loss, params, grid.place(rest), *audio, *text)
