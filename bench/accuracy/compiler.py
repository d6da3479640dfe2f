"""Compiles a case for H100s that this machine lacks, and keeps what the compiler says."""

import inspect
import math
import multiprocessing
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from . import editing, store
from .case import Case, Lowered
from .grid import Grid
from .libraries import ir, jax, topologies

GPUS_PER_HOST = 8
FLAGS = "--xla_gpu_autotune_level=0"  # autotuning needs a device
DUMP_ENDINGS = {
    "before.hlo": "before_optimizations.txt",
    "after.hlo": "after_optimizations.txt",
    "buffer-assignment.txt": "-buffer-assignment.txt",
}


def device_count(mesh: Mapping[str, int]) -> int:
    return math.prod(mesh.values())


def h100_devices(count: int) -> Sequence[Any]:
    config = Path(__file__).with_name("h100.pbtxt").read_text()
    shape = f"1x{math.ceil(count / GPUS_PER_HOST)}x{min(count, GPUS_PER_HOST)}"
    topology = topologies.get_topology_desc(platform="cuda", target_config=config, topology=shape)
    return list(topology.devices)


def lower(case: Case, mesh: Mapping[str, int], batch: int) -> Lowered:
    configure(shardy=case.shardy)
    return case.lower(Grid(h100_devices(device_count(mesh)), mesh), batch)


def lowered_text(case: Case) -> str:
    return str(lower(case, case.mesh, case.batch).as_text(debug_info=True))


def configure(*, shardy: bool) -> None:
    """XLA reads its flags once, so this comes before all else that a process asks of JAX."""
    os.environ["XLA_FLAGS"] = FLAGS
    jax.config.update("jax_use_shardy_partitioner", shardy)
    jax.config.update("jax_hlo_source_file_canonicalization_regex", "^.*/(site-packages|bench)/")


def options(*, triton: bool, dump: Path | None = None, every_pass: bool = False) -> dict[str, Any]:
    dumping = {"xla_dump_to": str(dump), "xla_dump_hlo_as_text": True} if dump else {}
    passes = {"xla_dump_hlo_pass_re": ".*"} if every_pass else {}
    return {"xla_gpu_enable_triton_gemm": triton, **dumping, **passes}


def analysed(stats: Any) -> dict[str, int]:
    """Bytes on one device."""
    parts = ("argument", "output", "alias", "temp")
    sizes = {f"{part}_bytes": getattr(stats, f"{part}_size_in_bytes") for part in parts}
    argument, output, alias, temp = sizes.values()
    total = argument + output - alias + temp
    return sizes | {"total_bytes": total, "xla_peak_bytes": stats.peak_memory_in_bytes}


def measure(lowered: Lowered, settings: dict[str, Any]) -> dict[str, int]:
    return analysed(lowered.compile(settings).memory_analysis())


def both_ways(lowered: Lowered, *, triton: bool, dump: Path | None = None) -> dict[str, int]:
    """The figures of XLA's default, and the total with cuBLAS alone. The dump is of the latter."""
    cublas = measure(lowered, options(triton=False, dump=dump))
    may_differ = triton and re.search("dot_general|ragged_dot", lowered.as_text())
    default = measure(lowered, options(triton=True)) if may_differ else cublas
    return default | {"cublas_total_bytes": cublas["total_bytes"]}


def processor_seconds() -> float:
    times = os.times()  # ptxas runs as a child
    return times.user + times.system + times.children_user + times.children_system


def write_lowered(case: Case, path: Path) -> None:
    store.write_text(path, lowered_text(case))


def write_case(case: Case, folder: Path) -> None:
    """Writes expect.json last: a folder that has it is complete."""
    lowered = lower(case, case.mesh, case.batch)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    store.write_text(folder / "lowered.mlir", lowered.as_text(debug_info=True))
    with tempfile.TemporaryDirectory() as dump:
        sizes = both_ways(lowered, triton=case.triton, dump=Path(dump))
        for name, ending in DUMP_ENDINGS.items():
            (source,) = Path(dump).glob(f"*{ending}")
            store.write_text(folder / name, source.read_text())

    if case.variants:
        others = [
            {"mesh": v.mesh, "batch": v.batch, "devices": device_count(v.mesh)}
            | both_ways(lower(case, v.mesh, v.batch), triton=case.triton)
            for v in case.variants
        ]
        store.write_json(folder / "what-if.json", others)

    expect = {
        "jax": jax.__version__,
        "backend": "gpu",
        "devices": device_count(case.mesh),
        "mesh": case.mesh,
        **sizes,
        "about": inspect.getdoc(case.lower),
        "model": {"batch": case.batch},
        "partitioner": "shardy" if case.shardy else "gspmd",
        "xla_flags": FLAGS + ("" if case.triton else " --xla_gpu_enable_triton_gemm=false"),
    }
    store.write_json(folder / "expect.json", expect)
    default, cublas = (sizes[key] / 2**30 for key in ("total_bytes", "cublas_total_bytes"))
    print(f"{case.name}: {default:.2f} GiB, and {cublas:.2f} with cuBLAS alone", flush=True)


def isolated(action: Callable[..., None], *arguments: object) -> bool:
    """Whether it succeeded, in a process of its own: flags differ, and a compiler may abort."""
    process = multiprocessing.get_context("fork").Process(target=action, args=arguments)
    process.start()
    process.join()
    return process.exitcode == 0


def parse_stablehlo(text: str) -> Any:
    return ir.Module.parse(text, import_module("jax.interpreters.mlir").make_ir_context())


def compile_module(module: Any, devices: Sequence[Any], chosen: dict[str, Any]) -> dict[str, int]:
    """JAX has no public way to compile a module."""
    settings = import_module("jax._src.compiler").get_compile_options(
        1, len(devices), [[device.id for device in devices]], chosen
    )
    settings.executable_build_options.allow_spmd_sharding_propagation_to_output = [
        not {"sdy.sharding", "mhlo.sharding"} & attributes.keys()
        for attributes in editing.result_attributes(editing.entry_function(module))
    ]
    device_list = import_module("jaxlib.xla_client").DeviceList(tuple(devices))
    with module.context:
        compiled = devices[0].client.compile(module, device_list, settings)
    return analysed(compiled.get_compiled_memory_stats())


def dump(program: Case | Path, folder: Path, *, triton: bool) -> dict[str, int]:
    """Leaves XLA's dump in the folder, and beside it what XLA was given, as lowered.mlir."""
    chosen = options(triton=triton, dump=folder, every_pass=True)
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(program, Case):
        lowered = lower(program, program.mesh, program.batch)
        (folder / "lowered.mlir").write_text(lowered.as_text(debug_info=True))
        return measure(lowered, chosen)
    text = store.read_text(program)
    (folder / "lowered.mlir").write_text(text)
    configure(shardy="mhlo.sharding" not in text)
    try:
        module = parse_stablehlo(text)
    except ir.MLIRError as error:
        sys.exit(f"{program}: not StableHLO text: {error}")
    return compile_module(module, h100_devices(partitions(text)), chosen)


def partitions(stablehlo: str) -> int:
    found = re.search(r"mhlo\.num_partitions = (\d+)", stablehlo)
    return int(found[1]) if found else 1
