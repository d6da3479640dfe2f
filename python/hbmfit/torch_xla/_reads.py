"""Tells when the job is about to read a lazy tensor, or to sync.

Your loss is made, and may be read, outside the model, where no mode of PyTorch's can be entered for
it. So the methods themselves are wrapped, and only for as long as a fitted call is open.
"""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
import torch_xla

_READS = (
    "item",
    "tolist",
    "cpu",
    "numpy",
    "is_nonzero",
    "__bool__",
    "__int__",
    "__index__",
    "__float__",
    "__complex__",
    "__repr__",
)


def _leaves_the_devices(args: Any, kwargs: Any) -> bool:
    """Of the arguments of `Tensor.to`."""
    for given in (*args, *kwargs.values()):
        place = given.device if isinstance(given, torch.Tensor) else given
        if isinstance(place, str | torch.device):
            return bool(torch.device(place).type != "xla")
    return False


@dataclass
class ReadWatch:
    before_read: Callable[[Any], None]
    before_sync: Callable[[], None]
    _undo: ExitStack | None = None

    def start(self) -> None:
        if self._undo is not None:
            return
        self._undo = undo = ExitStack()
        for name in (*_READS, "to"):
            undo.enter_context(mock.patch.object(torch.Tensor, name, self._watched(name)))
        sync = torch_xla._XLAC._xla_step_marker

        def watched_sync(*args: Any, **kwargs: Any) -> Any:
            self.before_sync()
            return sync(*args, **kwargs)

        undo.enter_context(mock.patch.object(torch_xla._XLAC, "_xla_step_marker", watched_sync))

    def stop(self) -> None:
        undo, self._undo = self._undo, None
        if undo is not None:
            undo.close()

    def _watched(self, name: str) -> Callable[..., Any]:
        method = getattr(torch.Tensor, name)

        @functools.wraps(method)
        def call(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            if tensor.is_xla and (name != "to" or _leaves_the_devices(args, kwargs)):
                self.before_read(tensor)
            return method(tensor, *args, **kwargs)

        return call
