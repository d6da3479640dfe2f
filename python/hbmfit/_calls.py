"""The commands as functions. Each releases the GIL while it works."""

import os
import re
import tempfile
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from . import _core, _stages
from ._reports import DevicesReport, DiffReport, MeshReport, Report, ShapeReport, wrapped
from ._words import Axes, Size, job_words, shape_text, size_word, spec_word, word, word_or_none

PathLike = str | os.PathLike[str]
Input = PathLike | bytes | BaseException | _stages.Stage

_FILE_NAME = re.compile(r"\S*(/\S*|\.[a-z0-9]{1,8})")
_PROGRAM = re.compile(rb"\s*(HloModule |module[ @{]|#loc)")


def _is_path(given: object) -> bool:
    """A string that is no file, but looks like one's name, is a slip rather than a log."""
    if not isinstance(given, str):
        return isinstance(given, os.PathLike)
    if "\n" in given or "\0" in given:
        return False
    return os.path.lexists(given) or _FILE_NAME.fullmatch(given) is not None


def _path(path: Any) -> bytes:
    encoded = os.fsencode(Path(path).expanduser() if str(path).startswith("~/") else path)
    if b"\0" in encoded:
        raise _core.Error(f"{path!r}: a path cannot hold a null byte")
    return encoded


def _text(given: Any) -> bytes:
    if _stages.is_lowered(given):
        given = given.as_text(debug_info=True)
    elif _stages.is_compiled(given):
        given = _stages.compiled_program(given)
    if isinstance(given, BaseException):
        given = "".join(traceback.format_exception(given))
    if isinstance(given, str):
        return given.encode(errors="replace")
    if isinstance(given, bytes):
        return given
    raise TypeError(f"expected text, a path or an exception, not {type(given).__name__}")


def explain(
    source: Input, /, *more: Input, model: PathLike | Sequence[PathLike] = (), **options: object
) -> Report:
    """Says why a job ran out of memory, or where its memory goes.

    Each input is an exception, the text of a log or a program, the path of a file or a folder, or
    JAX's `Lowered` or `Compiled`. Several inputs make one report. `model` is the job's model, or a
    list of it and its overrides.
    """
    inputs = (source, *more)
    is_stage = any(_stages.is_lowered(given) or _stages.is_compiled(given) for given in inputs)
    words = job_words(_stages.with_release(options) if is_stage else options)
    job = [_path(model)] if isinstance(model, str | os.PathLike) else list(map(_path, model))
    texts = {i: _text(given) for i, given in enumerate(inputs) if not _is_path(given)}
    if not texts:
        return wrapped(Report, _core.explain(list(map(_path, inputs)), job, words))
    if not more and not job and not is_stage and not _PROGRAM.match(texts[0]):
        return wrapped(Report, _core.explain_text(texts[0], words))
    with tempfile.TemporaryDirectory(prefix="hbmfit-") as folder:
        files = {i: Path(folder, f"input-{i + 1}") for i in texts}
        for i, file in files.items():
            file.write_bytes(texts[i])
        paths = [_path(files.get(i, given)) for i, given in enumerate(inputs)]
        return wrapped(Report, _core.explain(paths, job, words))


def weigh_program(
    text: str, name: str, options: Mapping[str, object], *, search: bool, unread: str | None = None
) -> Report:
    """`unread` is a sentence on a part of the job that the text lacks, which is an omission."""
    return wrapped(Report, _core.weigh_program(text, name, job_words(options), search, unread))


def _weigh(job: Sequence[Any], options: Mapping[str, object], *, search: bool) -> Report:
    is_lowered, is_compiled = _stages.is_lowered(job[0]), _stages.is_compiled(job[0])
    if (is_lowered or is_compiled) and len(job) > 1:
        raise _core.Error(f"{job[1]!r} is one argument too many: a program takes no overrides")
    if is_lowered:
        text = job[0].as_text(debug_info=True)
        return weigh_program(text, "program", _stages.with_release(options), search=search)
    if is_compiled:
        if search:
            raise _core.Error("a compiled program cannot be changed; give `plan` the Lowered")
        return explain(job[0], model=(), **{**options, "verify": None})
    if len(job) == 1 and isinstance(job[0], str) and "\n" in job[0]:
        return weigh_program(job[0], "program", options, search=search)
    return wrapped(Report, _core.weigh_job(list(map(_path, job)), job_words(options), search))


def estimate(job: PathLike | _stages.Stage, /, *overrides: PathLike, **options: object) -> Report:
    """Says whether a program or a model will fit, as it is set up.

    `job` is a model's name or path, a lowered program's path or text, or JAX's `Lowered` or
    `Compiled`. An example is `estimate("llama3-8b", on="v5e-16", mesh={"fsdp": 16}, grad_accum=4)`.
    """
    return _weigh((job, *overrides), options, search=False)


def plan(job: PathLike | _stages.Stage, /, *overrides: PathLike, **options: object) -> Report:
    """Finds the fastest set-ups that fit, and keeps what the options give.

    It takes the same jobs as `estimate`, except a `Compiled`.
    """
    return _weigh((job, *overrides), options, search=True)


class Fit(NamedTuple):
    """What `fit` returns: the new program, as StableHLO text, and the report on it."""

    program: str  # StableHLO, with the same arguments and results
    report: Report  # about that program; its `rewriting` says what was changed


def fit(
    program: PathLike | bytes | _stages.Stage,
    /,
    *iree_flags: str,
    leanest: bool = False,
    **options: object,
) -> Fit:
    """Rewrites a program as the fastest version that fits, or else the one that needs least.

    `program` is StableHLO: its path, its text, or JAX's `Lowered`. With flags of `iree-compile`
    after it, such as "--iree-opt-level=O3", it is fitted for IREE. No file is written.
    """
    flags = list(iree_flags)
    for flag in flags:
        if not isinstance(flag, str) or not flag.startswith("--iree-"):
            raise _core.Error(f"{flag!r}: after the program, expected a flag that starts --iree-")
    if _stages.is_compiled(program):
        raise _core.Error("a compiled program cannot be changed; give `fit` the Lowered")
    words = job_words(_stages.with_release(options) if _stages.is_lowered(program) else options)
    if _is_path(program):
        text, report = _core.fit(_path(program), words, leanest, flags)
    else:
        text, report = _core.fit_text(_text(program), "program", words, leanest, False, None, flags)
    return Fit(text, wrapped(Report, report))


def diff(
    before: PathLike, after: PathLike, /, *, module: str | None = None, budget: Size | None = None
) -> DiffReport:
    """Says what grew or shrank between two programs, each a file or a dump folder."""
    allowed = None if budget is None else size_word(budget)
    return wrapped(DiffReport, _core.diff(_path(before), _path(after), module, allowed))


def shape(
    array: Any,
    /,
    *,
    dtype: object = None,
    on: str | None = None,
    slices: int | None = None,
    mesh: Axes | None = None,
    spec: object = None,
) -> ShapeReport:
    """Says how large an array is, with its padding and on each device.

    `array` is text such as "bf16[8,4096,3]", a tuple of sizes with a `dtype`, or any object that
    has a shape and a dtype.
    """
    if hasattr(array, "shape"):
        array, dtype = shape_text(array.dtype if dtype is None else dtype, array.shape), None
    text = array if isinstance(array, str) else f"[{word(tuple(array))}]"
    split = None if spec is None else spec_word(spec)
    options = (word_or_none(dtype), on, word_or_none(slices), word_or_none(mesh), split)
    return wrapped(ShapeReport, _core.shape(text, *options))


def mesh(
    on: str,
    mesh: Axes,
    *,
    topology: str | Sequence[int] | None = None,
    dcn: Axes | None = None,
    slices: int | None = None,
) -> MeshReport:
    """Says whether JAX accepts a mesh, and which device should go where."""
    chips = topology if topology is None else word(topology).replace(",", "x")
    placed = _core.mesh(on, word(mesh), chips, word_or_none(dcn), word_or_none(slices))
    return wrapped(MeshReport, placed)


def devices(paste: PathLike | bytes | None = None, /) -> DevicesReport:
    """Says who holds the memory, on this machine or in a listing such as nvidia-smi's."""
    if paste is None:
        return wrapped(DevicesReport, _core.devices())
    if _is_path(paste):
        return wrapped(DevicesReport, _core.devices_in_file(_path(paste)))
    return wrapped(DevicesReport, _core.devices_in_text(_text(paste)))
