"""Compiles a case for hardware that this machine lacks, and keeps what the compiler says."""

import inspect
import math
import multiprocessing
import os
import re
import shutil
import socket
import sys
import tempfile
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from . import store
from .case import Case, Lowered
from .grid import Grid
from .libraries import jax, topologies

GPUS_PER_HOST = 8
# By kind and number of devices. A v4 chip's two cores make one device.
TPU_TOPOLOGIES = {
    "v4": {1: "2x2x1", 4: "2x2x1", 8: "2x2x2", 16: "2x2x4"},
    "v5e": {1: "2x2", 4: "2x2", 8: "2x4", 16: "4x4"},
}


def device_count(mesh: Mapping[str, int]) -> int:
    return math.prod(mesh.values())


def h100_devices(count: int) -> Sequence[Any]:
    config = Path(__file__).with_name("h100.pbtxt").read_text()
    shape = f"1x{math.ceil(count / GPUS_PER_HOST)}x{min(count, GPUS_PER_HOST)}"
    topology = topologies.get_topology_desc(platform="cuda", target_config=config, topology=shape)
    return list(topology.devices)


def tpu_devices(kind: str, count: int) -> Sequence[Any]:
    if any(name != "lo" for _, name in socket.if_nameindex()):
        sys.exit("libtpu may call out to the network: run this under `unshare -n`")
    chip = "megacore" if kind == "v4" else "default"
    name = f"{kind}:{TPU_TOPOLOGIES[kind][count]}"
    return list(topologies.get_topology_desc(name, "tpu", chip_config_name=chip).devices)[:count]


def lower(case: Case, backend: str, mesh: Mapping[str, int], batch: int) -> Lowered:
    count = device_count(mesh)
    devices = h100_devices(count) if backend == "gpu" else tpu_devices(str(case.tpu), count)
    return case.lower(Grid(devices, mesh), batch)


def xla_flags(backend: str, *, triton: bool) -> str:
    if backend != "gpu":
        return ""
    no_triton = "" if triton else " --xla_gpu_enable_triton_gemm=false"
    return f"--xla_gpu_autotune_level=0{no_triton}"  # autotuning needs a device


def configure(flags: str, *, shardy: bool) -> None:
    """XLA reads its flags once, so this holds for the rest of the process."""
    os.environ["XLA_FLAGS"] = flags
    os.environ["CUDA_ROOT"] = sys.prefix  # for ptxas and libdevice
    jax.config.update("jax_use_shardy_partitioner", shardy)
    jax.config.update("jax_hlo_source_file_canonicalization_regex", "^.*/(site-packages|bench)/")


def figures(stats: Any) -> dict[str, int]:
    """Bytes on one device."""
    argument, output, alias, temp = (
        getattr(stats, f"{part}_size_in_bytes") for part in ("argument", "output", "alias", "temp")
    )
    return {
        "argument_bytes": argument,
        "output_bytes": output,
        "alias_bytes": alias,
        "temp_bytes": temp,
        "total_bytes": argument + output - alias + temp,
        "xla_peak_bytes": stats.peak_memory_in_bytes,
        "host_temp_bytes": stats.host_temp_size_in_bytes,
    }


def processor_seconds() -> float:
    times = os.times()  # ptxas runs as a child
    return times.user + times.system + times.children_user + times.children_system


def write_case(case: Case, backend: str, folder: Path) -> None:
    """Writes expect.json last: a folder that has it is complete."""
    flags = xla_flags(backend, triton=case.triton)
    configure(flags, shardy=case.shardy)
    lowered = lower(case, backend, case.mesh, case.batch)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as dump:
        start = processor_seconds()
        compiled = lowered.compile({"xla_dump_to": dump, "xla_dump_hlo_as_text": True})
        seconds = processor_seconds() - start
        for name, ending in (
            ("before.hlo", "before_optimizations.txt"),
            ("buffer-assignment.txt", "-buffer-assignment.txt"),
        ):
            if found := list(Path(dump).glob(f"*{ending}")):
                largest = max(found, key=lambda path: path.stat().st_size)
                store.write_text(folder / name, largest.read_text())
    store.write_text(folder / "lowered.mlir", lowered.as_text(debug_info=True))
    store.write_text(folder / "after.hlo", compiled.as_text())

    if backend == "gpu" and case.variants:
        others = [
            {"mesh": v.mesh, "batch": v.batch, "on": f"h100:{device_count(v.mesh)}"}
            | figures(lower(case, backend, v.mesh, v.batch).compile().memory_analysis())
            for v in case.variants
        ]
        store.write_json(folder / "what-if.json", others)

    sizes = figures(compiled.memory_analysis())
    expect = {
        "jax": jax.__version__,
        "backend": backend,
        "on": f"{'h100' if backend == 'gpu' else case.tpu}:{device_count(case.mesh)}",
        "devices": device_count(case.mesh),
        "mesh": case.mesh,
        **sizes,
        "about": inspect.getdoc(case.lower),
        "model": {"batch": case.batch},
        "partitioner": "shardy" if case.shardy else "gspmd",
        "xla_flags": flags,
        "compile_seconds": round(seconds, 2),  # of processor time
    }
    store.write_json(folder / "expect.json", expect)
    print(f"{folder.name}: {sizes['total_bytes'] / 2**30:.2f} GiB, {seconds:.1f} s", flush=True)


def compile_case(case: Case, backend: str, folder: Path) -> bool:
    """In a process of its own, since flags differ between cases and a compiler may abort."""
    context = multiprocessing.get_context("fork")
    process = context.Process(target=write_case, args=(case, backend, folder), name=case.name)
    process.start()
    process.join()
    return process.exitcode == 0


def every_pass(folder: Path) -> dict[str, Any]:
    """Options that leave in `folder` the module after every pass that changes it."""
    return {"xla_dump_to": str(folder), "xla_dump_hlo_as_text": True, "xla_dump_hlo_pass_re": ".*"}


def dump_case(case: Case, backend: str, folder: Path) -> dict[str, int]:
    configure(xla_flags(backend, triton=case.triton), shardy=case.shardy)
    lowered = lower(case, backend, case.mesh, case.batch)
    return figures(lowered.compile(every_pass(folder)).memory_analysis())


def dump_stablehlo(text: str, folder: Path, *, triton: bool) -> dict[str, int]:
    """For H100s. JAX has no public way to compile text."""
    configure(xla_flags("gpu", triton=triton), shardy="mhlo.sharding" not in text)
    partitions = re.search(r"mhlo\.num_partitions = (\d+)", text)
    devices = h100_devices(int(partitions[1]) if partitions else 1)
    options = import_module("jax._src.compiler").get_compile_options(
        1, len(devices), [[device.id for device in devices]], every_pass(folder)
    )
    options.executable_build_options.allow_spmd_sharding_propagation_to_output = [True]
    with import_module("jax.interpreters.mlir").make_ir_context():
        module = import_module("jaxlib.mlir.ir").Module.parse(text)
        device_list = import_module("jaxlib.xla_client").DeviceList(tuple(devices))
        compiled = devices[0].client.compile(module, device_list, options)
    return figures(compiled.get_compiled_memory_stats())
