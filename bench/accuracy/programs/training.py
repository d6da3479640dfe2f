"""A training step under an optax optimizer."""

from collections.abc import Callable
from typing import Any

from ..case import Lowered
from ..grid import Grid, shardings
from ..libraries import Array, Tree, f32, jax, optax


def initial(model: Any, *inputs: Array) -> Tree:
    """The shapes of a Flax module's variables."""
    return jax.eval_shape(lambda *xs: model.init(jax.random.key(0), *xs), *inputs)


def optimizer_state(grid: Grid, optimizer: Any, params: Tree) -> Tree:
    """Sharded like the parameter that it mirrors, and otherwise replicated."""
    mirrored = jax.tree.leaves_with_path(params)

    def place(path: Any, leaf: Array) -> Array:
        for own, param in mirrored:
            if path[-len(own) :] == own and leaf.shape == param.shape:
                return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=param.sharding)
        return grid.array(leaf.shape, leaf.dtype)

    return jax.tree.map_with_path(place, jax.eval_shape(optimizer.init, params))


def training_step(
    grid: Grid,
    loss: Callable[..., Array],
    optimizer: Any,
    params: Tree,
    batch: Tree,
    *,
    frozen: Tree = None,
    opt_state: Tree = None,
    donate: bool = True,
) -> Lowered:
    """`loss` takes the parameters, the batch, and the frozen weights if there are any."""

    def train_step(params: Tree, opt_state: Tree, batch: Tree, frozen: Tree) -> Tree:
        rest = () if frozen is None else (frozen,)
        value, grads = jax.value_and_grad(loss)(params, batch, *rest)
        updates, opt_state = optimizer.update(grads, opt_state, params)
        return optax.apply_updates(params, updates), opt_state, value

    if opt_state is None:
        opt_state = optimizer_state(grid, optimizer, params)
    pinned = {"out_shardings": (*shardings((params, opt_state)), None)} if grid.sizes else {}
    step = jax.jit(train_step, donate_argnums=(0, 1) if donate else (), **pinned)
    return step.lower(params, opt_state, batch, frozen)


def cross_entropy(logits: Array, labels: Array) -> Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits.astype(f32), labels).mean()
