"""Sets what XLA makes of a function beside the estimate."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from .. import _core, _xla_child
from .._agent.private import extras_of
from .._calls import explain
from .._calls import mesh as place
from .._core import Error
from .._reports import Report
from .._words import bytes_text, job_words, table
from ._call import name_of
from ._lower import lower, platform_of, weigh, with_hardware
from ._mesh import hardware_of

SIZES = ("argument_bytes", "output_bytes", "alias_bytes", "temp_bytes", "total_bytes")


@dataclass(frozen=True, repr=False)
class Verification:
    """What `verify` returns.

    `sizes` has the compiler's figures for one device, and `source` says where they are from.
    `compiled` is the report on the compiler's dump, or on its refusal of a program that is too
    large.
    """

    estimate: Report
    compiled: Report | None  # of the compiler's dump, or of its refusal
    sizes: dict[str, int | None]  # the compiler's: "argument_bytes", ..., "total_bytes"
    source: str  # of those sizes

    @property
    def error(self) -> float | None:
        """The estimate's total divided by the compiler's, less 1."""
        total = self.sizes["total_bytes"]
        return (
            self.estimate.memory.total_bytes / total - 1 if self.estimate.memory and total else None
        )

    @property
    def in_range(self) -> bool:
        """Whether the compiler's total lies in the estimate's range."""
        memory, total = self.estimate.memory, self.sizes["total_bytes"]
        return bool(memory and total is not None and memory.low_bytes <= total <= memory.high_bytes)

    def __repr__(self) -> str:
        rows = [["", "estimated", "compiled"]]
        for key, compiled in self.sizes.items():
            sizes = (getattr(self.estimate.memory, key), compiled)
            rows.append([key.removesuffix("_bytes")])
            rows[-1] += ["unknown" if size is None else bytes_text(size) for size in sizes]
        lines = [self.estimate.summary, table(rows, "<>>")]
        if self.error is not None:
            side = "holds" if self.in_range else "misses"
            lines.append(
                f"The estimate is off by {self.error:+.1%}; its range {side} the compiler's total."
            )
        return "\n".join([*lines, f"The compiler's figures are from {self.source}."])


def own_devices(estimate: Report) -> Sequence[Any]:
    """This job's devices, if they are of the estimate's kind and there are enough."""
    wanted = estimate.hardware
    devices = jax.devices("cpu" if wanted.backend == "cpu" else None)
    if devices[0].platform != wanted.backend:
        return []
    if wanted.kind and place(hardware_of(devices), "-1").hardware.kind != wanted.kind:
        return []
    return devices if len(devices) >= (wanted.devices or 1) else []


def _answer(lowered: Any, devices: Sequence[Any], options: Mapping[str, object]) -> dict[str, Any]:
    """As `_xla_child.compile_for` gives it.

    For its own devices the job compiles by itself: a child could not use their memory, nor the
    kernels and partitioning rules that are registered in this process.
    """
    text = lowered.as_text(debug_info=True)
    flags = extras_of(lowered).compiler_options
    if devices:
        return _xla_child.compile_for(_xla_child.parse(text), devices, flags, dump=True)
    answer: dict[str, Any] = json.loads(
        _core.answer_of_xla(text, job_words(options), json.dumps(flags))
    )
    return answer


def _sizes_in(report: Report) -> dict[str, int | None]:
    return {key: getattr(report.memory, key, None) for key in SIZES}


def compiled_sizes(lowered: Any, device: Any) -> dict[str, Any]:
    """Compiles it for this job's own devices. JAX keeps the executable for the first call.

    Gives the sizes on one device, who the "compiler" is, and its "refusal", which is empty unless
    it is out of memory.
    """
    answer = {"compiler": f"XLA of JAX {jax.__version__}, for this job's {device.device_kind}"}
    try:
        compiled = lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return dict.fromkeys(SIZES, 0) | answer | {"refusal": str(error).partition("\n")[0]}
    stats = compiled.memory_analysis()
    sizes = _xla_child.sizes_of(stats)
    if device.platform == "tpu" and getattr(stats, "serialized_buffer_assignment_proto", b""):
        # There, memory_analysis() overstates the temporaries.
        sizes = {key: size or 0 for key, size in _sizes_in(explain(compiled)).items()}
    return {**sizes, **answer, "refusal": ""}


def _compared(estimate: Report, answer: Mapping[str, Any], options: dict[str, Any]) -> Verification:
    if "refusal" in answer:
        refusal = explain(answer["refusal"] + "\n", **options)
        source = "its refusal to compile the program, which is out of memory"
        return Verification(estimate, refusal, _sizes_in(refusal), source)
    compiled, lack = None, "left no dump"
    if answer["dump"]:
        try:
            compiled = explain(*answer["dump"], **options)
        except Error as error:  # a newer XLA may write what hbmfit cannot read yet
            lack = f"left a dump that hbmfit cannot read ({error})"
    is_tpu = estimate.hardware.backend == "tpu"
    if compiled is not None and is_tpu:
        return Verification(estimate, compiled, _sizes_in(compiled), "its buffer assignment")
    source = "memory_analysis()"
    if is_tpu:
        source += ", which overstates a TPU's temporaries"
    if compiled is None:
        source += f"; the compiler {lack}"
    return Verification(estimate, compiled, {key: answer["sizes"][key] for key in SIZES}, source)


def verify(fn: Callable[..., Any], /, *args: Any, **options: object) -> Verification:
    """Compiles `fn(*args)` with XLA, without running it, and compares that with the estimate.

    For the job's own devices it compiles in this process, so kernels that the job has registered
    are known. For absent devices it works as `--verify` does; put the shardings on the arguments
    then, and not in `jax.jit`.
    """
    changes = [name for name in options if name not in ("on", "slices", "memory", "mem_fraction")]
    if changes:
        raise TypeError(f"verify compiles the function as it is, so it takes no {changes[0]!r}")
    is_own = options.get("on") is None
    options = {**with_hardware(options), "jax_version": jax.__version__}
    lowered = lower(fn, args, platform_of(options["on"]))
    estimate = weigh(lowered, name_of(fn), options, search=False)
    devices = jax.devices() if is_own else own_devices(estimate)
    return _compared(estimate, _answer(lowered, devices, options), options)
