"""`fit`, and what it makes of its keywords."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, overload

from .. import _core
from .._core import Error
from .._words import job_words
from ._cache import Cache
from ._call import signature_of
from ._fitted import Fitted, Request
from ._fitting import HARDWARE
from ._own_jit import OwnJit, Selection, own_jit

_OPTIONS = (*HARDWARE, "mesh", "shard", "batch_axis")  # ours, even if the function has the name

Numbers = int | Sequence[int] | None
Names = str | Sequence[str] | None


def _keywords_for(fn: Callable[..., Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are arguments of the function, and not options."""
    parameters = signature_of(fn).parameters
    takes_any = any(own.kind is inspect.Parameter.VAR_KEYWORD for own in parameters.values())
    options = {name[2:].replace("-", "_") for name in _core.job_options()}
    return {
        name: value
        for name, value in keywords.items()
        if name not in _OPTIONS and (name in parameters or (takes_any and name not in options))
    }


def _require_valid(request: Request) -> None:
    options = request.options
    job_words(options)
    if options.get("batch") is not None or options.get("per_device_batch") is not None:
        raise Error("fit keeps the batch of its arguments; give it arguments of the size you want")
    if options.get("donate") is not None:
        raise Error("fit donates whole arguments, as jax.jit does: give donate_argnums")
    if options.get("grad_accum") not in (None, 1):
        raise Error(
            "fit takes the batch in parts by itself, where that is exact: leave out grad_accum, "
            "or call hbmfit.jax.accumulate in the step"
        )
    if request.has_aux and not request.loss:
        raise Error("has_aux is for a loss: give loss=True too, or leave it out")


def _selecting(own: OwnJit, static: Selection, donated: Selection) -> OwnJit:
    parameters = [*signature_of(own.function).parameters.values()]
    is_open = any(one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD) for one in parameters)
    if parameters and not is_open:
        static.require_in([one.name for one in parameters], "static")
        donated.require_in([one.name for one in parameters], "donate")
    return replace(own, static=own.static | static, donated=own.donated | donated)


@overload
def fit(fn: Callable[..., Any], /, *args: Any, **keywords: Any) -> Fitted: ...
@overload
def fit(**keywords: Any) -> Callable[[Callable[..., Any]], Fitted]: ...
def fit(
    fn: Callable[..., Any] | None = None,
    /,
    *args: Any,
    leanest: bool = False,
    verify: bool | None = None,
    loss: bool = False,
    has_aux: bool = False,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    donate_argnums: Numbers = None,
    donate_argnames: Names = None,
    cache: bool | str | os.PathLike[str] = True,
    **keywords: Any,
) -> Fitted | Callable[[Callable[..., Any]], Fitted]:
    """Returns `fn`, jitted as the fastest version that fits: sharded, and rewritten if need be.

    The results are the same but for the order of sums. Given example arguments, `fn` is fitted now.
    Otherwise it is fitted at its first call for each set of shapes, and without `fn` this is a
    decorator. It raises `DoesNotFitError` if nothing is enough, and warns if that is too close to
    call. If `on` is a kind with no count, more devices are the last resort.

    `leanest` asks for the least memory at almost any cost in time, and needs no `on`. `verify` has
    XLA confirm the result, and is on by default for the job's own devices. With `loss`, the result
    acts as `jax.value_and_grad(fn, has_aux=has_aux)`; leave room for the optimizer's state with
    `memory=`. The other keywords are options of `hbmfit plan`, or example arguments of `fn`.

    A call deletes only what `donate_argnums`, `donate_argnames` or the function's own `jit` gives
    up. The static arguments and shardings of `jax.jit`, `nnx.jit` and `eqx.filter_jit` are kept,
    but layouts and `device=` are refused. Strings, functions, booleans and the numbers in an
    Equinox module are always static. Arguments on Explicit axes keep their shardings if those fit,
    and otherwise the function runs under `auto_axes`.

    `cache` is a folder for up to 1 GiB of plans, or False. The default is `$HBMFIT_CACHE_DIR`,
    where an empty value means none, or else `hbmfit` in `$XDG_CACHE_HOME` or `~/.cache`. Every host
    of a job must make the same call, as they agree on one plan.
    """
    if not isinstance(cache, bool | str | os.PathLike):
        raise TypeError(
            "cache= is a folder for plans, or False; give the function its own `cache` by position"
        )
    static = Selection.of(static_argnums, static_argnames)
    donated = Selection.of(donate_argnums, donate_argnames)

    def fitted(fn: Callable[..., Any]) -> Fitted:
        if not callable(fn):
            raise TypeError(f"fit takes a function, not a {type(fn).__name__}")
        own = _selecting(own_jit(fn), static, donated)
        kwargs = _keywords_for(own.function, keywords)
        options = {name: value for name, value in keywords.items() if name not in kwargs}
        request = Request(loss, has_aux, leanest, verify, Cache.of(cache), options)
        _require_valid(request)
        result = Fitted(fn, own, request)
        if args or kwargs:
            result._prepare(args, kwargs)
        return result

    return fitted if fn is None else fitted(fn)
