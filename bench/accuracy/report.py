"""Holds `hbmfit estimate` against the compiler's totals.

On a device XLA picks Triton or cuBLAS for each product, so of the two compiles the nearer counts.
"""

import json
import statistics
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import store

GIB = 2**30


@dataclass(frozen=True)
class Score:
    """Bytes on one device. A case with no answer counts as an estimate of nothing."""

    name: str
    compiles: tuple[int, int]  # with XLA's default, and with cuBLAS alone
    naive: int  # arguments + outputs - aliased
    total: int = 0
    low: int = 0
    high: int = 0
    failure: str | None = None

    @property
    def actual(self) -> int:
        return min(self.compiles, key=lambda total: abs(total - self.total))

    @property
    def is_above(self) -> bool:
        """Whether both compiles need more than the top of the range: a false "fits"."""
        return not self.failure and self.high < min(self.compiles)

    @property
    def error(self) -> float:
        return self.total / self.actual - 1

    @property
    def naive_error(self) -> float:
        return self.naive / self.actual - 1

    @property
    def in_range(self) -> bool:
        return self.low <= self.actual <= self.high

    @property
    def width(self) -> float:
        return 1.0 if self.failure else (self.high - self.low) / self.actual


def score(binary: Path, folder: Path, name: str, truth: Mapping[str, Any], *flags: str) -> Score:
    compiles = truth["total_bytes"], truth["cublas_total_bytes"]
    naive = truth["total_bytes"] - truth["temp_bytes"]
    program = store.stored(folder / "lowered.mlir")
    hardware = f"h100:{truth['devices']}"
    command = [str(binary), "estimate", str(program), "--on", hardware, *flags, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode != 0:
        message = done.stderr.strip().partition("\n")[0]
        return Score(name, compiles, naive, failure=f"exit {done.returncode}: {message}")
    memory = json.loads(done.stdout).get("memory") or {}
    total, low, high = (memory.get(f"{key}_bytes") for key in ("total", "low", "high"))
    if total is None or low is None or high is None:
        return Score(name, compiles, naive, failure="the report has no total with a range")
    return Score(name, compiles, naive, total, low, high)


def as_traced(binary: Path, folders: Sequence[Path]) -> Iterator[Score]:
    for folder in folders:
        yield score(binary, folder, folder.name, store.read_json(folder / "expect.json"))


def what_ifs(binary: Path, folders: Sequence[Path]) -> Iterator[Score]:
    for folder in folders:
        path = folder / "what-if.json"
        for truth in store.read_json(path) if path.exists() else []:
            mesh = ",".join(f"{axis}={size}" for axis, size in truth["mesh"].items())
            batch = str(truth["batch"])
            name = f"{folder.name} {mesh} batch {batch}"
            yield score(binary, folder, name, truth, "--mesh", mesh, "--batch", batch)


def print_table(title: str, scores: Sequence[Score]) -> None:
    width = max(len(title), *(len(s.name) for s in scores))
    print(f"{title:<{width}}  XLA, GiB  estimate    error   range   naive")
    for s in scores:
        start = f"{s.name:<{width}}  {s.actual / GIB:8.2f}"
        if s.failure:
            print(f"{start}  {s.failure}")
            continue
        remark = "  above the range" if s.is_above else "" if s.in_range else "  out of range"
        print(
            f"{start}  {s.total / GIB:8.2f}  {s.error:+7.1%}  {s.width:6.1%}"
            f"  {s.naive_error:+6.0%}{remark}"
        )
    print()


def summary(scores: Sequence[Score]) -> str:
    errors = [abs(s.error) for s in scores]
    naive = [abs(s.naive_error) for s in scores]
    return (
        f"{len(scores):5}  {statistics.median(errors):6.1%}  {max(errors):7.1%}"
        f"  {statistics.mean(s.in_range for s in scores):8.0%}"
        f"  {sum(s.is_above for s in scores):8}"
        f"  {statistics.median(s.width for s in scores):12.1%}"
        f"  {statistics.median(naive):12.0%}  {max(naive):5.0%}"
        f"  {sum(s.failure is not None for s in scores):9}"
    )


def print_report(binary: Path, root: Path, halves: Sequence[str]) -> bool:
    """Whether every case as traced got an answer. A what-if may be refused, and is then a miss.

    The held-out half is listed case by case only when it is asked for alone.
    """
    answered = True
    groups: dict[str, list[Score]] = {}
    for half in halves:
        folders = store.compiled_cases(root, half)
        for title, run in ((half, as_traced), (f"{half}, what-if", what_ifs)):
            if scores := list(run(binary.resolve(), folders)):
                groups[title] = scores
                answered &= run is what_ifs or not any(s.failure for s in scores)
                if half == halves[0]:
                    print_table(title, scores)
    if not groups:
        sys.exit(f"{root}: no compiled cases; run the `compile` step first")
    width = max(map(len, groups))
    columns = (
        "cases  median    worst  in range  above it  median range  naive median  worst  no answer"
    )
    print(f"{'':{width}}  {columns}")
    for title, scores in groups.items():
        print(f"{title:<{width}}  {summary(scores)}")
    return answered
