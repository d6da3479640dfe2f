"""Which live arrays grow in number from step to step."""

import gc
import math
import sysconfig
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from .._words import bytes_text, shape_text, table

_LIBRARIES = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]))
_MOST_ROWS = 10

_Key = tuple[str, str | None, int]  # the first three members of a Group


@dataclass(frozen=True)
class Group:
    """Live arrays of one shape that were made at one line. `growth` is in arrays a step."""

    shape: str
    origin: str | None  # "train.py:40", if JAX recorded it
    bytes_each: int  # on one device
    count: int
    growth: float  # arrays more with each step; 0 unless they keep growing

    @property
    def bytes(self) -> int:
        return self.count * self.bytes_each


def _origin(array: Any) -> str | None:
    for frame in getattr(getattr(array, "traceback", None), "frames", ()):
        if "-packages" not in frame.file_name and not frame.file_name.startswith(_LIBRARIES):
            return f"{Path(frame.file_name).name}:{frame.line_num}"
    return None


def _census() -> Counter[_Key]:
    gc.collect()  # what only a cycle holds is no leak
    counts: Counter[_Key] = Counter()
    for array in jax.live_arrays():
        if not array.is_deleted():
            size = math.prod(array.sharding.shard_shape(array.shape)) * array.dtype.itemsize
            counts[shape_text(array.dtype, array.shape), _origin(array), size] += 1
    return counts


class Watch:
    """What `watch` returns. Print it to see what grows. It keeps no array alive."""

    def __init__(self) -> None:
        self.steps = 0
        self._counts = _census()
        # Of each group: the step and the count when it last shrank, and its rises since.
        self._runs: dict[_Key, tuple[int, int, int]] = {}

    def step(self) -> None:
        """Counts the live arrays. Call it at the same point of each step.

        It collects garbage and visits every array, so take it out once you have found the leak.
        """
        before, self._counts = self._counts, _census()
        self.steps += 1
        runs = {}
        for key, count in self._counts.items():
            if key in self._runs and count >= before[key]:
                start, first, rises = self._runs[key]
                runs[key] = (start, first, rises + (count > before[key]))
            else:
                runs[key] = (self.steps, count, 0)
        self._runs = runs

    @property
    def groups(self) -> list[Group]:
        """The live arrays at the last step, by shape and source line, largest first."""
        groups = []
        for key, count in self._counts.items():
            start, first, rises = self._runs.get(key, (0, count, 0))
            # One rise is a value that came to stay, such as the best state so far.
            growth = (count - first) / (self.steps - start) if rises >= 2 else 0.0
            groups.append(Group(*key, count, growth))
        return sorted(groups, key=lambda group: (-group.bytes, group.shape, group.origin or ""))

    @property
    def growing(self) -> list[Group]:
        """The groups that grew at least twice and have not shrunk since, fastest first."""
        rising = (group for group in self.groups if group.growth > 0)
        return sorted(rising, key=lambda group: -group.growth * group.bytes_each)

    def __repr__(self) -> str:
        groups, growing = self.groups, self.growing
        total = bytes_text(sum(group.bytes for group in groups))
        rate = bytes_text(round(sum(group.growth * group.bytes_each for group in growing)))
        if growing:
            trend = f"They grow by {rate} a step."
        elif self.steps < 3:
            trend = "Call step() three times or more to see what grows."
        else:
            trend = f"Nothing kept growing in {self.steps} steps."
        rows = [
            [
                bytes_text(group.bytes),
                f"{group.count} x",
                group.shape,
                group.origin or "",
                f"+{group.growth:.3g} a step" if group.growth else "",
            ]
            for group in (growing + [group for group in groups if not group.growth])[:_MOST_ROWS]
        ]
        headline = f"Live arrays hold {total} on a device. {trend}"
        return f"{headline}\n{table(rows, '>><<<')}" if rows else headline


def watch() -> Watch:
    """Starts to follow the live arrays from step to step, to find those that pile up."""
    return Watch()
