"""Rewrites each program that would not fit beside what is resident, before it is compiled."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import jax

from . import command

try:
    from . import private
    from .ledger import Ledger, shard_bytes
    from .lowering import Lowering

    private.check()
    _MOVED = None
except (ImportError, AttributeError) as problem:
    _MOVED = problem

_NOTHING = "module { func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> } }"


def _live_arrays(platform: str, rehearsed: "Ledger | None") -> list[tuple[Any, set[Any]]]:
    """Each with the device and address of its shards. Made-up arrays all have one address."""
    if rehearsed is not None:
        arrays = [own for own in rehearsed.arrays() if not own.is_deleted()]
        return [(own, {(device, id(own)) for device in own.sharding.device_set}) for own in arrays]
    return [
        (
            array,
            {(own.device, own.data.unsafe_buffer_pointer()) for own in array.addressable_shards},
        )
        for array in jax.live_arrays(platform)
        if array.size > 0
    ]


def _bytes_beside(computation: "private.Computation", rehearsed: "Ledger | None") -> int:
    """On the fullest device. Each argument is taken to be one live array of its shape and type."""
    wanted = Counter((own.shape, str(own.dtype)) for own in computation.arguments)
    devices = {*computation.devices}
    held: Counter[Any] = Counter()
    seen = set()
    # Several objects may have one buffer: an array and its shards, for one.
    for array, shards in _live_arrays(computation.devices[0].client.platform, rehearsed):
        seen.add((array.size, frozenset(shards), array.shape, str(array.dtype), shard_bytes(array)))
    counted: set[tuple[Any, int]] = set()
    for _, places, shape, dtype, size in sorted(seen, key=lambda own: -len(own[1])):
        new = places - counted
        counted |= new
        if new and wanted[shape, dtype] > 0 and {device for device, _ in places} <= devices:
            wanted[shape, dtype] -= 1
        else:
            held.update({device: size for device, _ in new if device in devices})
    return max(held.values(), default=0)


class Fitter:
    started: ClassVar[list["Fitter"]] = []  # only the last, the nearest to the job, rewrites
    rehearsed: ClassVar["Ledger | None"] = None  # what the job holds, under a rehearsal

    def __init__(self, hbmfit: str, options: Sequence[str], way_to_limit: str) -> None:
        self.hbmfit, self.way_to_limit = hbmfit, way_to_limit
        self.given = dict(zip(options[::2], options[1::2], strict=True))
        self.capacities: dict[str, int | None] = {}
        self.said: set[str] = set()

    def say(self, text: str) -> None:
        if text not in self.said:
            self.said.add(text)
            print(f"hbmfit: {text}", file=sys.stderr, flush=True)

    def hardware_of(self, devices: Sequence[Any]) -> str:
        kind = "cpu" if devices[0].platform == "cpu" else devices[0].device_kind
        return self.given.get("--on", f"{kind}:{len(devices)}")

    def capacity_of(self, devices: Sequence[Any]) -> int | None:
        on = self.hardware_of(devices)
        if on not in self.capacities:
            own = next(own for own in devices if own.process_index == jax.process_index())
            limit = None if self.given else (own.memory_stats() or {}).get("bytes_limit")
            if limit is None:
                options = self.given | {"--on": on, "--jax-version": jax.__version__}
                words = [word for pair in options.items() for word in pair]
                report = command.estimate(self.hbmfit, _NOTHING, words)
                limit = report["hardware"].get("capacity_bytes")
            self.capacities[on] = limit
        return self.capacities[on]

    def rewritten(self, lowering: "Lowering") -> Any:
        """Its executable, or None if it is to stay as it is."""
        devices, name = lowering.computation.devices, lowering.name
        if devices[0].platform == "cpu" and jax.default_backend() != "cpu":
            return None  # work that the job keeps on the host
        capacity = self.capacity_of(devices)
        if capacity is None:
            self.say(f"these devices do not say how much memory they have; {self.way_to_limit}")
            return None
        # What is resident may differ between hosts, and all must compile the same program.
        is_shared = len({own.process_index for own in devices}) > 1
        beside = 0 if is_shared else _bytes_beside(lowering.computation, self.rehearsed)
        room = math.floor((capacity - beside) / 2**20)
        if room < 1:
            return None
        options = ["--on", self.hardware_of(devices), "--memory", f"{room}MiB"]
        options += ["--jax-version", jax.__version__]
        text, report = command.fit(self.hbmfit, lowering.text, options)
        edits, size = report["rewriting"]["edits"], command.size_text
        where = f"the {size(room * 2**20)} that it has" + (
            f" beside {size(beside)} of other arrays" if beside >= 2**20 else ""
        )
        if not edits:
            if report["verdict"] == "does-not-fit":
                self.say(f"{name} does not fit {where}, and no rewrite helps.")
            return None
        executable = lowering.compile_as(text)
        before, after = report["rewriting"]["before"], report["memory"]
        outcome = "fit" if report["verdict"] == "fits" else "come closer to"
        self.say(
            f"{name} was rewritten to {outcome} {where}: from about {size(before['total_bytes'])} "
            f"to {size(after['total_bytes'])}." + "".join(f"\n  {own['summary']}" for own in edits)
        )
        return executable

    def compile(self, computation: "private.Computation") -> Any:
        if self is not self.started[-1]:
            return computation.compile()
        lowering, executable = Lowering(computation), None
        try:
            executable = self.rewritten(lowering) if lowering.is_large else None
        except Exception as error:  # whatever goes wrong here, the job goes on as it would have
            cause = str(error).strip().partition("\n")[0]
            self.say(f"{lowering.name} is left as it is: {cause}")
        return executable or computation.compile()


def start(request: Mapping[str, Any]) -> Callable[[], None]:
    """The result undoes it."""
    fitter = Fitter(
        request["hbmfit"], request["options"], request.get("way_to_limit", "give --memory")
    )
    if _MOVED is not None:
        fitter.say(
            f"nothing is fitted: the internals of JAX {jax.__version__} have moved: {_MOVED}"
        )
        return lambda: None
    Fitter.started.append(fitter)
    unhook = private.on_compile(fitter.compile)

    def undo() -> None:
        unhook()
        Fitter.started.remove(fitter)

    return undo
