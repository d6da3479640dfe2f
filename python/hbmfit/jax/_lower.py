"""From a function and its arguments to a lowered program, and the estimate or plan for it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax

from .._calls import mesh as place
from .._calls import weigh_program
from .._core import Error
from .._reports import Report
from ._mesh import hardware_of, slice_count


def name_of(fn: object) -> str:
    inner = getattr(fn, "func", None)  # of a functools.partial
    return name_of(inner) if inner is not None else getattr(fn, "__name__", "program")


def mesh_in(args: object) -> Any:
    """That of the first argument which has one."""
    shardings = (getattr(leaf, "sharding", None) for leaf in jax.tree.leaves(args))
    meshes = (own.mesh for own in shardings if isinstance(own, jax.sharding.NamedSharding))
    return next((mesh for mesh in meshes if not mesh.empty), None)


def under_mesh(mesh: Any) -> AbstractContextManager[Any]:
    """So that a bare PartitionSpec in the function has a meaning, unless the caller gave it one."""
    if mesh is None or not jax.sharding.get_abstract_mesh().empty:
        return nullcontext()
    context: AbstractContextManager[Any] = nullcontext()
    if hasattr(jax.sharding, "use_abstract_mesh"):
        context = jax.sharding.use_abstract_mesh(mesh.abstract_mesh)
    elif isinstance(mesh, jax.sharding.Mesh):  # JAX 0.6 wants devices for that
        context = mesh
    return context


def platform_of(on: object) -> str | None:
    """As JAX names it. Some operations, and every Pallas kernel, are lowered for one platform."""
    if on is None:
        return None
    kind = str(on).partition(":")[0]
    try:
        hardware = place(f"{kind}:1" if ":" in str(on) else kind, "-1").hardware
    except Error:
        try:
            hardware = place(f"{kind}:1", "-1").hardware
        except Error:
            return None  # the estimate will say what is wrong with it
    if hardware.kind == "cpu":
        return "cpu"
    return "tpu" if hardware.topology else "rocm" if hardware.kind[:2] in ("mi", "rx") else "cuda"


def lower(fn: Any, args: Sequence[Any], platform: str | None) -> Any:
    if isinstance(fn, jax.stages.Lowered):
        if args:
            raise TypeError("a lowered program has its arguments already")
        return fn
    jitted = fn if hasattr(fn, "trace") else jax.jit(fn, keep_unused=True)
    with under_mesh(mesh_in(args)):
        traced = jitted.trace(*args)
        return traced.lower(lowering_platforms=(platform or jax.default_backend(),))


def weigh(lowered: Any, name: str, options: Mapping[str, object], *, search: bool) -> Report:
    return weigh_program(lowered.as_text(debug_info=True), name, options, search=search)


def with_hardware(options: Mapping[str, object]) -> dict[str, object]:
    """Without `on`, it is the hardware of this job."""
    if options.get("on") is not None:
        return dict(options)
    devices = jax.devices()
    slices = slice_count(devices)
    return {**options, "on": hardware_of(devices), "slices": slices if slices > 1 else None}


def estimate(fn: Callable[..., Any] | Any, /, *args: Any, **options: object) -> Report:
    """Will `fn(*args)` fit? Nothing is compiled or run.

    `fn` is a function, jitted or not, or a lowered program. The arguments are arrays or
    `jax.ShapeDtypeStruct`s. The keywords are those of `hbmfit.estimate`; `on` is by default the
    hardware of this job.
    """
    options = with_hardware(options)
    return weigh(lower(fn, args, platform_of(options["on"])), name_of(fn), options, search=False)


def plan(fn: Callable[..., Any] | Any, /, *args: Any, **options: object) -> Report:
    """The fastest ways to make `fn(*args)` fit; without `on`, the smallest slice of each kind."""
    lowered = lower(fn, args, platform_of(options.get("on")))
    return weigh(lowered, name_of(fn), options, search=True)
