"""From a function and its arguments to a lowered program, and the estimate or plan for it."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import jax

from .._calls import estimate as estimate_stage
from .._calls import mesh as place
from .._calls import weigh_program
from .._core import Error
from .._placement import is_in_catalogue
from .._reports import Report
from ._call import Caller, name_of
from ._captured import captured_arrays_kept
from ._in_place import lost_updates
from ._mesh import capacity_of, hardware_of, is_explicit, slice_count
from ._own_jit import OwnJit, own_jit
from ._pure import Pure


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


@contextmanager
def only_under_mesh(mesh: Any) -> Iterator[None]:
    """As `under_mesh`, in place of any mesh that the caller has set."""
    is_present = isinstance(mesh, jax.sharding.Mesh)
    if jax.sharding.get_abstract_mesh().empty and not (is_present and is_explicit(mesh)):
        with under_mesh(mesh):
            yield
        return
    if not is_present and not hasattr(jax, "set_mesh"):
        raise Error("this release of JAX cannot trace for absent devices while a mesh is set")
    set_mesh: Any = getattr(jax, "set_mesh", None) or getattr(jax.sharding, "use_mesh")  # noqa: B009
    with set_mesh(mesh if is_present else None), under_mesh(mesh):
        yield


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


def lower_for(traced: Any, platform: str | None) -> Any:
    """JAX lowers a callback only for a platform that is present, so then it is this job's."""
    try:
        return traced.lower(lowering_platforms=(platform or jax.default_backend(),))
    except (ValueError, RuntimeError) as error:
        if "backend" not in str(error) or "callback[" not in str(traced.jaxpr):
            raise
    return traced.lower(lowering_platforms=(jax.default_backend(),))


def _traced(own: OwnJit, args: Sequence[Any]) -> Any:
    """With its updates among its results, so that the work of making them is not dropped."""
    caller = Caller(own)
    _, arrays, form = caller.split(args, {})
    caller.require_constants(form)
    pure = Pure(own, form, updated=lost_updates(own.function, form, arrays))
    donated = own.donated.among(form.names, form.count)
    return jax.jit(pure.function, donate_argnums=donated, keep_unused=True).trace(*arrays)


def lower(fn: Any, args: Sequence[Any], platform: str | None) -> Any:
    if isinstance(fn, jax.stages.Lowered):
        if args:
            raise TypeError("a lowered program has its arguments already")
        return fn
    with under_mesh(mesh_in(args)), captured_arrays_kept(fn, name_of(fn)):
        is_jitted = hasattr(fn, "trace") and not inspect.ismethod(fn)
        is_jax = is_jitted and not hasattr(fn, "jitted_fn")  # which nnx.jit's result has
        return lower_for(fn.trace(*args) if is_jax else _traced(own_jit(fn), args), platform)


def weigh(lowered: Any, name: str, options: Mapping[str, object], *, search: bool) -> Report:
    options = {**options, "jax_version": options.get("jax_version") or jax.__version__}
    return weigh_program(lowered.as_text(debug_info=True), name, options, search=search)


def with_hardware(options: Mapping[str, object]) -> dict[str, object]:
    """Without `on`, it is the hardware of this job, with the memory that its devices report."""
    if options.get("on") is not None:
        return dict(options)
    devices = jax.devices()
    slices = slice_count(devices)
    found = {**options, "on": hardware_of(devices), "slices": slices if slices > 1 else None}
    if options.get("memory") is not None:
        return found
    kind = devices[0].device_kind
    is_listed = devices[0].platform != "gpu" or is_in_catalogue(kind)
    if is_listed and options.get("mem_fraction") is not None:
        return found  # a share of the whole device, in place of this job's
    found["memory"] = capacity_of(devices)
    if found["memory"] is None and not is_listed:
        raise Error(f"{kind!r} is not in the catalogue, and does not say its size: give memory=")
    return found


def estimate(fn: Callable[..., Any] | Any, /, *args: Any, **options: object) -> Report:
    """Says whether `fn(*args)` will fit. Nothing is run, or compiled unless `verify=True`.

    `fn` is a function, jitted or not, a `Lowered` or a `Compiled`. The keywords are the options of
    `hbmfit estimate`.
    """
    options = with_hardware(options)
    if isinstance(fn, jax.stages.Compiled):
        return estimate_stage(fn, *args, **options)
    return weigh(lower(fn, args, platform_of(options["on"])), name_of(fn), options, search=False)


def plan(fn: Callable[..., Any] | Any, /, *args: Any, **options: object) -> Report:
    """Finds the fastest ways to make `fn(*args)` fit, as `hbmfit plan` does.

    Without `on`, it finds the smallest slice of each kind of hardware.
    """
    lowered = lower(fn, args, platform_of(options.get("on")))
    return weigh(lowered, name_of(fn), options, search=True)
