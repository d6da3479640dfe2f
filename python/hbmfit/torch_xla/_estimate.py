"""The estimate of one step of a model, from its pending graph."""

import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr
from torch.utils import _pytree as pytree

from .._calls import mesh as place
from .._calls import weigh_program
from .._core import Error
from .._reports import Report
from .._versions import require_jax_for_torch_xla
from .._words import word
from ._borrow import borrowed, other_gradients_kept
from ._captured import Captured
from ._dry_run import dry_run
from ._mesh import make_mesh, sharding_of, with_hardware
from ._passes import unfitted
from ._rewrite import search
from ._shard import as_in_fsdp, blocks_of
from ._source_lines import with_only_the_models_lines
from ._splits import Splits
from ._stablehlo import proto_of_hlo_text, stablehlo_of
from ._stand_ins import Arguments
from ._substitutes import Substitutes
from ._tracing import fallback_counts, fallbacks_since, tensors_in, with_source_lines


def _dotted(prefix: str, keys: Any) -> str:
    return prefix + str(pytree.keystr(keys)).replace("[", ".").replace("]", "").replace("'", "")


class _DeviceModule:
    """Stands in for `torch.xla`, which `torch.utils.checkpoint` needs and PyTorch/XLA lacks."""

    was_needed = False

    @property
    def _initialized(self) -> bool:
        self.was_needed = True
        return False  # so that it leaves the devices' random state alone


@contextmanager
def _with_pytorchs_checkpoint() -> Iterator[None]:
    module = _DeviceModule()
    vars(torch).setdefault("xla", module)
    try:
        yield
    finally:
        if vars(torch)["xla"] is module:
            del vars(torch)["xla"]
    if module.was_needed:
        warnings.warn(
            "The model recomputes with torch.utils.checkpoint, which raises on XLA devices. It "
            "also has no barrier, so XLA would merge the two passes, as the estimate does. Use "
            "torch_xla.distributed.fsdp.checkpoint_module(layer) in its place.",
            stacklevel=4,
        )


def _updated(
    optimizer: Callable[[list[Any]], Any],
    weights: Mapping[str, Any],
    shardings: Mapping[str, str],
    arguments: Arguments,
) -> list[Any]:
    """The next weights and state. It is a later step: the first has no state to read."""
    twins = {name: weight.detach().clone().requires_grad_() for name, weight in weights.items()}
    for twin in twins.values():
        twin.grad = torch.zeros_like(twin)
    first = optimizer(list(twins.values()))
    first.step()

    later = optimizer(list(weights.values()))
    for name, weight in weights.items():
        for key, value in first.state[twins[name]].items():
            if isinstance(value, torch.Tensor) and value.device.type == "xla":
                sharding = shardings[name] if value.shape == weight.shape else ""
                value = arguments.stand_in(f"opt_state.{key}.{name}", value, sharding)
            later.state[weight][key] = value
    later.step()
    state = tensors_in([later.state[weight] for weight in weights.values()])
    return [*weights.values(), *(tensor for tensor in state if tensor.device.type == "xla")]


def _splits_asked_for(options: Mapping[str, object]) -> Splits | None:
    if options.get("mesh") is None or options.get("shard") is not None:
        return None
    mesh, slices = word(options["mesh"]), int(str(options.get("slices") or 1))
    sizes = {axis.name: axis.size for axis in place(str(options["on"]), mesh, slices=slices).axes}
    if "fsdp" not in sizes:
        raise Error(f"mesh {mesh!r}: name an axis fsdp, or say what the axes split with shard=")
    return Splits(sizes)


def _fitted(text: str, name: str, devices: int, options: Mapping[str, object]) -> Report:
    """The same search as on a real call."""
    paths = re.findall(
        r' parameter\((\d+)\)(?:.*?op_name="([^"]*)")?', text.partition("\nENTRY ")[2]
    )
    arguments = [path or "scalar" for _, path in sorted(paths, key=lambda own: int(own[0]))]
    stablehlo = stablehlo_of(proto_of_hlo_text(text), name, arguments, devices)
    return search(stablehlo, name, options, leanest=False).report


def estimate(
    model: Any,
    /,
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    loss: Callable[[Any], Any] | None = None,
    optimizer: Callable[[list[Any]], Any] | None = None,
    fit: bool = False,
    **options: object,
) -> Report:
    """Will `model(*inputs, **kwargs)` fit? The model is traced on stand-ins, and left as it was.

    The model, its inputs and the tensors that `loss` captures may be on any device, "meta"
    included. With `loss`, a function of the model's output, the backward pass is added; with
    `optimizer`, such as `torch.optim.AdamW`, the update too. With `mesh="fsdp=64"`, a model that
    is not sharded is taken as `shard` would leave it, and with `fit` as `fit` would. The other
    keywords are those of `hbmfit.estimate`.
    """
    if optimizer is not None and loss is None:
        raise Error("an optimizer needs a loss: give loss=lambda output: ...")
    if fit and options.get("shard") is not None:
        raise Error("fit=True shards as `fit` does: give mesh=, and leave out shard=")
    if fit:
        require_jax_for_torch_xla()
    options = with_hardware(options)
    title, arguments = type(model).__name__, Arguments()
    shardings = {name: sharding_of(weight) for name, weight in model.named_parameters()}
    is_sharded = any("devices=" in sharding for sharding in shardings.values())
    splits = None if is_sharded else _splits_asked_for(options)
    for name, weight in model.named_parameters():
        if splits and weight.dim() > 0:
            dimension = splits.weight_dimension(weight.shape)
            shardings[name] = splits.text(weight.dim(), dimension, ["fsdp"])
    batch = next((own.shape[0] for own in tensors_in((inputs, kwargs)) if own.dim() > 0), 0)

    def as_argument(path: str, tensor: Any) -> Any:
        sharding, is_data = sharding_of(tensor), not isinstance(tensor, torch.nn.Parameter)
        if splits and is_data and tensor.shape[:1] == (batch,) and batch % splits.batch_ways == 0:
            sharding = splits.text(tensor.dim(), 0, splits.batch_axes)
        # Models branch on masks and lengths, so whole numbers keep their values.
        if tensor.is_meta or tensor.is_floating_point():
            return arguments.stand_in(path, tensor, sharding)
        return arguments.real(path, tensor, sharding)

    given: dict[int, Any] = {}

    def as_input(keys: Any, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        given[id(leaf)] = as_argument(_dotted("inputs", keys), leaf)
        return given[id(leaf)]

    before = fallback_counts()
    with unfitted(), with_source_lines(), torch.set_grad_enabled(loss is not None):
        weights, stand_ins = {}, {}
        for name, weight in model.named_parameters():
            path = f"params.{name}".replace("._orig_module", "")
            weights[name] = stand_ins[id(weight)] = arguments.stand_in(
                path, weight, shardings[name]
            )
            weights[name].requires_grad_(weight.requires_grad and loss is not None)
        for name, buffer in model.named_buffers():
            path = f"buffers.{name}"
            stand_ins[id(buffer)] = arguments.stand_in(path, buffer, sharding_of(buffer))
        positional = pytree.tree_map_with_path(as_input, inputs)
        named = pytree.tree_map_with_path(as_input, dict(kwargs or {}))
        with borrowed(model, stand_ins), _with_pytorchs_checkpoint(), dry_run(arguments):
            if splits:
                for block, _ in blocks_of(model, ""):
                    as_in_fsdp(block, splits)  # the hooks go when the model is given back
            own = Splits.of(xs.get_global_mesh() or make_mesh()) if fit and is_sharded else splits
            with Substitutes(own) if fit else nullcontext():
                output = model(*positional, **named)
            results = [tensor for tensor in tensors_in(output) if tensor.device.type == "xla"]
            if loss is not None:
                with Captured(stand_ins, given, as_argument):
                    value = loss(output)
                with other_gradients_kept(value, stand_ins):
                    value.backward()
                trained = {name: own for name, own in weights.items() if own.grad is not None}
                results = [value]
                if optimizer is not None:
                    results += _updated(optimizer, trained, shardings, arguments)
                # They live until the next step's zero_grad(), and so past the sync.
                results += [weight.grad for weight in trained.values()]
        if not results:
            raise Error("the model gave no tensor, so there is no graph to estimate")
        text = with_only_the_models_lines(arguments.hlo_text(title, results))

    fell_back = fallbacks_since(before)
    unread = None
    if fell_back:
        unread = (
            f"{', '.join(fell_back)} fell back to the CPU. That cuts the graph, "
            "and the estimate lacks the part before the cut."
        )
    if optimizer is not None and options.get("donate") is None:
        options["donate"] = ["params", *(["opt_state"] if '"opt_state.' in text else [])]
    if splits:
        options["mesh"] = None  # the graph has its shardings
    if fit and not unread:
        devices = math.prod(splits.sizes.values()) if splits else 1
        return _fitted(
            text, title, xr.global_runtime_device_count() if is_sharded else devices, options
        )
    report = weigh_program(text, title, options, search=False, unread=unread)
    # HLO's shardings name no axes. They get their names back where those surely are the same.
    named = {name: size for name, size in splits.sizes.items() if size > 1} if splits else {}
    if named and report.setup and list(report.setup.mesh.values()) == list(named.values()):
        with suppress(Error):  # a named mesh must divide every weight
            return weigh_program(
                text, title, options | {"mesh": named}, search=False, unread=unread
            )
    return report
