"""When a model's graph is rewritten: as a call returns, or as the backward pass through it ends.

The model runs as it always did, on its own tensors, so its caches, statistics and random numbers
are the same. Only then is the graph behind the tensors that it left swapped for another. A value
that is read before then gets a rewritten graph of its own.
"""

import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
import torch_xla

from ._live import (
    Pending,
    is_pending,
    live_tensors,
    next_tensor_id,
    pending_since,
    release_from_barriers,
    settled_ids,
)
from ._mesh import ways_of
from ._reads import ReadWatch
from ._rewrite import Rewriter
from ._splits import Splits
from ._substitutes import Substitutes
from ._tracing import (
    fallback_counts,
    fallbacks_since,
    is_cheap_to_compute,
    tensors_in,
    with_source_lines,
)


class _Thread(threading.local):
    is_inside = False  # of a fitted call, or of a trace that is only estimated


_thread = _Thread()
_awaiting_backward: "weakref.WeakSet[_Pass]" = weakref.WeakSet()  # autograd's graph holds them
_in_forward: "list[_Pass]" = []
_in_backward: "list[_Pass]" = []
_unsynced: list[Any] = []  # a scalar that is pending until the sync after the last rewrite


@contextmanager
def unfitted() -> Iterator[None]:
    """Inside, a fitted model is called as it was written."""
    before, _thread.is_inside = _thread.is_inside, True
    try:
        yield
    finally:
        _thread.is_inside = before


@dataclass
class Entry:
    """A method by which a fitted model is called."""

    name: str
    rewriter: Rewriter
    splits: Splits | None
    has_blocks: bool  # whose hooks split the batch
    is_trained: bool = False  # a backward pass has gone through it
    _shapes: set[Any] = field(default_factory=set)

    def __call__(self, model: Any, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if _thread.is_inside or torch._C._current_graph_task_id() != -1:
            return method(*args, **kwargs)
        _run_earlier_graphs()
        current = _Pass(
            weakref.ref(self), weakref.ref(model), next_tensor_id(), settled_ids(model.parameters())
        )
        inputs = (tensor.shape for tensor in tensors_in((args, kwargs)))
        shapes = (model.training, torch.is_grad_enabled(), *inputs)
        watch = nullcontext() if shapes in self._shapes else _first_call(self.name)
        self._shapes.add(shapes)
        if self.splits and not self.has_blocks and args and isinstance(args[0], torch.Tensor):
            args = (args[0].view_as(args[0]), *args[1:])  # the caller's own stays as it is
            self.splits.split(args[0])
        _in_forward.append(current)
        _reads.start()
        try:
            with unfitted(), watch, Substitutes(self.splits):
                output = method(*args, **kwargs)
            current.end_forward(output, is_training=model.training or self.is_trained)
        finally:
            _in_forward.remove(current)
            _stop_watching_if_idle()
        return output


@contextmanager
def _first_call(name: str) -> Iterator[None]:
    """Only this one notes source lines, which slows every operation."""
    before = fallback_counts()
    with with_source_lines():
        yield
    _warn_of_fallbacks(name, before)


def _warn_of_fallbacks(name: str, before: dict[str, int]) -> None:
    if fell_back := fallbacks_since(before):
        warnings.warn(
            f"{name}: {', '.join(fell_back)} ran on the CPU. That cuts the graph, and the part "
            "before the cut runs as it was written.",
            stacklevel=2,
        )


def _run_earlier_graphs() -> None:
    """Else each graph would take in the last, and grow. Unlike a sync, this keeps the seed."""
    if _unsynced and is_pending(_unsynced[0]) and not _awaiting_backward:
        torch_xla._XLAC._xla_sync_live_tensors("", [], wait=False)


@dataclass(eq=False)
class _Pass:
    """One call. It refers weakly to the rest, since a loss that is kept keeps its hooks."""

    entry: Callable[[], Entry | None]
    model: Callable[[], Any]
    first_id: int
    weight_ids: set[int]  # as the call began
    fallbacks: dict[str, int] = field(default_factory=dict)  # their counts, as the call ended
    is_rewritten: bool = False  # its results, as it returned
    is_synced: bool = False  # before its backward pass

    def _paths(self) -> Mapping[int, str]:
        model = self.model()
        weights = {id(own): f"params.{name}" for name, own in model.named_parameters()}
        return weights | {id(own): f"buffers.{name}" for name, own in model.named_buffers()}

    def rewrite(self, suffix: str = "", only: list[Any] | None = None) -> None:
        """Of all that is pending, or `only` of those tensors."""
        _unsynced.clear()
        entry, live = self.entry(), live_tensors()
        assert entry is not None
        release_from_barriers(live, self.weight_ids)
        _shard_gradients(live)
        # What an earlier call left for its backward pass is rewritten with that.
        first_id = self.first_id if _awaiting_backward else -1
        pending = pending_since(live, first_id)
        if only is not None:
            wanted = set(map(id, only))
            pending = [own for own in pending if wanted & set(map(id, [own.tensor, *own.views]))]
        checked = first_id if only is None else None
        entry.rewriter.rewrite(entry.name + suffix, pending, live, self._paths, checked)
        _unsynced[:] = [torch.zeros((), device="xla") + 1]

    def rewrite_read(self, tensor: Any) -> None:
        """Of this tensor alone. What the backward pass needs stays pending until that ends."""
        if (entry := self.entry()) is not None:
            pending = [Pending(tensor, [], is_whole=False)]
            name = f"{entry.name}, up to a value that is read"
            entry.rewriter.rewrite(name, pending, live_tensors(), self._paths, None)

    def end_forward(self, output: Any, *, is_training: bool) -> None:
        results = tensors_in(output, attributes=True)
        learning = [own for own in results if own.grad_fn is not None and own.is_xla]
        if not learning:
            self.rewrite()
            return
        if not is_training:  # more likely than not, no_grad was only left out
            self.rewrite(only=results)
            self.is_rewritten = True
        self.fallbacks = fallback_counts()
        _awaiting_backward.add(self)
        for own in learning:
            own.register_hook(self._enter_backward)

    def _enter_backward(self, _gradient: Any) -> None:
        if (entry := self.entry()) is not None:
            entry.is_trained = True
            _in_backward.append(self)
            torch.autograd.Variable._execution_engine.queue_callback(_end_backward)


def _shard_gradients(live: list[Any]) -> None:
    """As their weights. XLA would learn that from the update, which is not yet in the graph."""
    for weight in live:
        if not isinstance(weight, torch.nn.Parameter) or weight.grad is None:
            continue
        if max(ways_of(weight), default=1) > 1 and is_pending(weight.grad):
            sharding = torch_xla._XLAC._get_xla_op_sharding(weight)
            torch_xla._XLAC._xla_mark_sharding(weight.grad, sharding)


def _end_backward() -> None:
    """One graph has the loss, the gradients and every fitted call that led to them."""
    passes, _in_backward[:] = list(_in_backward), []
    _awaiting_backward.difference_update(passes)
    _stop_watching_if_idle()
    if passes:
        first = min(passes, key=lambda own: own.first_id)
        first.weight_ids = set().union(*(own.weight_ids for own in passes))
        last = max(passes, key=lambda own: own.first_id)
        if (entry := last.entry()) is not None:  # in the loss, or in the backward pass
            _warn_of_fallbacks(entry.name, last.fallbacks)
        first.rewrite(", training")


def _stop_watching_if_idle() -> None:
    if not _in_forward and not _awaiting_backward:
        _reads.stop()


def _before_read(tensor: Any) -> None:
    if _thread.is_inside and not _in_forward:  # in a trace that is only estimated
        return
    _stop_watching_if_idle()  # a call's results may have been dropped, with no backward pass
    open_passes = [own for own in (*_awaiting_backward, *_in_forward) if not own.is_rewritten]
    if (
        open_passes
        and tensor.numel() > 0
        and is_pending(tensor)
        and not is_cheap_to_compute([tensor])
    ):
        max(open_passes, key=lambda own: own.first_id).rewrite_read(tensor)


def _before_sync() -> None:
    """It computes what autograd holds, which Python cannot reach and so cannot give a new graph."""
    for own in _awaiting_backward:
        if not own.is_synced and (entry := own.entry()) is not None:
            own.is_synced = True
            warnings.warn(
                f"{entry.name}: a sync before backward() runs the call as it was written, and "
                "keeps all its activations, so it may not fit. Sync after backward(), or if there "
                "is none, call the model under torch.no_grad().",
                stacklevel=4,
            )


_reads = ReadWatch(_before_read, _before_sync)
