"""Applies a plan to a function."""

import inspect
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from .. import records
from .._core import Error
from .._reports import Report
from .._words import spec_word
from ._accumulate import accumulate, batch_positions, batch_size
from ._lower import lower, mesh_in, name_of, platform_of, under_mesh, weigh, with_hardware
from ._mesh import make_mesh

_HARDWARE = ("on", "slices", "memory", "mem_fraction", "host_memory")


class DoesNotFitError(Error):
    """Nothing that `fit` can apply is enough. `report` is the estimate of its best attempt."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report


def abstract(leaf: Any, sharding: Any = None) -> Any:
    own = jax.eval_shape(lambda: leaf) if not hasattr(leaf, "dtype") else leaf
    dtype = jax.dtypes.canonicalize_dtype(own.dtype, allow_extended_dtype=True)
    is_weak = getattr(own, "weak_type", False)
    return jax.ShapeDtypeStruct(own.shape, dtype, sharding=sharding, weak_type=is_weak)


@dataclass(frozen=True, repr=False, eq=False)
class Fitted:
    """A function jitted as a plan says. Call it as you would the original."""

    function: Callable[..., Any]
    mesh: Any  # abstract, if this job has too few devices
    in_specs: tuple[Any, ...]  # a PartitionSpec for each leaf of each argument
    out_specs: Any  # None for a leaf that is left to the compiler
    donate_argnums: tuple[int, ...]
    grad_accum: int
    unapplied: list[str]  # what the plan has and this function lacks
    report: Report = field(init=False)  # the estimate of this very function, traced anew

    def _shardings(self, specs: Any) -> Any:
        return jax.tree.map(lambda spec: NamedSharding(self.mesh, spec), specs)

    @cached_property
    def in_shardings(self) -> Any:
        """Give these as `out_shardings` to the function that makes the state."""
        return self._shardings(self.in_specs)

    @cached_property
    def jitted(self) -> Any:
        return jax.jit(
            self.function,
            in_shardings=self.in_shardings,
            out_shardings=self._shardings(self.out_specs),
            donate_argnums=self.donate_argnums,
            keep_unused=True,
        )

    def trace(self, *args: Any) -> Any:
        with under_mesh(self.mesh):
            return self.jitted.trace(*jax.tree.map(abstract, args, self.in_shardings))

    def lower(self, *args: Any) -> Any:
        return self.trace(*args).lower(lowering_platforms=(jax.default_backend(),))

    def __call__(self, *args: Any) -> Any:
        if isinstance(self.mesh, jax.sharding.AbstractMesh):
            raise Error(
                f"this was fitted to {self.mesh.size} devices, and the job has {jax.device_count()}"
            )
        placed = jax.device_put(args, self.in_shardings)
        with under_mesh(self.mesh):
            return self.jitted(*placed)

    def __repr__(self) -> str:
        mesh = ", ".join(f"{name}={size}" for name, size in self.mesh.shape.items())
        specs = jax.tree.leaves(self.in_specs)
        parts = [f"mesh {mesh}", f"{sum(map(any, specs))} of {len(specs)} arrays sharded"]
        if self.donate_argnums:
            parts.append(f"donate_argnums={self.donate_argnums}")
        if self.grad_accum > 1:
            parts.append(f"{self.grad_accum} accumulation steps")
        lines = [f"{name_of(self.function)}: {'; '.join(parts)}", self.report.summary]
        return "\n".join(lines + [f"Not applied: {what}" for what in self.unapplied])


def _partition_spec(spec: Sequence[Sequence[str]]) -> Any:
    return PartitionSpec(*(axes[0] if len(axes) == 1 else tuple(axes) or None for axes in spec))


def _mesh_for(sizes: Mapping[str, int], own: Any, options: Mapping[str, object]) -> Any:
    sizes = sizes or {"data": 1}
    count = math.prod(sizes.values())
    if isinstance(own, jax.sharding.Mesh) and dict(own.shape) == sizes:
        return own
    if count > jax.device_count():
        return jax.sharding.AbstractMesh(tuple(sizes.values()), tuple(sizes))
    devices = jax.devices()[:count]
    try:
        return make_mesh(sizes, on=str(options["on"]), devices=devices)
    except Error:  # `on` names a kind alone, or one slice of several
        return make_mesh(sizes, devices=devices)


def _has_spec(leaf: Any, spec: Any) -> bool:
    own = getattr(getattr(leaf, "sharding", None), "spec", None)
    return own is not None and tuple(spec) == (*own, *[None] * (len(spec) - len(own)))


def _applied(
    function: Callable[..., Any], args: Sequence[Any], outputs: Any, setup: records.Setup, mesh: Any
) -> Fitted:
    by_argument = jax.tree.structure(tuple(args)).unflatten(setup.arguments)
    # In the program, a random key has a dimension more than it has in JAX.
    in_specs = jax.tree.map(
        lambda own, leaf: _partition_spec(own.spec[: abstract(leaf).ndim]), by_argument, tuple(args)
    )
    out_specs = [None] * outputs.num_leaves
    for own, spec, leaf in zip(
        setup.arguments, *map(jax.tree.leaves, (in_specs, args)), strict=True
    ):
        # Results are paired by shape alone, so where the plan changes nothing, neither do we.
        if own.result is not None and (own.donated or not _has_spec(leaf, spec)):
            out_specs[own.result] = spec

    # JAX donates whole arguments, and one array that is still wanted must not go with the rest.
    donated, unapplied = [], []
    for position, argument in enumerate(by_argument):
        leaves = jax.tree.leaves(argument)
        kept = [leaf.path for leaf in leaves if not leaf.donated and leaf.spec]
        given = [leaf.path for leaf in leaves if leaf.donated]
        if given and not kept:
            donated.append(position)
        elif given:
            unapplied.append(f"donate {given[0]}, in an argument apart from {kept[0]}")
    for constraint in setup.constraints:
        spec = spec_word(_partition_spec(constraint.spec))
        unapplied.append(
            f"jax.lax.with_sharding_constraint(x, P{spec}) on the {constraint.shape} made at "
            f"{constraint.source or constraint.name}"
        )
    out_tree = outputs.unflatten(out_specs)
    return Fitted(function, mesh, in_specs, out_tree, tuple(donated), 1, unapplied)


def _estimated(fitted: Fitted, args: Sequence[Any], options: Mapping[str, object]) -> Fitted:
    hardware = {key: options.get(key) for key in _HARDWARE}
    platform = platform_of(options["on"]) or jax.default_backend()
    lowered = fitted.trace(*args).lower(lowering_platforms=(platform,))
    report = weigh(lowered, name_of(fitted.function), hardware, search=False)
    object.__setattr__(fitted, "report", report)
    return fitted


def _unjitted(fn: Any, args: Sequence[Any], lowered: Any) -> Callable[..., Any]:
    if jax.tree.structure(lowered.args_info[0]) != jax.tree.structure(tuple(args)):
        raise Error("fit takes only arrays as arguments: bind static ones with functools.partial")
    function: Callable[..., Any] = inspect.unwrap(fn, stop=lambda f: not hasattr(f, "trace"))
    return function


def _with_all_arguments(setup: records.Setup, lowered: Any) -> records.Setup:
    """A function that its author jitted has lost the arguments that it does not use."""
    count = len(jax.tree.leaves(lowered.args_info))
    if len(setup.arguments) == count:
        return setup
    kept = sorted(lowered._lowering.compile_args["kept_var_idx"])
    if len(kept) != len(setup.arguments):
        raise Error(
            "the program has arguments that the function lacks, as from an ordered effect or a "
            "captured array; pass arrays as arguments"
        )
    known = dict(zip(kept, setup.arguments, strict=True))
    unused = records.Argument("", [], False, None)
    return replace(setup, arguments=[known.get(i, unused) for i in range(count)])


def _steps_to_try(
    fitted: Fitted, args: Sequence[Any], positions: list[int], least: int
) -> Iterator[int]:
    """From `least` up, each about twice the last, and leaving each device a whole share."""
    if least == 1:
        yield 1  # whatever the batch looks like
    batch = [args[position] for position in positions]
    shardings = [fitted.in_shardings[position] for position in positions]
    shares = [
        sharding.shard_shape(leaf.shape)[0]
        for leaf, sharding in zip(jax.tree.leaves(batch), jax.tree.leaves(shardings), strict=True)
        if getattr(leaf, "shape", ())
    ]
    share = math.gcd(batch_size(batch), *shares)
    if least > 1 and share == 1:
        yield 1
    last = 0
    for count in range(max(min(least, share), 2), share + 1):
        if share % count == 0 and (count >= 2 * last or count == share):
            last = count
            yield count


def _accumulating(
    fitted: Fitted, loss: Callable[..., Any], steps: int, batch_argnums: int | Sequence[int] | None
) -> Fitted:
    return replace(
        fitted,
        function=accumulate(loss, steps, batch_argnums=batch_argnums),
        out_specs=(None, fitted.in_specs[0]),
        donate_argnums=(),
        grad_accum=steps,
    )


def _setups(
    lowered: Any, name: str, options: Mapping[str, object], *, may_donate: bool
) -> Iterator[records.Setup]:
    """The best first. If no plan keeps the batch, the leanest, whose smaller batch is ignored."""
    planned = weigh(lowered, name, options, search=True)
    assert planned.setup is not None
    assert planned.memory is not None
    same_batch: list[records.Setup] = [plan for plan in planned.plans if not plan.changes_numerics]
    yield from same_batch or [planned.setup]
    # The search counted on a donation that will not be made, so it is given that much less room.
    donated = planned.memory.alias_bytes
    if not may_donate and donated and planned.hardware.capacity_bytes:
        room = max(planned.hardware.capacity_bytes - donated, 2**20)
        less = {**options, "memory": room, "mem_fraction": None}
        yield from _setups(lowered, name, less, may_donate=True)


def fit(
    fn: Callable[..., Any],
    /,
    *args: Any,
    loss: bool = False,
    batch_argnums: int | Sequence[int] | None = None,
    **options: object,
) -> Fitted:
    """`fn`, jitted with the mesh, shardings and donation of the fastest plan that fits.

    With `loss=True`, `fn` is a mean loss of its first argument and a batch. The result then gives
    `(loss, gradients)`, accumulated over parts of the batch if need be, and donates nothing.

    The keywords are those of `hbmfit.plan`; `on` is by default the hardware of this job. Raises
    DoesNotFitError if what can be applied from outside the function is not enough, and warns if it
    is too close to call.
    """
    if options.get("batch") is not None or options.get("per_device_batch") is not None:
        raise Error("fit keeps the batch of its arguments; give it arguments of the size you want")
    if not loss and options.get("grad_accum") not in (None, 1):
        raise Error("fit can only accumulate the gradients of a loss function: give loss=True")
    has_target = options.get("on") is not None or options.get("memory") is not None
    if not has_target and jax.default_backend() == "cpu":
        raise Error("this job has no accelerator: give on=, such as 'v5e-8', or memory=")
    options = with_hardware(options)
    own_mesh = mesh_in(args)
    whole = accumulate(fn, 1) if loss else fn
    lowered = lower(whole, args, platform_of(options["on"]))
    function = _unjitted(whole, args, lowered)
    outputs = jax.tree.structure(lowered.out_info)
    searched = options if loss else {**options, "grad_accum": 1}

    attempts = []
    for setup in _setups(lowered, name_of(fn), searched, may_donate=not loss):
        mesh = _mesh_for(setup.mesh, own_mesh, options)
        fitted = _applied(function, args, outputs, _with_all_arguments(setup, lowered), mesh)
        variants: Iterable[Fitted] = [fitted]
        if loss:
            counts: Iterable[int] = [setup.grad_accum]
            if options.get("grad_accum") is None:
                positions = batch_positions(batch_argnums, len(args))
                counts = _steps_to_try(fitted, args, positions, setup.grad_accum)
            variants = (_accumulating(fitted, fn, steps, batch_argnums) for steps in counts)
        for variant in variants:
            attempts.append(_estimated(variant, args, options))
            if variant.report.fits:
                return variant
    return _nearest(attempts, loss)


def _nearest(attempts: list[Fitted], loss: bool) -> Fitted:
    best = min(attempts, key=lambda one: one.report.memory.total_bytes if one.report.memory else 0)
    if best.report.verdict != "does-not-fit":
        warnings.warn(str(best), stacklevel=3)
        return best
    hint = "" if loss else "Given a loss function and loss=True, fit can accumulate gradients. "
    raise DoesNotFitError(
        f"{best}\n{hint}This error's .report says where the memory goes.", best.report
    )
