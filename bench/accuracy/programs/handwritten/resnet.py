"""A convolutional network with batch statistics."""

from ...case import Lowered, Variant, case
from ...grid import ROWS, Grid
from ...libraries import Array, Tree, bf16, f32, i32, jax, nn, optax
from ..steps import cross_entropy
from .modules import Compact
from .training import initial, optimizer_state


@case(2048, Variant({"data": 4}, 2048), data=8)
def resnet_dp8(grid: Grid, batch: int) -> Lowered:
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
