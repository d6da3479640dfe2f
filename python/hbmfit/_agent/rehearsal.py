"""Runs a script's small programs, and makes up the results of its large ones."""

import atexit
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import jax
import numpy as np

try:
    from . import checkpoints, command, counters, fitting, hardware, hollow, private, script
    from .branches import Branches
    from .ledger import Ledger, ids_of
    from .lowering import LARGE, Lowering
    from .pace import Pace
    from .record import Program, Record
    from .stages import Stages, trainers

    private.check()
    _MOVED = None
except (ImportError, AttributeError) as problem:
    _MOVED = problem

_MOST_READ = 256 << 20  # bytes of made-up values that the host may take, as to save them
_MOST_COMPILATIONS = 30  # of one function


@dataclass(frozen=True)
class _Compiled:
    program: "Program"
    is_listed: bool  # one that runs on the host is not
    is_committed: bool
    counters: "counters.Counters | None"
    key: Any  # which keeps its id its own


def _some_of(names: Sequence[object]) -> str:
    return ", ".join(map(str, names[:3])) + (
        f" and {len(names) - 3} more" if len(names) > 3 else ""
    )


def _is_same_memory(source: Any, result: Any) -> bool:
    """A transfer to where an array is already makes no copy."""
    is_alike = source.shape == result.shape and not source.is_deleted()
    is_alike = is_alike and source.sharding.device_set == result.sharding.device_set
    return is_alike and bool(source.sharding.is_equivalent_to(result.sharding, result.ndim))


def _truths_of(call: "private.Call", compiled: _Compiled) -> list[Any] | None:
    """For an eager test of made-up values, so that a check such as `jnp.isfinite(loss)` passes."""
    program, results = compiled.program, list(call.results())
    if not program.is_eager or any(own.dtype != bool or own.size > LARGE for own, _ in results):
        return None
    if program.function in ("_reduce_all", "reduce_and"):
        return [
            counters.on_devices(np.ones(own.shape, bool), own, to, committed=compiled.is_committed)
            for own, to in results
        ]
    return None if program.is_large else list(call.run())


class Rehearsal:
    def __init__(self, request: Mapping[str, Any]) -> None:
        self.request = request
        self.lock = threading.RLock()
        self.ledger, self.pace = (
            Ledger(),
            Pace(request["steps"], is_brisk=request["is_brisk"]),
        )
        self.record = Record(request["folder"])
        self.compiled: dict[int, _Compiled] = {}
        self.stages, self.branches = Stages(), Branches()
        self.bytes_read = 0
        self.steps = 0
        self.is_host_real = True  # no array on the host's CPU has been made up
        self.process = os.getpid()

    def install(self) -> None:
        described = self.request["hardware"]
        hardware.imitate(described, self.bytes_on)
        checkpoints.follow(self.is_made_up)
        fitting.Fitter.rehearsed = self.ledger
        private.on_lowering(hardware.platform_of(described), self.note_lowering)
        private.on_compile(self.compile)
        private.on_call(self.call, self.may_pass)
        private.on_transfer(self.stand_in, self.note_transfer)
        private.on_read(self.read)
        private.on_memory_analysis(self.memory_analysis)
        private.wrap(private.Array, "delete", self.delete)
        private.wrap(jax, "jit", self.jit)
        atexit.register(self.end)
        left = self.request["start"] + self.request["seconds"] - time.monotonic()
        watch = threading.Timer(left, self.time_out)
        watch.daemon = True
        watch.start()

    def bytes_on(self, device: int) -> int:
        with self.lock:
            return self.ledger.bytes_on(device)

    def note_lowering(self, name: str, error: Exception) -> None:
        cause = str(error).strip().partition("\n")[0]
        warning = (
            f"{name} was lowered for the CPU, since it could not be for this hardware: {cause}"
        )
        if warning not in self.record.warnings:
            self.record.warnings.append(warning)

    def jit(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if not args:  # as a decorator with options
            return lambda function: self.jit(original, function, **kwargs)
        name = getattr(args[0], "__name__", "")
        if name.isidentifier() and name != counters.PROGRAM_NAME and script.is_called_by_user():
            self.stages.jitted.setdefault(name, script.line_of())
        return original(*args, **kwargs)

    def compile(self, computation: "private.Computation") -> Any:
        lowering = Lowering(computation)
        executable = (
            lowering.compile_signature() if lowering.is_large else computation.compile_for_cpu()
        )
        is_ours = lowering.name == counters.PROGRAM_NAME
        is_listed = not is_ours and not private.is_host(computation.devices[0])
        has_counters = not is_ours and not lowering.is_eager and computation.jaxpr is not None
        with self.lock:
            known, line = len(self.record.programs), str(script.line_of())
            program = self.record.add(lowering, line, is_listed=is_listed)
            if len(self.record.programs) > known and (program.is_large or not program.is_eager):
                self.pace.restart()
            key = private.key_of(executable)
            self.compiled[id(key)] = _Compiled(
                program,
                is_listed,
                private.is_committed(executable),
                counters.Counters(computation.jaxpr) if has_counters else None,
                key,
            )
            count = self.record.compilations[lowering.name, computation.source]
            if self.steps and count >= _MOST_COMPILATIONS:
                self.stop(f"{lowering.name} kept being compiled", is_enough=False)
        return executable

    def is_made_up(self, value: Any) -> bool:
        holding = self.ledger.holding_of(value)
        return holding.is_made_up if holding else hollow.is_hollow(value)

    def may_pass(self, key: Any) -> bool:
        """A data loader's small programs on the host are many, and need not be seen."""
        compiled = self.compiled.get(id(key))
        if compiled is None or compiled.is_listed or compiled.program.is_large:
            return False
        return self.is_host_real

    def add(self, array: Any, line: str, maker: object, *, is_made_up: bool) -> None:
        self.ledger.add(array, line, maker, is_made_up=is_made_up)
        holding = self.ledger.holding_of(array)
        if self.is_host_real and is_made_up and holding and not holding.devices:
            self.is_host_real = False
            private.close_fast_paths()

    def is_stage_ahead(self) -> bool:
        return any(own.runs for own in self.stages.ahead(self.record.traced))

    def note_eager_step(self, program: "Program", device: int) -> None:
        """For a script with no jitted step. Its model's layers also repeat, so only time tells."""
        calls = self.pace.count(program.name, self.ledger.held_on(device))
        if self.pace.has_waited_long(calls) and not self.is_stage_ahead():
            self.stop("its eager operations had long brought nothing new", is_enough=True)

    def note_call(self, call: "private.Call", program: "Program", line: str) -> None:
        # An argument that must first be moved stays where it was, beside the program's copy.
        devices = ids_of(call.devices)
        holdings = {self.ledger.holding_of(own) for own in call.arguments}
        taken = [own for own in holdings if own is not None and own.devices == devices]
        device, beside = self.ledger.fullest(sorted(devices), taken)
        program.calls += 1
        if beside > program.most_beside:
            program.most_beside, program.line = beside, line
            program.beside = self.ledger.held_on(device, taken)
        if program.is_large or not program.is_eager:
            self.stages.note_program()
        is_fed_back = any(own.maker is program for own in taken)
        if program.is_eager and program.is_large and not self.steps:
            self.note_eager_step(program, device)
        if program.is_eager or not (program.is_large or is_fed_back):
            return
        if not self.steps:
            self.pace.forget()
        self.steps += 1
        calls = self.pace.count(program.name, self.ledger.held_on(device))
        if self.pace.has_seen_enough(calls) and (
            self.pace.has_waited_enough(calls) or not self.is_stage_ahead()
        ):
            self.stop(f"{program.name} had run {calls - 1} times with nothing new", is_enough=True)

    def made_up_results(self, call: "private.Call", compiled: _Compiled) -> list[tuple[Any, bool]]:
        """Each, and whether it is made up."""
        buffers = [private.buffer_of(own) for own in call.arguments]
        if any(own is not None and own.is_deleted() for own in buffers):
            raise RuntimeError(f"Array has been deleted, and is passed to {compiled.program.name}")
        known = compiled.counters.values(call.given, self.is_made_up) if compiled.counters else {}
        refs = call.written_refs()
        for ref in refs:
            private.replace(
                ref, hollow.on_devices(ref.shape, ref.dtype, ref.sharding, committed=True)
            )
            if holding := self.ledger.holding_of(ref):
                holding.is_made_up = True
        for own in (buffers[i] for i in compiled.program.donated):
            is_taken = own is not None and own.sharding.device_set == {*call.devices}
            if is_taken and not any(own is ref for ref in refs):
                own.delete()
        committed = compiled.is_committed
        results = []
        for i, (own, sharding) in enumerate(call.results()):
            if i in known:
                result = counters.on_devices(known[i], own, sharding, committed=committed)
                results.append((result, False))
            else:
                traits = {"committed": committed, "weak": own.weak_type}
                results.append((hollow.on_devices(own.shape, own.dtype, sharding, **traits), True))
        return results

    def call(self, call: "private.Call") -> Any:
        line = str(script.line_of())
        with self.lock:
            compiled = self.compiled.get(id(call.key))
            if compiled is None:
                self.stop("it ran an executable that it had not compiled", is_enough=False)
            program = compiled.program
            if compiled.is_listed:
                self.note_call(call, program, line)
            is_made_up = program.is_large or any(map(self.is_made_up, call.arguments))
        if program.name == counters.PROGRAM_NAME:
            return call.run()
        if not is_made_up:
            results = [(own, False) for own in call.run()]
        elif (truths := _truths_of(call, compiled)) is not None:
            results = [(own, True) for own in truths]
        else:
            results = self.made_up_results(call, compiled)
        with self.lock:
            for own in (private.buffer_of(call.arguments[i]) for i in program.donated):
                if own is not None and own.is_deleted():
                    self.ledger.drop(own)
            for result, is_made_up in results:
                if compiled.is_listed or is_made_up:
                    self.add(result, line, program, is_made_up=is_made_up)
            if compiled.is_listed:
                self.ledger.note_peak()
        return [result for result, _ in results]

    def delete(self, original: Any, array: Any) -> None:
        self.ledger.drop(array)
        original(array)

    def stand_in(self, value: Any, shape: Sequence[int], sharding: Any, committed: bool) -> Any:
        dtype = jax.dtypes.canonicalize_dtype(value.dtype, allow_extended_dtype=True)
        is_large = jax.ShapeDtypeStruct(shape, dtype).size * dtype.itemsize > LARGE
        if not is_large and not self.is_made_up(value):
            return None
        weak = getattr(value, "weak_type", False)
        return hollow.on_devices(shape, dtype, sharding, committed=committed, weak=weak)

    def note_transfer(self, result: Any, sources: Sequence[Any]) -> None:
        made = private.buffer_of(result)
        if made is None:
            return
        with self.lock:
            first = private.buffer_of(sources[0]) if sources else None
            holding = self.ledger.holding_of(first)
            if holding and _is_same_memory(first, made):
                self.ledger.share(made, holding)
                return
            is_made_up = made.nbytes > LARGE or any(map(self.is_made_up, sources))
            if len(sources) > 1:  # its shards
                for source in sources:
                    self.ledger.drop(source)
            self.add(made, str(script.line_of()), None, is_made_up=is_made_up)
            self.ledger.note_peak()

    def read(self, array: Any) -> Any:
        if not self.is_made_up(array):
            return None
        if checkpoints.is_saving():
            return hollow.on_host(array.shape, array.dtype)
        with self.lock:
            self.branches.note_read(is_count=array.dtype.kind in "biu")
            self.bytes_read += array.nbytes if array.nbytes > LARGE else 0
            if self.bytes_read > _MOST_READ and private.is_lowering():
                reason = "a jitted function closes over large arrays; pass them as arguments"
                self.stop(reason, is_enough=False)
            if self.bytes_read > _MOST_READ:
                self.stop(
                    "the script was copying large made-up arrays to the host, as to save them",
                    is_enough=any(
                        own.calls > 1 and not own.is_eager for own in self.record.programs
                    ),
                )
        is_truth = array.dtype == bool and not hollow.is_hollow(array)
        return None if is_truth else hollow.on_host(array.shape, array.dtype)

    def memory_analysis(self, key: Any) -> Any:
        compiled = self.compiled.get(id(key))
        if compiled is None or not compiled.program.is_large:
            return None
        text = self.record.text_of(compiled.program)
        sizes = command.estimate(self.request["hbmfit"], text, self.request["options"])["memory"]
        parts = ("argument", "output", "alias", "temp", "generated_code")
        return SimpleNamespace(
            **{f"{part}_size_in_bytes": sizes.get(f"{part}_bytes", 0) for part in parts},
            **{f"host_{part}_size_in_bytes": 0 for part in parts},
            peak_memory_in_bytes=sizes["total_bytes"],
        )

    def time_out(self) -> None:
        self.lock.acquire(timeout=5)
        limit = f"{self.request['seconds']} s had passed, which --timeout sets"
        self.stop(limit, is_enough=False)

    def note_stages_ahead(self, line: "script.Line") -> None:
        stages = self.stages.ahead(self.record.traced)
        if running := [own for own in stages if own.runs]:
            self.record.omissions.append(
                f"The rehearsal did not reach {_some_of(running)}, which may need more. Raise "
                "--steps, or give the script so few steps that it gets there."
            )
        unseen = [_some_of(stages)] if stages else []
        unseen += [f"any evaluation or saving that {own} starts later" for own in trainers()]
        self.record.limits.append(
            f"The rehearsal stopped at {line}, and did not reach "
            f"{', or '.join(unseen) or 'the end of the script'}."
        )

    def stop(self, reason: str, *, is_enough: bool) -> NoReturn:
        """Ends the script at once, so that none of its own handlers saves anything."""
        line, record = script.line_of(script.main_frame()), self.record
        account = f"The rehearsal stopped at {line}, where {reason}."
        if is_enough:
            record.notes.append(account)
            self.note_stages_ahead(line)
        else:
            record.omissions.append(f"{account} What follows was not reached.")
        self.finish(is_finished=False)
        for child in multiprocessing.active_children():
            child.kill()
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(0)

    def end(self) -> None:
        """A loader's thread that is inside JAX as Python ends aborts it, so those are held here."""
        if os.getpid() != self.process:  # a fork
            return
        self.lock.acquire(timeout=5)
        self.is_host_real = False
        private.close_fast_paths()
        self.finish(is_finished=True)
        if threading.active_count() > 2:  # beside this one and the watch
            time.sleep(0.5)

    def finish(self, *, is_finished: bool) -> None:
        if os.getpid() != self.process:  # a fork
            return
        record, described = self.record, self.request["hardware"]
        if is_finished and (names := self.stages.never_run(record.traced)):
            record.notes.append(f"The script jits {_some_of(names)}, and ended without a call.")
        if lines := self.branches.lines(self.stages.drivers):
            record.omissions.append(
                f"The script branches on a made-up value at {_some_of(lines)}, so a real run may "
                "take another path, or have other shapes. Results of large programs were zeros."
            )
        elif readers := self.branches.readers(self.stages.drivers):
            record.limits.append(
                f"Made-up values were read by {_some_of(readers)}, whose callbacks may choose by "
                "them unseen, as to stop early."
            )
        record.warnings += [
            f"{name} was compiled {count} times. Each new shape, static argument or jit object "
            "compiles it again, and each executable takes memory that is not counted here."
            for (name, _), count in record.compilations.items()
            if count > 2 and any(own.function == name and own.calls for own in record.programs)
        ]
        if len(described["places"]) * described["slices"] > described["host_devices"]:
            record.notes.append(
                "Several hosts were not imitated: the script saw one process with every device. A "
                "batch that it gives for each host was taken for the whole job's."
            )
        record.write(self.ledger.most_held, self.pace.growth(), is_finished=is_finished)


def start(request: Mapping[str, Any]) -> None:
    if _MOVED is not None:  # and to go on would run the large programs
        (Path(request["folder"]) / "refusal").write_text(
            f"JAX {jax.__version__} cannot be rehearsed, since its internals have moved: {_MOVED}"
        )
        os._exit(1)
    Rehearsal(request).install()
