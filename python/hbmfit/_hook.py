"""Prints the explanation under a traceback. The hooks that were there before still run, first."""

import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ._calls import explain

_undo: list[Callable[[], None]] = []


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
        print(f"\nhbmfit: {explain(error)}", file=sys.stderr, flush=True)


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


def install() -> None:
    """Explains every uncaught out-of-memory error, in any thread or notebook cell, from now on."""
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
    while _undo:
        _undo.pop()()


def load_ipython_extension(_shell: object) -> None:
    """For `%load_ext hbmfit`."""
    install()


def unload_ipython_extension(_shell: object) -> None:
    uninstall()
