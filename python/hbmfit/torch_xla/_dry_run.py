"""Keeps a trace from running its graph.

PyTorch/XLA computes a tensor, with all that led to it, when a value is read or an operation falls
back to the CPU. On stand-ins that would take the very memory that is being estimated.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest import mock

import torch
import torch_xla
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from ._source_lines import SourceLines
from ._stand_ins import Arguments
from ._tracing import is_cheap_to_compute, tensors_in

_aten = torch.ops.aten
_BELOW_PYTHON = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)


class _FallsBackError(Exception):
    """Ends an operation as it is about to fetch its operands."""


class _Thread(threading.local):
    run: "DryRun | None" = None  # whose operation is under way


_thread = _Thread()


def _guarded_fetch(keys: Any, tensors: list[Any]) -> Any:
    """Every fallback starts with this operation, `aten::_to_cpu`."""
    if _thread.run is not None and _thread.run.must_not_compute(tensors):
        raise _FallsBackError
    return _aten._to_cpu.default.redispatch(keys & _BELOW_PYTHON, tensors)


def _made_up(tensor: Any) -> Any:
    """A value on the host, which takes no memory. It passes a check such as `isfinite(x).all()`."""
    root = torch_xla._XLAC._get_xla_tensor_debug_info(tensor)
    return torch.full((), "aten::all," in root, dtype=tensor.dtype).expand(tensor.shape)


def _source_on_its_way_to_the_host(operation: Any, args: Any, kwargs: Any) -> Any:
    if operation is _aten._local_scalar_dense.default:
        return args[0]
    if operation is _aten._to_copy.default:
        return args[0] if torch.device(kwargs.get("device") or "xla").type != "xla" else None
    if operation in (_aten.copy_.default, _aten.copy.default):
        return None if args[0].is_xla else args[1]
    return None


class DryRun(TorchDispatchMode):  # type: ignore[misc]
    """What is small is still computed. So are masks and lengths, since models branch on them."""

    def __init__(self, arguments: Arguments) -> None:
        super().__init__()
        self._arguments, self._lines = arguments, SourceLines()

    def must_not_compute(self, tensors: list[Any]) -> bool:
        lazy = [own for own in tensors if own is not None and own.is_xla]
        if not lazy or is_cheap_to_compute(lazy):
            return False
        return any(own.is_floating_point() for own in lazy) or self._arguments.reach(lazy)

    def __torch_dispatch__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        source = _source_on_its_way_to_the_host(func, args, kwargs)
        if source is not None and self.must_not_compute([source]):
            return func(*(_made_up(own) if own is source else own for own in args), **kwargs)
        _thread.run = self
        try:
            with suppress(_FallsBackError):
                return self._lines.call(func, args, kwargs)
        finally:
            _thread.run = None
        return self._results_without_operands(func, args, kwargs)

    def _results_without_operands(self, operation: Any, args: Any, kwargs: Any) -> Any:
        def call_with(replacement: Any) -> Any:
            positional, named = pytree.tree_map_only(torch.Tensor, replacement, (args, kwargs))
            return operation(*positional, **named)

        try:
            results = call_with(lambda own: torch.empty(own.shape, dtype=own.dtype, device="meta"))
        except RuntimeError:  # its results' sizes depend on values, so this one operation runs
            results = call_with(lambda own: _made_up(own) if own.is_xla else own)
        if operation._schema.is_mutable:
            return tensors_in(kwargs.get("out", args))[0]
        return pytree.tree_map_only(torch.Tensor, self._arguments.result_of_host, results)


@contextmanager
def dry_run(arguments: Arguments) -> Iterator[None]:
    run, describe = DryRun(arguments), torch.Tensor.__repr__

    def without_values(tensor: Any, **options: Any) -> Any:
        """Printing a tensor turns every mode off."""
        if run.must_not_compute([tensor]):
            return f"tensor(..., size={tuple(tensor.shape)}, dtype={tensor.dtype})"
        return describe(tensor, **options)

    with (
        torch.library._scoped_library("aten", "IMPL") as library,
        mock.patch.object(torch.Tensor, "__repr__", without_values),
        run,
    ):
        library.impl("_to_cpu", _guarded_fetch, "BackendSelect", with_keyset=True)
        yield
