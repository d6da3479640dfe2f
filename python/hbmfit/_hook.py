"""Prints the explanation under a traceback. The hooks that were there before still run, first."""

import sys
import textwrap
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from . import _core
from ._calls import explain
from ._reports import WIDTH
from ._versions import require_jax
from ._words import Size, job_words

_undo: list[Callable[[], None]] = []
_undo_fitting: list[Callable[[], None]] = []


def _messages(error: BaseException | None) -> str:
    """Of the error and those that led to it. Source lines are left out: they may quote anything."""
    chain: list[BaseException] = []
    while error is not None and not any(error is seen for seen in chain):
        chain.append(error)
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return "".join(line for link in chain for line in traceback.format_exception_only(link))


def _explain_under(error: BaseException | None) -> None:
    # Whatever goes wrong here must not be mistaken for the job's own failure.
    with suppress(Exception):
        if not isinstance(error, Exception) or explain(_messages(error).encode()).failure == "none":
            return
        report = explain(error)
        hint = None if _undo_fitting else _core.hint_of_fitting(report._native)
        ending = f"\n\n{textwrap.fill(hint, WIDTH)}" if hint else ""
        print(f"\nhbmfit: {str(report).rstrip()}{ending}", file=sys.stderr, flush=True)


def _chain(owner: Any, error_in: Callable[..., BaseException | None]) -> None:
    earlier = owner.excepthook
    is_active = True

    def hook(*arguments: Any) -> None:
        earlier(*arguments)
        if is_active:
            _explain_under(error_in(*arguments))

    def undo() -> None:
        # A hook that was added later keeps its place, and still calls this one.
        nonlocal is_active
        is_active = False
        if owner.excepthook is hook:
            owner.excepthook = earlier

    owner.excepthook = hook
    _undo.append(undo)


def _after_cell(result: Any) -> None:
    _explain_under(result.error_in_exec if result is not None else None)


def _start_fitting(options: dict[str, object]) -> None:
    require_jax()
    words = [word for name, values in job_words(options).items() for word in (name, *values)]
    command = str(Path(_core.__file__).with_name("bin") / "hbmfit")
    # Under `rehearse` or `run --fit` the job has the command's copy, which knows of those.
    agent = "_hbmfit_agent" if "_hbmfit_agent" in sys.modules else f"{__package__}._agent"
    import_module("jax")  # which starts their tasks, and those come first
    fitting = import_module(f"{agent}.fitting")
    while _undo_fitting:
        _undo_fitting.pop()()
    way = 'give a limit, as in hbmfit.install(fit=True, memory="8GiB")'
    _undo_fitting.append(fitting.start({"hbmfit": command, "options": words, "way_to_limit": way}))


def install(*, fit: bool = False, on: str | None = None, memory: Size | None = None) -> None:
    """From now on, explains each uncaught out-of-memory error under its traceback.

    It works in any thread or notebook cell. The exception is untouched, and earlier hooks still
    run. With `fit`, JAX programs are also rewritten as `hbmfit run --fit` rewrites them, and `on`
    and `memory` then replace what the devices report.
    """
    if fit:
        _start_fitting({"on": on, "memory": memory})
    elif on is not None or memory is not None:
        raise TypeError("on= and memory= go with fit=True")
    if _undo:
        return
    _chain(threading, lambda failure: failure.exc_value)
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is None:
        _chain(sys, lambda _type, error, _traceback: error)
    else:  # IPython swaps sys.excepthook around each cell, and does not call it
        shell.events.register("post_run_cell", _after_cell)
        _undo.append(lambda: shell.events.unregister("post_run_cell", _after_cell))


def uninstall() -> None:
    """Undoes `install`."""
    for steps in (_undo_fitting, _undo):
        while steps:
            steps.pop()()


def load_ipython_extension(_shell: object) -> None:
    """Makes `%load_ext hbmfit` call `install`."""
    install()


def unload_ipython_extension(_shell: object) -> None:
    """Makes `%unload_ext hbmfit` call `uninstall`."""
    uninstall()
