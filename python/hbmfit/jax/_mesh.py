"""Meshes in hbmfit's placement, and meshes with no devices."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import jax
import numpy as np

from .._calls import mesh
from .._core import Error
from .._placement import extents, hardware_named, placed
from .._words import Axes, word


def slice_count(devices: Sequence[Any]) -> int:
    is_tpu = devices[0].platform == "tpu"
    return len({getattr(device, "slice_index", 0) for device in devices}) if is_tpu else 1


def hardware_of(devices: Sequence[Any]) -> str:
    """One slice of them, as `on` takes it."""
    count = len(devices) // slice_count(devices)
    return hardware_named(devices[0].platform, devices[0].device_kind, count)


def device_count(on: object, slices: object) -> int | None:
    """None if `on` names a kind alone."""
    try:
        return len(mesh(str(on), "-1").order) * int(str(slices or 1))
    except Error:
        return None


def capacity_of(devices: Sequence[Any]) -> int | None:
    """The least that the runtime lets this job use of any of them, in bytes, if it says.

    A GPU's name does not give that: it may be a MIG instance, or have its pool limited.
    """
    local = (device for device in devices if device.process_index == jax.process_index())
    limits = [(device.memory_stats() or {}).get("bytes_limit", 0) for device in local]
    return min(limits) if limits and all(limits) and devices[0].platform != "cpu" else None


def make_mesh(axes: Axes, *, on: str | None = None, devices: Sequence[Any] | None = None) -> Any:
    """Returns a `jax.sharding.Mesh` with Auto axes, in the order that `hbmfit mesh` gives.

    List the busiest axis last. One size may be -1, as in `{"data": -1, "tensor": 4}`. The devices
    are by default all of this job's, and `on` says what hardware they stand in for.
    """
    ranked = sorted(jax.devices() if devices is None else devices, key=lambda device: device.id)
    if not ranked:
        raise Error("a mesh needs a device")
    slices = slice_count(ranked)
    first = ranked[: len(ranked) // slices]
    topology = extents([device.coords for device in first]) if first[0].platform == "tpu" else None
    try:
        on = on or hardware_of(ranked)
    except Error:  # GPUs of any kind are placed in order of their ids
        if ranked[0].platform == "tpu":
            raise
        on = f"cpu:{len(ranked)}"
    sizes, order = placed(axes, on, len(ranked), topology, slices)
    grid = np.array([ranked[rank] for rank in order], dtype=object).reshape(tuple(sizes.values()))
    return jax.sharding.Mesh(grid, tuple(sizes))


def abstract_mesh(axes: Axes, *, on: str | None = None) -> Any:
    """Returns a mesh with Auto axes and no devices, for the shardings of abstract arguments.

    With `on`, one size may be -1. In JAX 0.6, a bare `PartitionSpec` cannot refer to this mesh.
    """
    if on is None:
        count = 1
        for entry in word(axes).split(","):
            size = entry.rpartition("=")[2].strip()
            if not size.isdigit():
                raise Error(f"mesh {word(axes)!r}: give each axis a size, or give on=")
            count *= int(size)
        on = f"cpu:{count}"
    found = mesh(on, axes).axes
    return absent_mesh({axis.name: axis.size for axis in found})


def absent_mesh(sizes: Mapping[str, int]) -> Any:
    """Its axes are Auto, as those of `make_mesh` are. JAX's default for them has changed."""
    types = (jax.sharding.AxisType.Auto,) * len(sizes)
    return jax.sharding.AbstractMesh(tuple(sizes.values()), tuple(sizes), axis_types=types)


def with_axis_types(mesh: Any, types: Sequence[Any]) -> Any:
    if isinstance(mesh, jax.sharding.Mesh):
        return jax.sharding.Mesh(mesh.devices, mesh.axis_names, axis_types=tuple(types))
    return jax.sharding.AbstractMesh(mesh.axis_sizes, mesh.axis_names, axis_types=tuple(types))


def auto_axes(function: Any) -> Any:
    home = "jax.sharding" if hasattr(jax.sharding, "auto_axes") else "jax.experimental.shard"
    return import_module(home).auto_axes(function)


def is_explicit(mesh: Any) -> bool:
    """Whether shardings on it are part of the arrays' types, as on one from `jax.make_mesh`."""
    return mesh is not None and jax.sharding.AxisType.Explicit in mesh.axis_types
