"""A training step that a plan can change: its mesh, its accumulation and its donation."""

from collections.abc import Callable
from typing import Any

from ...case import Lowered
from ...grid import Grid, shardings
from ...libraries import Array, Tree, jax, jnp, lax, optax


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


def accumulated(gradient: Callable[[Tree], Tree], batch: Tree, steps: int) -> Tree:
    """The mean over parts of the batch, as `hbmfit plan` spells it. Keys are not split."""
    if steps == 1:
        return gradient(batch)

    def part(index: Array) -> Tree:
        return jax.tree.map(lambda x, split: x if is_key(x) else split[index], batch, parts)

    def split(x: Array) -> Array:
        return x if is_key(x) else x.reshape(-1, steps, *x.shape[1:]).swapaxes(0, 1)

    def is_key(x: Array) -> bool:
        return bool(x.shape == (2,) and x.dtype == jnp.uint32)

    def add(total: Tree, index: Array) -> Tree:
        return jax.tree.map(jnp.add, total, gradient(part(index))), None

    parts = jax.tree.map(split, batch)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: gradient(part(0))))
    return jax.tree.map(lambda x: x / steps, lax.scan(add, zeros, jnp.arange(steps))[0])


def training_step(
    grid: Grid, loss: Callable[[Tree, Tree], Array], optimizer: Any, params: Tree, batch: Tree
) -> Lowered:
    """`loss` takes the parameters and the batch."""

    def train_step(params: Tree, opt_state: Tree, batch: Tree) -> Tree:
        value, grads = accumulated(
            lambda part: jax.value_and_grad(loss)(params, part), batch, grid.steps
        )
        updates, opt_state = optimizer.update(grads, opt_state, params)
        return optax.apply_updates(params, updates), opt_state, value

    opt_state = optimizer_state(grid, optimizer, params)
    pinned = {"out_shardings": (*shardings((params, opt_state)), None)} if grid.sizes else {}
    step = jax.jit(train_step, donate_argnums=(0, 1) if grid.donates else (), **pinned)
    return step.lower(params, opt_state, batch)
