"""Abstract arrays on a mesh. Axes that the mesh lacks are ignored, so a program suits any mesh."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .libraries import Array, Tree, f32, jax, jnp, lax, np

Axes = str | tuple[str, ...] | None
ROWS = ("data", "fsdp")  # the axes that split a batch
Rule = Callable[[Array], tuple[Axes, ...]]  # the axes that split each of an array's dimensions


def replicated(_: Array) -> tuple[Axes, ...]:
    return ()


def by_rows(_: Array) -> tuple[Axes, ...]:
    return ("data",)


@dataclass(frozen=True)
class Grid:
    devices: Sequence[Any]
    sizes: Mapping[str, int]  # empty for a program with no mesh
    steps: int = 1  # over which a training step accumulates its gradients
    donates: bool = True  # whether a training step may donate its state
    explicit: bool = False  # whether shardings are part of the arrays' types

    @property
    def mesh(self) -> Any:
        devices = np.array(self.devices).reshape(*self.sizes.values())
        kind = jax.sharding.AxisType.Explicit if self.explicit else jax.sharding.AxisType.Auto
        return jax.sharding.Mesh(devices, tuple(self.sizes), axis_types=(kind,) * devices.ndim)

    def spec(self, *dims: Axes) -> Any:
        named = ((axes,) if isinstance(axes, str) else axes or () for axes in dims)
        return jax.P(*(tuple(a for a in axes if a in self.sizes) or None for axes in named))

    def sharding(self, *dims: Axes) -> Any:
        if not self.sizes:
            return jax.sharding.SingleDeviceSharding(self.devices[0])
        return jax.NamedSharding(self.mesh, self.spec(*dims))

    def array(self, shape: Sequence[int], dtype: Any = f32, *dims: Axes) -> Array:
        return jax.ShapeDtypeStruct(tuple(shape), dtype, sharding=self.sharding(*dims))

    def batch(self, shape: Sequence[int], dtype: Any = f32) -> Array:
        return self.array(shape, dtype, "data")

    def keys(self, *shape: int) -> Array:
        """Typed keys: one, or a batch of them."""
        return self.array(shape, jax.random.key(0).dtype, *["data"] * bool(shape))

    def place(self, tree: Tree, rule: Rule = replicated) -> Tree:
        return jax.tree.map(lambda leaf: self.array(leaf.shape, leaf.dtype, *rule(leaf)), tree)

    def fsdp(self, leaf: Array) -> tuple[Axes, ...]:
        """A rule: a matrix is split over `data` along the longest dimension that divides."""
        sizes = [size * (size % self.sizes["data"] == 0) for size in leaf.shape]
        if len(sizes) < 2 or not any(sizes):
            return ()
        return (*[None] * sizes.index(max(sizes)), "data")

    def key(self) -> Array:
        """A threefry key."""
        return self.array((2,), jnp.uint32)

    def constrain(self, x: Array, *dims: Axes) -> Array:
        return lax.with_sharding_constraint(x, self.sharding(*dims)) if self.sizes else x

    def manual(self, body: Callable[..., Tree], inputs: Tree, outputs: Tree) -> Any:
        return jax.shard_map(
            body, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False
        )

    def by_name(self, tree: Tree, rules: Mapping[str, tuple[Axes, ...]]) -> Tree:
        """A matrix with a rule's name in its path has its last dimensions split by that rule."""

        def place(path: Any, leaf: Array) -> Array:
            names = jax.tree_util.keystr(path, simple=True, separator="/").split("/")
            dims = next((rules[name] for name in names if name in rules), ())
            if "bias" in names:
                dims = ()
            return self.array(leaf.shape, leaf.dtype, *[None] * (leaf.ndim - len(dims)), *dims)

        return jax.tree.map_with_path(place, tree)

    def by_size(self, tree: Tree, axis: str = "fsdp") -> Tree:
        """Each matrix is split along its longest dimension that any usual axis size divides."""

        def place(leaf: Array) -> Array:
            even = [d for d in range(leaf.ndim) if leaf.shape[d] % 64 == 0]
            if leaf.ndim < 2 or not even:
                return self.array(leaf.shape, leaf.dtype)
            longest = max(even, key=lambda d: int(leaf.shape[d]))
            return self.array(leaf.shape, leaf.dtype, *[None] * longest, axis)

        return jax.tree.map(place, tree)


def shardings(tree: Tree) -> Tree:
    return jax.tree.map(lambda leaf: leaf.sharding, tree)


def specs(tree: Tree) -> Tree:
    return jax.tree.map(lambda leaf: leaf.sharding.spec, tree)
