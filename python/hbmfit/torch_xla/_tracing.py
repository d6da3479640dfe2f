"""What every trace of a model needs."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch_xla
import torch_xla.debug.metrics as metrics
from torch.utils import _pytree as pytree

_FEW_ELEMENTS = 2**18  # 1 MiB of f32
_COMPUTED_SIZES = re.compile(r"^ *%\d+ = \(?\w+\[([\d,]*)\]\S* (?!xla::device_data)", re.MULTILINE)


def tensors_in(value: Any, *, attributes: bool = False) -> list[Any]:
    """With `attributes`, also those of an object in it, such as a dataclass or a distribution."""
    leaves = pytree.tree_leaves(value)
    if attributes:
        objects = [own for own in leaves if not isinstance(own, torch.Tensor)]
        leaves += pytree.tree_leaves([dict(getattr(own, "__dict__", {})) for own in objects])
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def leaves_behind(tensors: list[Any]) -> list[Any]:
    """Those to which a backward pass from these gives a gradient."""
    pending, seen, leaves = [own.grad_fn for own in tensors], set(), []
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        pending += [earlier for earlier, _ in node.next_functions]
        if (leaf := getattr(node, "variable", None)) is not None:
            leaves.append(leaf)
    return leaves


def is_cheap_to_compute(tensors: list[Any]) -> bool:
    """Whether all the arrays of their pending graph are together too small to matter."""
    elements = 0
    for sizes in _COMPUTED_SIZES.finditer(torch_xla._XLAC._get_xla_tensors_text(tensors)):
        elements += math.prod(int(size) for size in sizes[1].split(",") if size)
        if elements > _FEW_ELEMENTS:
            return False
    return True


def fallback_counts() -> dict[str, int]:
    """How often each operation has run on the CPU, for lack of a lowering."""
    names = [name for name in metrics.counter_names() if name.startswith("aten::")]
    return {name: metrics.counter_value(name) for name in names if "_local_scalar" not in name}


def fallbacks_since(before: dict[str, int]) -> list[str]:
    return [name for name, count in fallback_counts().items() if count != before.get(name)]


@contextmanager
def with_source_lines() -> Iterator[None]:
    before = torch_xla._XLAC._get_ir_debug()
    torch_xla._XLAC._set_ir_debug(True)
    try:
        yield
    finally:
        torch_xla._XLAC._set_ir_debug(before)
