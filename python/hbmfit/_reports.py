"""Reports: what the core renders, with its JSON as typed attributes."""

import json
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from html import escape
from typing import Any, Generic, TypeVar, get_args, get_origin, get_type_hints

from . import _core, records

Core = TypeVar(
    "Core", _core.Report, _core.DiffReport, _core.MeshReport, _core.ShapeReport, _core.DevicesReport
)
Record = TypeVar("Record")

WIDTH = 100


def decoded(text: bytes) -> str:
    return text.decode(errors="replace")


@cache
def _hints(record: Any) -> dict[str, Any]:
    hints = get_type_hints(record)
    return {member.name: hints[member.name] for member in fields(record)}


def _typed(hint: Any, value: Any) -> Any:
    if get_origin(hint) is list:
        return [_typed(get_args(hint)[0], item) for item in value or ()]
    record = next(filter(is_dataclass, (hint, *get_args(hint))), None)
    if value is None or not isinstance(record, type):
        return value
    return record(**{name: _typed(own, value.get(name)) for name, own in _hints(record).items()})


def wrapped(report: type[Record], core: Any) -> Record:
    typed: Record = _typed(report, json.loads(core.json()) | {"_native": core})
    return typed


def _frame(page: bytes, height: int) -> str:
    """The page keeps its styles and script to itself, and cannot reach the notebook."""
    return (
        f'<div><iframe title="hbmfit" sandbox="allow-scripts" srcdoc="{escape(decoded(page))}" '
        f'style="width:100%;height:{height}px;border:0;resize:vertical"></iframe></div>'
    )


@dataclass(frozen=True, repr=False)
class _Answer(Generic[Core]):
    _native: Core = field(compare=False)

    def to_text(self, *, width: int = WIDTH, colour: bool = False) -> str:
        """The text that the command prints, which `print` also shows."""
        native: Any = self._native
        return decoded(native.text(colour, width))

    def to_json(self) -> str:
        """The JSON that the command prints with `--json`."""
        return decoded(self._native.json())

    def to_dict(self) -> dict[str, Any]:
        """That JSON, parsed. It has a few keys that are not attributes."""
        parsed: dict[str, Any] = json.loads(self._native.json())
        return parsed

    def __repr__(self) -> str:
        return self.to_text().rstrip("\n")

    def _repr_html_(self) -> str:
        return f"<pre>{escape(str(self))}</pre>"


@dataclass(frozen=True, repr=False)
class Report(_Answer[_core.Report]):
    """The answer of `explain`, `estimate`, `plan` or `fit`.

    Its attributes are the main keys of the JSON report, with the types in `hbmfit.records`. What is
    unknown is None, or an empty list. In a notebook, a report draws itself as a page.
    """

    verdict: records.Verdict
    failure: str
    stage: str | None
    summary: str
    framework: str | None
    hardware: records.Hardware
    facts: records.Facts
    gap_bytes: int | None
    memory: records.Memory | None
    buffers: list[records.Buffer]
    findings: list[records.Finding]
    remedy: records.Remedy | None
    surer_remedy: records.Remedy | None
    modules: list[records.Module]
    notes: list[str]
    missing: list[records.Missing]
    warnings: list[str]
    omissions: list[records.Omission]
    peaks: list[records.Peak]
    setup: records.Setup | None
    plans: list[records.Plan]
    largest_batch: int | None
    obstacle: str | None
    verification: records.Verification | None
    rewriting: records.Rewriting | None

    @property
    def fits(self) -> bool:
        """Whether the job is sure to fit. It is false if that is too close to call."""
        return self.verdict == "fits"

    def to_text(
        self,
        *,
        width: int = WIDTH,
        colour: bool = False,
        top: int | None = None,
        by: str | None = None,
    ) -> str:
        """The text that the command prints. `top` and `by` are its `--top` and `--by`."""
        return decoded(self._native.text(colour, width, top, by))

    def to_markdown(self, *, top: int | None = None, by: str | None = None) -> str:
        """The report as Markdown, for an issue or a forum."""
        return decoded(self._native.markdown(top, by))

    def to_html(self) -> str:
        """The page that `--html` writes."""
        return decoded(self._native.html())

    def redacted(self) -> "Report":
        """A copy without user names, host names and home folders."""
        return wrapped(Report, self._native.redacted())

    def _repr_html_(self) -> str:
        return _frame(self._native.html(), 720)


@dataclass(frozen=True, repr=False)
class DiffReport(_Answer[_core.DiffReport]):
    """The answer of `diff`. Its attributes are the main keys of that command's JSON."""

    before: records.Module
    after: records.Module
    change_bytes: int
    budget_bytes: int | None
    over_budget: bool
    complete: bool
    roles: list[records.Difference]
    sources: list[records.Difference]
    warnings: list[str]

    def to_markdown(self) -> str:
        return decoded(self._native.markdown())

    def to_html(self) -> str:
        return decoded(self._native.html())

    def _repr_html_(self) -> str:
        return _frame(self._native.html(), 480)


@dataclass(frozen=True, repr=False)
class MeshReport(_Answer[_core.MeshReport]):
    """The answer of `mesh`. Its attributes are the main keys of that command's JSON."""

    hardware: records.MeshHardware
    shape: list[int]
    axes: list[records.MeshAxis]
    order: list[int]  # device ids, row-major
    jax: list[int] | None  # None if JAX refuses this mesh
    jax_split: list[int]

    def to_html(self) -> str:
        return decoded(self._native.html())

    def _repr_html_(self) -> str:
        return _frame(self._native.html(), 640)


@dataclass(frozen=True, repr=False)
class ShapeReport(_Answer[_core.ShapeReport]):
    """The answer of `shape`. Its attributes are the main keys of that command's JSON."""

    shape: str
    basis: records.Basis
    bytes: int  # with padding
    unpadded_bytes: int
    device_shape: str
    device_bytes: int
    notes: list[str]


@dataclass(frozen=True, repr=False)
class DevicesReport(_Answer[_core.DevicesReport]):
    """The answer of `devices`. Its attributes are the main keys of that command's JSON."""

    devices: list[records.Device]
    processes: list[records.Process]
    notes: list[str]
