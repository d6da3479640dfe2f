"""Brings the tensors that a loss captures, such as its labels, to the device of the trace."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree


def _is_of_xla(leaf: Any) -> bool:
    device = leaf.device if isinstance(leaf, torch.Tensor) else leaf
    return isinstance(device, torch.device) and device.type == "xla"


class Captured(TorchFunctionMode):  # type: ignore[misc]
    """A tensor on another device becomes an argument of the graph where it meets one of XLA's.

    `weights` and `inputs` have those that are arguments already, by the id of the user's tensor.
    `as_argument` makes another, from a path and that tensor.
    """

    def __init__(
        self,
        weights: Mapping[int, Any],
        inputs: Mapping[int, Any],
        as_argument: Callable[[str, Any], Any],
    ) -> None:
        super().__init__()
        self._weights, self._known, self._as_argument = weights, dict(inputs), as_argument
        self._kept: list[Any] = []  # so that their ids stay their own

    def _moved(self, tensor: Any) -> Any:
        if tensor.is_xla or (tensor.is_cpu and tensor.dim() == 0):  # which counts as a number
            return tensor
        if id(tensor) not in self._known:
            path = f"inputs.captured.{len(self._kept)}"
            self._known[id(tensor)] = self._as_argument(path, tensor)
            self._kept.append(tensor)
        return self._known[id(tensor)]

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = pytree.tree_map_only(
            torch.Tensor, lambda own: self._weights.get(id(own), own), (args, kwargs or {})
        )
        leaves = pytree.tree_leaves(given)
        # Indices may stay on the CPU, and a mask there needs no fallback.
        is_indexing = func is torch.Tensor.__getitem__ and _is_of_xla(leaves[0])
        if any(map(_is_of_xla, leaves)):
            given = pytree.tree_map_only(
                torch.Tensor,
                lambda own: own if is_indexing and own.is_cpu else self._moved(own),
                given,
            )
        return func(*given[0], **given[1])
