"""Networks for images, video and sound. Most have fewer layers than their namesakes."""

from ...case import Lowered, case
from ...grid import Grid
from ...libraries import Array, Tree, i32, jax, optax
from ..published import equimo, hk, hub, keras
from ..steps import (
    cross_entropy,
    equimo_step,
    equinox_parts,
    keras_abstract,
    keras_call,
    keras_head,
    keras_step,
    optax_step,
)


@case(256)
def keras_xception_infer(grid: Grid, batch: int) -> Lowered:
    """keras.applications.Xception: inference in float16."""
    with keras_abstract("float16"):
        model = keras.applications.Xception(weights=None, input_shape=(512, 512, 3))
    return keras_call(grid, model, model, grid.batch((batch, 512, 512, 3)))


@case(64, data=2)
def hub_segformer_dp2(grid: Grid, batch: int) -> Lowered:
    """Two stages of keras-hub's SegFormer: Keras's step on a label for each pixel."""
    with keras_abstract():
        encoder = hub.MiTBackbone(
            [1, 1], 2, [1, 2], [8, 4], 0.1, [7, 3], [4, 2], (512, 512, 3), [64, 128]
        )
        backbone = hub.SegFormerBackbone(encoder, 256)
        model = hub.SegFormerImageSegmenter(backbone, 150, compile=False)
    images, labels = grid.batch((batch, 512, 512, 3)), grid.batch((batch, 512, 512), i32)
    return keras_step(grid, model, keras.optimizers.AdamW(), images, labels)


@case(16, data=2)
def hub_videoprism_dp2(grid: Grid, batch: int) -> Lowered:
    """keras-hub's VideoPrism, which attends in space and then in time: Keras's step."""
    with keras_abstract("mixed_bfloat16"):
        backbone = hub.VideoPrismBackbone(16, 18, 768, 3072, 12, 2, 1, 0)
        model = keras_head(backbone, 400, pool=keras.layers.GlobalAveragePooling2D())
    clips, labels = grid.batch((batch, 16, 288, 288, 3)), grid.batch((batch,), i32)
    return keras_step(grid, model, keras.optimizers.AdamW(), clips, labels)


@case(256, data=2)
def equimo_mlla_dp2(grid: Grid, batch: int) -> Lowered:
    """The first stage of Equimo's MLLA, with linear attention: a step of Lion."""
    params, rebuild = equinox_parts(
        lambda key: equimo.Mlla(224, 3, key=key, depths=[2], num_heads=[3])
    )
    return equimo_step(grid, params, rebuild, (batch, 3, 224, 224), optax.lion(1e-4))


@case(1024, data=4)
def haiku_resnet_lars_dp4(grid: Grid, batch: int) -> Lowered:
    """Haiku's ResNet v2 with one block in each group: a step of LARS."""

    def forward(images: Array, labels: Array) -> Array:
        net = hk.nets.ResNet((1, 1, 1, 1), 1000, resnet_v2=True)
        return cross_entropy(net(images, is_training=True), labels)

    net = hk.without_apply_rng(hk.transform_with_state(forward))
    data = grid.batch((batch, 224, 224, 3)), grid.batch((batch,), i32)
    params, state = jax.eval_shape(net.init, jax.random.key(0), *data)

    def loss(*arguments: Tree) -> Array:
        return net.apply(*arguments)[0]

    return optax_step(grid, loss, params, grid.place(state), *data, optimizer=optax.lars(0.1))


@case(64)
def hub_moonshine(grid: Grid, batch: int) -> Lowered:
    """keras-hub's Moonshine base, for speech: Keras's step."""
    with keras_abstract():
        backbone = hub.MoonshineBackbone(32768, 416, 1, 1, 416, 1664, 8, 8)
        model = keras_head(backbone, 32768, "decoder_sequence_output")
    tokens = grid.batch((batch, 192), i32)
    x = {
        "encoder_input_values": grid.batch((batch, 480000, 1)),
        "encoder_padding_mask": grid.batch((batch, 480000), bool),
        "decoder_token_ids": tokens,
        "decoder_padding_mask": grid.batch((batch, 192), bool),
    }
    return keras_step(grid, model, keras.optimizers.AdamW(), x, tokens)
