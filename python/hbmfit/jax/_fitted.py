"""A function that is fitted anew for each set of shapes, as `jax.jit` compiles one."""

import inspect
import traceback
import types
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from .._core import Error
from .._outcomes import DoesNotFitError, edit_lines
from .._reports import Report
from ._cache import Cache
from ._call import Caller, Form, key_of, name_of
from ._captured import captured_arrays_kept
from ._fitting import Fitting, Outcome
from ._hosts import Hosts
from ._in_place import require_no_refs
from ._lower import mesh_in, under_mesh, with_hardware
from ._own_jit import OwnJit
from ._pure import Pure, variables_to_update
from ._searches import Searches
from ._trees import abstract
from ._variant import HOST


@dataclass(frozen=True)
class Request:
    """What `fit` was asked for."""

    loss: bool
    has_aux: bool
    leanest: bool
    verify: bool | None
    cache: Cache
    options: Mapping[str, object]  # of `hbmfit plan`


def _described(leaf: Any) -> Any:
    """Without its values, and without its place if that is just one device's own memory."""
    sharding = None if isinstance(leaf, jax.core.Tracer) else getattr(leaf, "sharding", None)
    is_plain = sharding is None or (sharding.num_devices == 1 and sharding.memory_kind != HOST)
    is_named = isinstance(sharding, jax.sharding.NamedSharding)
    return abstract(leaf, sharding if is_named or not is_plain else None)


def _hardware_of_all(options: Mapping[str, object], hosts: Hosts) -> dict[str, object]:
    """The memory that devices report may differ from host to host, so it is the least."""
    found = with_hardware(options)
    if options.get("on") is None and options.get("memory") is None:
        own = found.get("memory")
        reported = [size for (size,) in hosts.numbers(own if isinstance(own, int) else 0) if size]
        found["memory"] = min(reported, default=None)
    return found | {"jax_version": options.get("jax_version") or jax.__version__}


def _callers_level() -> int:
    """For a warning at the nearest line outside this package."""
    frames = traceback.walk_stack(inspect.currentframe())
    names = (frame.f_globals.get("__package__") for frame, _ in frames)
    return next((i for i, name in enumerate(names) if name != __package__), 1)


class Fitted:
    """What `fit` returns. Call it as you would the original, and print it to see the edits.

    Its attributes describe the shapes that it took last. It may be called inside `jit`, but `grad`
    and `vmap` of it get the function as you wrote it. If it was fitted for more devices than the
    job has, it cannot be called.
    """

    def __init__(self, fn: Callable[..., Any], own: OwnJit, request: Request) -> None:
        self.__name__, self.__doc__ = name_of(fn), fn.__doc__
        self._fn, self._caller, self._request = fn, Caller(own), request
        self.__signature__ = self._caller.signature if self._caller.signature.parameters else None
        self._outcomes: dict[Hashable, Outcome] = {}
        self._last: Outcome | None = None

    def _fit(self, arrays: tuple[Any, ...], form: Form) -> Outcome:
        own, request = self._caller.own, self._request
        require_no_refs(form, arrays)
        args = jax.tree.map(_described, arrays)
        donated = own.donated.among(form.names, form.count)
        hosts = Hosts.of(request.options.get("on"), request.options.get("slices"))
        options = _hardware_of_all(request.options, hosts)
        has_target = request.options.get("on") is not None or options.get("memory") is not None
        if not has_target and not request.leanest and jax.default_backend() == "cpu":
            raise Error(
                "this job has no accelerator: give on=, such as 'v5e-8', or memory=; or "
                "leanest=True, to try the rewrite"
            )
        with captured_arrays_kept(self._fn, self.__name__):
            with under_mesh(mesh_in(args)):
                updated = variables_to_update(own, form, args, donated)
            pure = Pure(own, form, updated, request.loss, request.has_aux)
            searches = Searches(self.__name__, request.cache, hosts)
            fitting = Fitting(pure, args, donated, options, searches)
        outcome = fitting.run(leanest=request.leanest, verify=request.verify)
        report = outcome.report
        if report.verdict == "does-not-fit" and not request.leanest:
            setup, summary, *rest = self._lines(outcome)
            lines = [f"{summary} That is the best attempt at {setup}.", *rest]
            lines.append("This error's .report says where the memory goes.")
            raise DoesNotFitError("\n".join(lines), report)
        if not report.fits and report.hardware.capacity_bytes is not None:
            warnings.warn("\n".join(self._lines(outcome)), stacklevel=_callers_level())
        return outcome

    def _prepare(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Outcome, tuple[Any, ...], tuple[Any, ...]]:
        """Fits such a call, unless that is done. Also gives its arguments, and their arrays."""
        given, arrays, form = self._caller.split(args, kwargs)
        key = key_of(arrays, form)
        try:
            outcome = self._outcomes.get(key)
        except TypeError:  # a leaf cannot be hashed
            outcome = None
        if outcome is None:
            self._caller.require_constants(form)
            outcome = self._outcomes[key] = self._fit(arrays, form)
        self._last = outcome
        return outcome, given, arrays

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        outcome, given, arrays = self._prepare(args, kwargs)
        return outcome.pure.finish(given, outcome.variant(arrays))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def trace(self, /, *args: Any, **kwargs: Any) -> Any:
        """Traces the fitted program, as the method of `jax.jit` does."""
        outcome, _, arrays = self._prepare(args, kwargs)
        return outcome.variant.trace(arrays)

    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        """Lowers the fitted program, as the method of `jax.jit` does."""
        outcome, _, arrays = self._prepare(args, kwargs)
        return outcome.variant.lower(arrays)

    @property
    def _outcome(self) -> Outcome:
        if self._last is None:
            raise AttributeError(f"{self!r} Give fit the arguments, or their shapes, to plan now")
        return self._last

    @property
    def report(self) -> Report:
        """The report on the program that runs. Its `rewriting` has the edits."""
        return self._outcome.report

    @property
    def mesh(self) -> Any:
        """The mesh that it runs on, which is abstract if this job has too few devices."""
        return self._outcome.variant.mesh

    @property
    def in_specs(self) -> tuple[Any, ...]:
        """The `PartitionSpec`s of the arguments."""
        return self._outcome.variant.in_specs

    @property
    def in_shardings(self) -> Any:
        """The arguments' shardings. Give the state's as `out_shardings` where it is made."""
        return self._outcome.variant.in_shardings

    @property
    def donate_argnums(self) -> tuple[int, ...]:
        """The arguments that a call deletes."""
        return self._outcome.variant.donate_argnums

    @property
    def unapplied(self) -> list[str]:
        """Changes that would help and that only you can make, such as donating more."""
        return self._outcome.unapplied

    def _lines(self, outcome: Outcome) -> list[str]:
        variant = outcome.variant
        mesh = ", ".join(f"{name}={size}" for name, size in variant.mesh.shape.items())
        specs = jax.tree.leaves(variant.in_specs)
        parts = [f"mesh {mesh}", f"{sum(map(any, specs))} of {len(specs)} arrays sharded"]
        if variant.donate_argnums:
            parts.append(f"donate_argnums={variant.donate_argnums}")
        lines = [f"{self.__name__}: {'; '.join(parts)}", outcome.report.summary]
        lines += edit_lines(outcome.report)
        return lines + [f"Not applied: {what}" for what in outcome.unapplied]

    def __repr__(self) -> str:
        if self._last is None:
            return f"{self.__name__} is fitted at its first call."
        return "\n".join(self._lines(self._last))
