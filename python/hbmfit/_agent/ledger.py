"""The arrays that a job holds on its devices, by the line that made each."""

import math
import weakref
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from . import private

Held = list[tuple[str, int, int]]  # a line, its bytes on one device and its arrays; largest first


def shard_bytes(array: Any) -> int:
    """On each of its devices, without padding. None are on a device if it is kept on the host."""
    if "host" in (array.sharding.memory_kind or "") and array.sharding.memory_kind != (
        next(iter(array.sharding.device_set)).default_memory().kind
    ):
        return 0
    is_packed = jax.dtypes.issubdtype(array.dtype, jax.numpy.integer) and array.itemsize == 1
    bits = jax.numpy.iinfo(array.dtype).bits if is_packed else 8 * array.itemsize
    return int(math.prod(array.sharding.shard_shape(array.shape)) * bits // 8)


def ids_of(devices: Collection[Any]) -> frozenset[int]:
    """The host's CPU is none of the hardware's devices."""
    return frozenset(() if private.is_host(next(iter(devices))) else (own.id for own in devices))


@dataclass(eq=False)
class Holding:
    """One array's memory, which several Python objects may share."""

    devices: frozenset[int]
    size: int
    line: str
    maker: object  # the program, if one made it
    is_made_up: bool
    owners: int = 0


class Ledger:
    def __init__(self) -> None:
        self._arrays: dict[int, tuple[Holding, weakref.ref[Any]]] = {}
        self._gone: list[Holding] = []  # the collector may run at any time, so it only adds here
        self._totals: Counter[frozenset[int]] = Counter()
        self._sizes: Counter[tuple[frozenset[int], str]] = Counter()
        self._counts: Counter[tuple[frozenset[int], str]] = Counter()
        self.most = 0
        self.most_held: Held = []

    def holding_of(self, value: Any) -> Holding | None:
        entry = self._arrays.get(id(private.buffer_of(value)))
        return entry[0] if entry else None

    def arrays(self) -> list[Any]:
        """One object for each holding."""
        entries = [(holding, array()) for holding, array in self._arrays.copy().values()]
        return list({holding: array for holding, array in entries if array is not None}.values())

    def _count(self, holding: Holding, sign: int) -> None:
        self._totals[holding.devices] += sign * holding.size
        self._sizes[holding.devices, holding.line] += sign * holding.size
        self._counts[holding.devices, holding.line] += sign

    def _settle(self) -> None:
        while self._gone:
            holding = self._gone.pop()
            holding.owners -= 1
            if holding.owners == 0:
                self._count(holding, -1)

    def _drop(self, key: int) -> None:
        if entry := self._arrays.pop(key, None):
            self._gone.append(entry[0])

    def drop(self, value: Any) -> None:
        self._drop(id(private.buffer_of(value)))

    def share(self, value: Any, holding: Holding) -> None:
        buffer = private.buffer_of(value)
        key = id(buffer)
        if buffer is None or key in self._arrays:
            return
        self._arrays[key] = holding, weakref.ref(buffer, lambda _: self._drop(key))
        holding.owners += 1
        if holding.owners == 1:
            self._count(holding, 1)

    def add(self, value: Any, line: str, maker: object, *, is_made_up: bool) -> None:
        if (buffer := private.buffer_of(value)) is not None:
            devices = ids_of(buffer.sharding.device_set)
            self.share(buffer, Holding(devices, shard_bytes(buffer), line, maker, is_made_up))

    def bytes_on(self, device: int) -> int:
        self._settle()
        return sum(size for devices, size in self._totals.items() if device in devices)

    def fullest(self, among: Iterable[int], but: Sequence[Holding] = ()) -> tuple[int, int]:
        """The device that holds most apart from `but`, and how much."""
        self._settle()
        totals = self._totals.copy()
        for holding in but:
            totals[holding.devices] -= holding.size
        groups = [(devices, size) for devices, size in totals.items() if size]
        sizes = {own: sum(size for devices, size in groups if own in devices) for own in among}
        return max(sizes.items(), key=lambda pair: pair[1], default=(0, 0))

    def held_on(self, device: int, but: Sequence[Holding] = ()) -> Held:
        self._settle()
        sizes: Counter[str] = Counter()
        counts: Counter[str] = Counter()
        for (devices, line), size in self._sizes.items():
            if device in devices:
                sizes[line] += size
                counts[line] += self._counts[devices, line]
        for holding in but:
            if device in holding.devices:
                sizes[holding.line] -= holding.size
                counts[holding.line] -= 1
        return [(line, size, counts[line]) for line, size in sizes.most_common() if size > 0]

    def note_peak(self) -> None:
        device, size = self.fullest(sorted(frozenset().union(*self._totals)))
        if size > self.most:
            self.most, self.most_held = size, self.held_on(device)
