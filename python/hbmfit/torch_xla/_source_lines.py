"""Gives each operation of an estimate the line of the model that asked for it.

A graph's text has only the innermost Python frame of each operation. Under a dispatch mode that is
always PyTorch's own, so the operation is called from a frame that bears the model's line.
"""

import bisect
import functools
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
import torch_xla

_Line = tuple[str, int]
_PACKAGES = tuple(
    f"{folder}/" for folder in (*torch.__path__, *torch_xla.__path__, Path(__file__).parent.parent)
)


@functools.cache
def _is_the_models(file: str) -> bool:
    """Whether it is the user's or a library's, and not PyTorch's, Python's or this package's."""
    if file.startswith((*_PACKAGES, "<frozen")):
        return False
    return "-packages/" in file or not file.startswith(sysconfig.get_path("stdlib"))


@functools.cache
def _caller_at(line: _Line) -> Callable[[Any, Any, Any], Any]:
    code = (lambda function, args, kwargs: function(*args, **kwargs)).__code__
    file, number = line
    return FunctionType(code.replace(co_filename=file, co_firstlineno=number), globals())


def _running_line() -> _Line | None:
    for frame, number in traceback.walk_stack(sys._getframe()):
        if _is_the_models(frame.f_code.co_filename):
            return frame.f_code.co_filename, number or 0
    return None


def with_only_the_models_lines(text: str) -> str:
    """What PyTorch makes in Python of its own, such as a decomposition, is left with no line."""
    source = r' ?source_file="([^"]*)" source_line=\d+'
    return re.sub(source, lambda own: own[0] if _is_the_models(own[1]) else "", text)


class SourceLines:
    """An operation of the backward pass has the line whose gradient it computes."""

    def __init__(self) -> None:
        # For each operation of the forward pass, how many nodes autograd had made, and its line.
        self._nodes: list[int] = []
        self._lines: list[_Line | None] = []

    def _line(self) -> _Line | None:
        node = torch._C._current_autograd_node()
        if node is None:
            self._nodes.append(torch.autograd._get_sequence_nr())
            self._lines.append(_running_line())
            return self._lines[-1]
        if not torch.is_grad_enabled():  # or else a layer is being run again
            # A node is made just before its operation comes here.
            place = bisect.bisect_right(self._nodes, node._sequence_nr())
            if place < len(self._lines):
                return self._lines[place]
        return _running_line()

    def call(self, operation: Any, args: Any, kwargs: Any) -> Any:
        line = self._line()
        if line is None:
            return operation(*args, **kwargs)
        return _caller_at(line)(operation._op, args, kwargs)
