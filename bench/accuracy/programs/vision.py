"""Convolutions, vision transformers and diffusion."""

from ..case import Case, Lowered, Variant
from ..grid import ROWS, Grid
from ..libraries import Array, Tree, bf16, f32, i32, jax, jnp, lax, nn, optax
from .modules import Block, Compact, Stack
from .training import cross_entropy, initial, optimizer_state, training_step


def patches(images: Array, size: int, width: int) -> Array:
    x = nn.Conv(width, (size, size), size, dtype=bf16)(images).reshape(len(images), -1, width)
    return x + nn.Embed(x.shape[1], width, dtype=bf16)(jnp.arange(x.shape[1]))


def resnet(grid: Grid, batch: int) -> Lowered:
    """A bottleneck ResNet with batch norm and max pooling, under SGD with momentum."""

    def unit(x: Array, width: int, size: int, stride: int = 1) -> Array:
        x = nn.Conv(width, (size, size), stride, use_bias=False, dtype=bf16)(x)
        return nn.BatchNorm(use_running_average=False, dtype=bf16)(x)

    def network(images: Array) -> Array:
        x = nn.max_pool(nn.relu(unit(images, 64, 7, 2)), (3, 3), (2, 2), "SAME")
        for width, stride in ((64, 1), (128, 2), (256, 2)):
            y = nn.relu(unit(nn.relu(unit(x, width, 1)), width, 3, stride))
            x = nn.relu(unit(y, 4 * width, 1) + unit(x, 4 * width, 1, stride))
        return nn.Dense(1000)(x.mean((1, 2)))

    def train_step(variables: Tree, opt_state: Tree, images: Array, labels: Array) -> Tree:
        def loss(params: Tree) -> Tree:
            logits, stats = model.apply(
                variables | {"params": params}, images, mutable="batch_stats"
            )
            return cross_entropy(logits, labels), stats

        grads, stats = jax.grad(loss, has_aux=True)(variables["params"])
        updates, opt_state = optimizer.update(grads, opt_state)
        return {"params": optax.apply_updates(variables["params"], updates), **stats}, opt_state

    model, optimizer = Compact(network), optax.sgd(0.1, momentum=0.9, nesterov=True)
    images, labels = grid.array((batch, 224, 224, 3), f32, ROWS), grid.array((batch,), i32, ROWS)
    variables = grid.by_size(initial(model, images))
    opt_state = optimizer_state(grid, optimizer, variables["params"])
    return jax.jit(train_step, donate_argnums=(0, 1)).lower(variables, opt_state, images, labels)


def convnext(grid: Grid, batch: int) -> Lowered:
    """ConvNeXt on bytes: depthwise convolutions and layer norm in f32, not donated."""

    def network(images: Array) -> Array:
        x = images / 255.0
        for width, stride in ((192, 4), (384, 2), (768, 2)):
            x = nn.Conv(width, (stride, stride), stride)(x)
            y = nn.LayerNorm()(nn.Conv(width, (7, 7), feature_group_count=width)(x))
            x += nn.Dense(width)(nn.gelu(nn.Dense(4 * width)(y)))
        return nn.Dense(1000)(x.mean((1, 2)))

    def loss(params: Tree, data: Tree) -> Array:
        return cross_entropy(model.apply(params, data["images"]), data["labels"])

    model, images = Compact(network), grid.array((batch, 224, 224, 3), jnp.uint8, ROWS)
    data = {"images": images, "labels": grid.array((batch,), i32, ROWS)}
    params = grid.by_size(initial(model, images))
    return training_step(grid, loss, optax.adamw(1e-3), params, data, donate=False)


def vit(grid: Grid, batch: int) -> Lowered:
    """A vision transformer with mixup, unrolled with remat, whose activations are unconstrained."""

    def network(images: Array) -> Array:
        x = patches(images, 14, 1024)
        for _ in range(3):
            x = nn.remat(Block)(16)(x)
        return nn.Dense(21843)(x.mean(1))

    def loss(params: Tree, data: Tree) -> Array:
        mixed = jax.tree.map(lambda x: 0.8 * x + 0.2 * jnp.roll(x, 1, 0), data)
        logits = model.apply(params, mixed["images"])
        return optax.sigmoid_binary_cross_entropy(logits, mixed["labels"]).mean()

    model, images = Compact(network), grid.array((batch, 224, 224, 3), f32, ROWS)
    data = {"images": images, "labels": grid.array((batch, 21843), f32, ROWS)}
    return training_step(grid, loss, optax.adamw(1e-3), grid.by_size(initial(model, images)), data)


def contrastive(grid: Grid, batch: int) -> Lowered:
    """Image and text towers under a contrastive loss over the whole batch."""

    def network(images: Array, tokens: Array) -> Array:
        seen = Stack(12, 12)(patches(images, 32, 768)).mean(1)
        read = Stack(12, 8)(nn.Embed(49408, 512, dtype=bf16)(tokens))[:, -1]
        pair = [nn.Dense(512)(x) for x in (seen, read)]
        seen, read = (x / jnp.linalg.norm(x, axis=-1, keepdims=True) for x in pair)
        return 100 * seen @ read.T

    def loss(params: Tree, data: Tree) -> Array:
        scores = model.apply(params, data["images"], data["tokens"])
        own = jnp.arange(len(scores))
        return cross_entropy(scores, own) + cross_entropy(scores.T, own)

    model = Compact(network)
    images = grid.array((batch, 256, 256, 3), bf16, ROWS)
    tokens = grid.array((batch, 64), i32, ROWS)
    params = grid.by_size(initial(model, images, tokens))
    return training_step(grid, loss, optax.adam(1e-3), params, {"images": images, "tokens": tokens})


def denoiser(latents: Array, time: Array) -> Array:
    angles = time[:, None] * jnp.geomspace(1.0, 1e3, 128)
    shift, scale = jnp.split(nn.Dense(2 * 1152, dtype=bf16)(jnp.sin(angles))[:, None], 2, -1)
    x = Stack(28, 16)(patches(latents, 2, 1152) * (1 + scale) + shift)
    count, side, _, channels = latents.shape
    x = nn.Dense(4 * channels)(x).reshape(count, side // 2, side // 2, 2, 2, channels)
    return x.swapaxes(2, 3).reshape(latents.shape)


def diffusion(grid: Grid, batch: int) -> Lowered:
    """A diffusion transformer that draws its own noise, with a moving average of its updates."""

    def loss(params: Tree, data: Tree) -> Array:
        clean, keys = data["latents"], jax.random.split(data["key"])
        noise = jax.random.normal(keys[0], clean.shape)
        time = jax.random.uniform(keys[1], (len(clean),))
        noisy = clean + time[:, None, None, None] * (noise - clean)
        return optax.l2_loss(model.apply(params, noisy, time), noise - clean).mean()

    model, latents = Compact(denoiser), grid.array((batch, 64, 64, 4), f32, ROWS)
    params = grid.by_size(initial(model, latents, grid.array((batch,))))
    optimizer = optax.chain(optax.adamw(1e-4), optax.ema(0.99))
    return training_step(grid, loss, optimizer, params, {"latents": latents, "key": grid.key()})


def sampler(grid: Grid, batch: int) -> Lowered:
    """Fifty denoising steps, then a decoder of transposed convolutions and resizes."""

    def decode(x: Array) -> Array:
        x = nn.silu(nn.GroupNorm(dtype=bf16)(nn.ConvTranspose(512, (4, 4), (2, 2), dtype=bf16)(x)))
        for width in (256, 128):
            x = jax.image.resize(x, (len(x), 2 * x.shape[1], 2 * x.shape[2], x.shape[3]), "nearest")
            x = nn.silu(nn.GroupNorm(dtype=bf16)(nn.Conv(width, (3, 3), dtype=bf16)(x)))
        return (127.5 * (1 + nn.tanh(nn.Conv(3, (3, 3), dtype=bf16)(x)))).astype(jnp.uint8)

    def sample(params: Tree, noise: Array) -> Array:
        def step(index: Array, x: Array) -> Array:
            return x - model.apply(params["denoiser"], x, jnp.full(len(x), 1 - index / 50)) / 50

        return decoder.apply(params["decoder"], lax.fori_loop(0, 50, step, noise))

    model, decoder = Compact(denoiser), Compact(decode)
    noise = grid.array((batch, 64, 64, 4), f32, ROWS)
    params = {
        "denoiser": initial(model, noise, grid.array((batch,))),
        "decoder": initial(decoder, noise),
    }
    return jax.jit(sample).lower(grid.by_size(params), noise)


def segmentation(grid: Grid, batch: int) -> Lowered:
    """3-D convolutions on volumes that are split in space, so that halos are exchanged."""

    def network(volumes: Array) -> Array:
        fine = nn.relu(nn.Conv(32, (3, 3, 3), dtype=bf16)(volumes))
        coarse = nn.relu(nn.Conv(64, (3, 3, 3), 2, dtype=bf16)(fine))
        coarse = nn.relu(nn.Conv(64, (3, 3, 3), kernel_dilation=2, dtype=bf16)(coarse))
        x = nn.ConvTranspose(32, (2, 2, 2), (2, 2, 2), dtype=bf16)(coarse)
        return nn.Conv(14, (1, 1, 1), dtype=bf16)(jnp.concatenate([x, fine], -1))

    def dice(params: Tree, data: Tree) -> Array:
        guess = jax.nn.softmax(model.apply(params, data["volumes"]).astype(f32))
        truth, space = jax.nn.one_hot(data["labels"], 14), (1, 2, 3)
        return 1 - (2 * (guess * truth).sum(space) / (guess + truth).sum(space)).mean()

    model, shape = Compact(network), (batch, 256, 192, 192)
    volumes = grid.array((*shape, 1), f32, ROWS, "space")
    data = {"volumes": volumes, "labels": grid.array(shape, i32, ROWS, "space")}
    return training_step(grid, dice, optax.adam(1e-3), grid.by_size(initial(model, volumes)), data)


def critic(grid: Grid, batch: int) -> Lowered:
    """A GAN's critic with a gradient penalty: second derivatives of convolutions."""

    def network(x: Array) -> Array:
        for width in (64, 128, 256):
            x = nn.avg_pool(nn.leaky_relu(nn.Conv(width, (3, 3))(x)), (2, 2), (2, 2))
        return nn.Dense(1)(x.reshape(len(x), -1)).sum()

    def loss(params: Tree, data: Tree) -> Array:
        slope = jax.grad(model.apply, 1)(params, (data["real"] + data["fake"]) / 2)
        penalty = jnp.square(jnp.sqrt(jnp.square(slope).sum((1, 2, 3))) - 1).sum()
        return model.apply(params, data["fake"]) - model.apply(params, data["real"]) + 10 * penalty

    model, images = Compact(network), grid.array((batch, 256, 256, 3), f32, ROWS)
    params = grid.by_size(initial(model, images))
    return training_step(grid, loss, optax.adam(1e-4), params, {"real": images, "fake": images})


CASES = [
    Case("resnet-dp8", resnet, 2048, {"data": 8}, variants=(Variant({"data": 4}, 2048),)),
    Case("convnext", convnext, 128),
    Case("vit-mixup-fsdp8", vit, 1024, {"fsdp": 8}, tpu="v6e"),
    Case("contrastive-dp8", contrastive, 8192, {"data": 8}, tpu="v6e"),
    Case("diffusion-dp2-fsdp4", diffusion, 64, {"data": 2, "fsdp": 4}, triton=False, shardy=False),
    Case(
        "sampler-dp4", sampler, 64, {"data": 4}, triton=False, variants=(Variant({"data": 4}, 128),)
    ),
    Case("segmentation-dp2-space4", segmentation, 4, {"data": 2, "space": 4}, triton=False),
    Case("critic-penalty", critic, 64, triton=False),
]
