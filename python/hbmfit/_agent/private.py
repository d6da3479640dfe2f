"""All that hbmfit takes from JAX's private interfaces, alike in every supported release.

It imports nothing of hbmfit's, since it also runs in a Python that has only JAX. On a release where
those interfaces have moved, importing it raises ImportError, or `check` AttributeError.
"""

import copy
import functools
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
from jax._src import (
    array,
    compiler,
    config,
    core,
    dispatch,
    lib,
    pjit,
    source_info_util,
    xla_bridge,
)
from jax._src.interpreters import mlir, pxla
from jaxlib import xla_client

Array: Any = array.ArrayImpl
Client: Any = xla_client.Client


def check() -> None:
    """Whether all that the agent replaces or calls is still there."""
    used = {
        pxla: "lower_sharding_computation batched_device_put",
        pxla.MeshComputation: "compile stablehlo",
        pxla.MeshExecutable: "create_cpp_call memory_analysis",
        pxla.ExecuteReplicated: "kept_var_idx mut out_handler in_handler xla_executable",
        dispatch: "_batched_device_put_impl _device_put_impl device_put_p",
        core: "update_aval_with_sharding",
        mlir: "_lowerings _platform_specific_lowerings",
        source_info_util: "register_exclusion",
        pjit: "_get_fastpath_data",
        xla_bridge: "backends get_backend",
        xla_client: "batched_device_put make_cpu_client",
        lib._jax.PjitFunctionCache: "clear_all",
        Array: "_value _arrays",
    }
    for owner, names in used.items():
        for name in names.split():
            getattr(owner, name)
    if "lowering_platforms" not in inspect.signature(pxla.lower_sharding_computation).parameters:
        raise AttributeError("lower_sharding_computation takes no lowering_platforms")


# For hbmfit.jax, and for compiling a module as --verify does.


def jit_info(jitted: Any) -> Any:
    """The options that `jax.jit` was given, or None if this is no result of it."""
    return getattr(jitted, "_jit_info", None)


def unjitted(jitted: Any) -> Any:
    return jitted._fun


def naming_axes() -> AbstractContextManager[Any]:
    """Lowers for Shardy. A program for GSPMD, JAX 0.6's default, has lost its mesh's names."""
    if getattr(jax.config, "jax_use_shardy_partitioner", True):
        return nullcontext()
    context: AbstractContextManager[Any] = config.use_shardy_partitioner(True)
    return context


@dataclass(frozen=True)
class Extras:
    """What a lowered program needs beside its text and the function's arguments.

    Its `main` takes a token for each ordered effect, the constants, and then those arguments. It
    gives the tokens, and then the results.
    """

    platform: str
    ordered_effects: Sequence[Any]
    effects: frozenset[Any]  # ordered or not
    constants: Sequence[Any]  # arrays that the function closes over
    callbacks: Sequence[Any]  # the text calls each by its place in this list
    keepalive: Sequence[Any]
    has_refs: bool
    compiler_options: dict[str, Any]


def extras_of(lowered: Any) -> Extras:
    lowering = lowered._lowering
    details = lowering.compile_args
    return Extras(
        xla_bridge.canonicalize_platform(lowering._platforms[0]),
        details["ordered_effects"],
        frozenset([*details["ordered_effects"], *details["unordered_effects"]]),
        getattr(lowering, "const_args", ()),
        details["host_callbacks"],
        details["keepalive"],
        bool(details.get("mut")),
        dict(getattr(lowering, "_compiler_options_kvs", ())),
    )


def compile_settings(*args: Any, **kwargs: Any) -> Any:
    return compiler.get_compile_options(*args, **kwargs)


def compile_module(module: Any, devices: Sequence[Any], settings: Any) -> Any:
    chosen = xla_client.DeviceList(tuple(devices))
    return compiler.backend_compile_and_load(devices[0].client, module, chosen, settings, [])


# For the agent.


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """From now on, a call goes to `around`, with the original before its arguments."""
    original = getattr(owner, name)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    if inspect.isfunction(original):  # and no method of an extension's
        functools.update_wrapper(wrapper, original)
    if hasattr(original, "cache_clear"):
        wrapper.__dict__["cache_clear"] = original.cache_clear
    setattr(owner, name, wrapper)


def is_in_jax(file: str) -> bool:
    return file.startswith(jax.__path__[0] + "/")


def is_lowering() -> bool:
    return any(own.f_code.co_filename == mlir.__file__ for own, _ in traceback.walk_stack(None))


def buffer_of(value: Any) -> Any:
    """The device array behind an array, a random key or a ref; None for a value on the host."""
    if hasattr(type(value), "_refs") or "_refs" in getattr(value, "__dict__", ()):
        value = value._refs._buf
    if not isinstance(value, Array):
        value = getattr(value, "_base_array", None)
    return value if isinstance(value, Array) else None


def address_of(buffer: Any) -> int:
    return int(buffer._arrays[0].unsafe_buffer_pointer())


def assemble(
    shape: Sequence[int],
    sharding: Any,
    shard_on: Callable[[Any], Any],
    *,
    committed: bool,
    weak: bool,
) -> Any:
    """`shard_on` gives each device's NumPy array. The CPU's devices do not copy it."""
    devices = list(sharding._addressable_device_assignment)
    shards = list(map(shard_on, devices))
    aval = jax.core.ShapedArray(tuple(shape), shards[0].dtype, weak_type=weak)
    if isinstance(sharding, jax.sharding.NamedSharding):
        aval = core.update_aval_with_sharding(aval, sharding)
    return xla_client.batched_device_put(aval, sharding, shards, devices, committed)


def implementation_of(key_dtype: Any) -> Any:
    return key_dtype._impl


@functools.cache
def primitive_names() -> set[str]:
    tables = [mlir._lowerings, *mlir._platform_specific_lowerings.values()]
    return {primitive.name for table in tables for primitive in table}


class Computation:
    """A program that is about to be compiled."""

    def __init__(self, own: Any, compile_: Callable[[Any], Any]) -> None:
        self._own, self._compile = own, compile_
        details = own.compile_args
        self.module = own.stablehlo()
        # "step at train.py:12", which tells functions of one name apart.
        self.source: str = details["all_args_info"].debug_info.func_src_info
        self.arguments = list(details["global_in_avals"])
        self.tokens = len(details["ordered_effects"])  # which `main` takes before the arguments
        stated = getattr(own, "_device_list", None) or details.get("device_assignment")
        self.devices = list(stated or jax.devices())
        self.jaxpr = getattr(own, "hbmfit_jaxpr", None)  # known only under `on_lowering`
        self.is_rewritten = hasattr(own, "hbmfit_is_rewritten")

    def compile(self, module: Any = None) -> Any:
        """`module` has the same arguments and results, and takes its place."""
        if module is None:
            return self._compile(self._own)
        other = copy.copy(self._own)
        other._hlo, other.hbmfit_is_rewritten = module, True
        return self._compile(other)

    def compile_for_cpu(self) -> Any:
        """What was lowered for another platform may abort the CPU's compiler."""
        return self._compile(getattr(self._own, "hbmfit_for_cpu", lambda: self._own)())


def on_compile(handle: Callable[[Computation], Any]) -> Callable[[], None]:
    """`handle` gives each program's executable. The result undoes this."""
    source_info_util.register_exclusion(str(Path(__file__).parent))  # no line here is the user's
    before = pxla.MeshComputation.compile

    def around(original: Any, computation: Any, *args: Any, **kwargs: Any) -> Any:
        is_plain = not any(args) and not any(kwargs.values())
        if is_plain and computation._executable is not None:
            return computation._executable
        executable = handle(Computation(computation, lambda own: original(own, *args, **kwargs)))
        if is_plain:
            computation._executable = executable
        return executable

    wrap(pxla.MeshComputation, "compile", around)
    return lambda: setattr(pxla.MeshComputation, "compile", before)


def key_of(executable: Any) -> Any:
    """What a `Call` of it has as its `key`."""
    return executable.xla_executable


class Call:
    """A compiled program that is about to run."""

    def __init__(self, run: Callable[..., Any], runner: Any, args: Sequence[Any]) -> None:
        self._runner = runner
        self.run: Callable[[], Any] = lambda: run(runner, *args)
        self.key = runner.xla_executable
        self.given = args  # which end with the jaxpr's arguments, used or not
        self.arguments = [own for i, own in enumerate(args) if i in runner.kept_var_idx]
        self.arguments += runner.mut.in_mut if runner.mut else []
        self.shardings = runner.in_handler.in_shardings
        self.devices = runner._local_devices

    def results(self) -> Iterator[tuple[Any, Any]]:
        """The type and sharding of each, but for the new values of refs."""
        handler, refs = self._runner.out_handler, self._runner.mut
        for i, pair in enumerate(zip(handler.out_avals, handler.out_shardings, strict=True)):
            if not refs or refs.out_mut[i] is None:
                yield pair

    def written_refs(self) -> list[Any]:
        places = self._runner.mut.out_mut if self._runner.mut else []
        return [buffer_of(self.arguments[i]) for i in places if i is not None]


def is_committed(executable: Any) -> bool:
    return bool(executable._unloaded_executable.committed)


def replace(buffer: Any, other: Any) -> None:
    buffer._replace_with(other)


def close_fast_paths() -> None:
    """Those that were opened so far."""
    lib._jax.PjitFunctionCache.clear_all()


def on_call(handle: Callable[[Call], Any], may_pass: Callable[[Any], bool]) -> None:
    """`handle` gives each call's results.

    JAX's fast paths would pass it by, so they are closed but for the keys that `may_pass`.
    """

    def fast_path(original: Any, executable: Any, *args: Any, **kwargs: Any) -> Any:
        is_open = executable is not None and may_pass(key_of(executable))
        return original(executable, *args, **kwargs) if is_open else None

    wrap(pjit, "_get_fastpath_data", fast_path)
    wrap(pxla.MeshExecutable, "create_cpp_call", lambda *_args, **_kwargs: None)
    wrap(pxla.ExecuteReplicated, "__call__", lambda run, own, *args: handle(Call(run, own, args)))


def on_memory_analysis(answer: Callable[[Any], Any]) -> None:
    """`answer` takes an executable's key. Where it gives None, the CPU's own figures stand."""
    wrap(pxla.MeshExecutable, "memory_analysis", lambda own, of: answer(key_of(of)) or own(of))


def on_transfer(
    stand_in: Callable[[Any, Sequence[int], Any, bool], Any], note: Callable[[Any, Any], None]
) -> None:
    """`stand_in(value, shape, sharding, committed)` may give the array in place of a copy.

    `note(array, sources)` is told of every array that a transfer makes.
    """

    def put_one(original: Any, value: Any, *, device: Any, **rest: Any) -> Any:
        target = getattr(device, "sharding", device)  # of a Format
        if target is None and not isinstance(value, Array):
            target = pxla.get_default_device()
        if isinstance(target, jax.Device):
            target = jax.sharding.SingleDeviceSharding(target)
        made = None
        if isinstance(target, jax.sharding.Sharding) and hasattr(value, "shape"):
            made = stand_in(value, value.shape, target, device is not None)
        return original(value, device=device, **rest) if made is None else made

    def put(original: Any, *values: Any, **rest: Any) -> Any:
        results = original(*values, **rest)
        for result, value in zip(results, values, strict=True):
            note(result, [value])
        return results

    def put_shards(
        original: Any, aval: Any, sharding: Any, shards: Any, *args: Any, **kw: Any
    ) -> Any:
        committed = args[1] if len(args) > 1 else kw.get("committed", True)
        made = stand_in(shards[0], aval.shape, sharding, committed) if len(shards) else None
        result = original(aval, sharding, shards, *args, **kw) if made is None else made
        if sys._getframe(2).f_code.co_name.startswith("make_array_from"):
            note(result, list(shards))
        return result

    def join(original: Any, shape: Any, sharding: Any, arrays: Any, **rest: Any) -> Any:
        result = original(shape, sharding, arrays, **rest)
        note(result, list(arrays))
        return result

    is_primitives = dispatch.device_put_p.impl is dispatch._batched_device_put_impl
    wrap(dispatch, "_device_put_impl", put_one)
    wrap(dispatch, "_batched_device_put_impl", put)
    if is_primitives:
        dispatch.device_put_p.def_impl(dispatch._batched_device_put_impl)
    wrap(pxla, "batched_device_put", put_shards)
    wrap(jax, "make_array_from_single_device_arrays", join)


def on_read(stand_in: Callable[[Any], Any]) -> None:
    """`stand_in(array)` may give the NumPy array that the host reads, in place of its own."""
    original = Array._value.fget

    def value(own: Any) -> Any:
        made = None if own.is_deleted() else stand_in(own)
        return original(own) if made is None else made

    def no_buffer(own: Any, flags: int) -> Any:
        raise BufferError("as on an accelerator, an array has no buffer on the host")

    Array._value = property(value)
    Array.__buffer__ = no_buffer  # heeded from Python 3.12


def use_cpu_devices(count: int) -> None:
    """Whichever platform the script configures or asks for, it gets so many of the CPU's."""

    def backends(original: Any) -> Any:
        if not xla_bridge._backends:
            jax.config.update("jax_platforms", "cpu")
            jax.config.update("jax_num_cpu_devices", count)
        jax.config.update("jax_enable_compilation_cache", False)
        return original()

    wrap(xla_bridge, "backends", backends)


def answer_for_platforms(names: Sequence[str]) -> None:
    """Those are the default backend's. "cpu" is then another, with one device, for the host."""

    @functools.cache
    def host() -> Any:
        return xla_client.make_cpu_client(asynchronous=False, num_devices=1)

    def backend(original: Any, platform: Any = None) -> Any:
        found = original("cpu" if platform is None or platform in names else platform)
        return host() if platform == "cpu" else found

    wrap(xla_bridge, "get_backend", backend)


def is_host(device: Any) -> bool:
    """Whether it is the CPU beside the default backend's devices."""
    return device.client is not xla_bridge.get_backend()


def on_lowering(platform: str, failed: Callable[[str, Exception], None]) -> None:
    """Programs are lowered for this platform; where that fails, for the CPU."""

    def for_platform(original: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs["lowering_platforms"] is not None or platform == "cpu":
            return original(*args, **kwargs)
        try:
            computation = original(*args, **kwargs | {"lowering_platforms": (platform,)})
        except Exception as error:  # each lowering rule has errors of its own
            try:
                computation = original(*args, **kwargs)
            except Exception:
                raise error from None
            failed(args[2], error)
            return computation
        computation.hbmfit_for_cpu = lambda: original(*args, **kwargs)
        return computation

    def lower(original: Any, *args: Any, **kwargs: Any) -> Any:
        computation = for_platform(original, *args, **kwargs)
        computation.hbmfit_jaxpr = args[0]
        return computation

    wrap(pxla, "lower_sharding_computation", lower)


# MLIR's bindings, and XLA's converters between its forms of a program. None opens a device.
mlir_ir: Any = vars(mlir)["ir"]
_extension: Any = vars(lib)["_jax"]


def proto_of_hlo_text(text: str) -> bytes:
    home = getattr(xla_client, "hlo", None) or _extension
    return bytes(home.hlo_module_from_text(text).as_serialized_hlo_module_proto())


def stablehlo_of_proto(proto: bytes) -> Any:
    return _extension.mlir.xla_computation_to_mlir_module(xla_client.XlaComputation(proto))


def proto_of_stablehlo(text: str) -> bytes:
    """Its result is a tuple."""
    computation = _extension.mlir.mlir_module_to_xla_computation(text, False, True)
    return bytes(computation.as_serialized_hlo_module_proto())
