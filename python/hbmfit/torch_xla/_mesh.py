"""Meshes in hbmfit's placement, and the shardings that tensors carry."""

import math
import re
from collections.abc import Mapping
from typing import Any

import torch_xla
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr
from torch_xla._internal import tpu

from .._core import Error
from .._placement import extents, placed
from .._words import Axes


def require_spmd() -> None:
    if not xr.is_spmd():
        raise Error("SPMD is off: call torch_xla.runtime.use_spmd() before any tensor is made")


def _slices_and_topology() -> tuple[int, list[int] | None]:
    if xr.device_type() != "TPU":
        return 1, None
    devices = xr.global_runtime_device_attributes()
    first = [own["coords"] for own in devices if own.get("slice_index", 0) == 0]
    return len(devices) // len(first), extents(first)


def hardware_here() -> tuple[str, int]:
    """One slice, as `on` takes it, and the number of slices."""
    if xr.device_type() == "CPU":
        return f"cpu:{xr.global_runtime_device_count()}", 1
    if xr.device_type() != "TPU":
        raise Error(f"hbmfit cannot tell the kind of a {xr.device_type()} device: give on=")
    # With SPMD the runtime shows one virtual device, which has no kind.
    return tpu.get_tpu_env()["ACCELERATOR_TYPE"], _slices_and_topology()[0]


def with_hardware(options: Mapping[str, object]) -> dict[str, object]:
    """Options of `hbmfit estimate`, by default for this job's devices."""
    if str(options.get("framework")).strip().lower() == "pytorch":
        raise Error(
            "framework='pytorch': this is PyTorch/XLA's lazy graph, whose memory is not that of an "
            "eager job. Leave framework= out, or give `explain` a memory snapshot of that job"
        )
    found = {**options, "framework": options.get("framework") or "torch-xla"}
    if options.get("on") is None:
        on, slices = hardware_here()
        found |= {"on": on, "slices": slices if slices > 1 else None}
    return found


def make_mesh(axes: Axes = "fsdp=-1", *, on: str | None = None) -> Any:
    """An SPMD `Mesh` of all the devices, where `hbmfit mesh` puts them.

    `axes` has the busiest last, and one size may be -1. `on` says what the devices are, or stand in
    for. Unlike `HybridMesh`, this tells apart the two cores of a v2 or v3 chip.
    """
    require_spmd()
    slices, topology = _slices_and_topology()
    count = xr.global_runtime_device_count()
    sizes, order = placed(axes, on or hardware_here()[0], count, topology, slices)
    return xs.Mesh(order, tuple(sizes.values()), tuple(sizes))


def sharding_of(tensor: Any) -> str:
    """In HLO's words; empty if it has none."""
    is_lazy = tensor.device.type == "xla"
    return str(torch_xla._XLAC._get_xla_sharding_spec(tensor)) if is_lazy else ""


def ways_of(tensor: Any) -> list[int]:
    """Into how many parts each dimension is split."""
    tiles = re.search(r"devices=\[([\d,]+)\]", sharding_of(tensor))
    return list(map(int, tiles[1].split(",")))[: tensor.dim()] if tiles else [1] * tensor.dim()


def bytes_of(tensor: Any) -> int:
    return int(tensor.numel() * tensor.element_size())


def device_bytes_of(tensor: Any) -> int:
    shard = (-(-size // ways) for size, ways in zip(tensor.shape, ways_of(tensor), strict=True))
    return int(math.prod(shard) * tensor.element_size())
