"""Times `estimate` and `plan` for models, beside JAX's tracing of one small step in the same run.

Usage: .venv/bin/python bench/models.py build/hbmfit

Times are processor time, ours of whole processes. The peer is a floor under any other answer: JAX
lowering the gradient of a scanned MLP, after the import, and with no compilation.
"""

import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

# Each command, and its target in milliseconds.
COMMANDS = {
    "estimate llama3-8b --on h100:8 --batch 8 --seq 4096": 20,
    "estimate llama3-405b --framework maxtext --on v5p-2048 --seq 8192 --batch 1024": 20,
    "estimate llama3-70b --framework vllm --on h100:4": 20,
    "plan llama3-405b --framework maxtext --on v5p-2048 --seq 8192 --batch 2048": 1000,
}
RUNS = 9


def processor_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def median_ms(work: Callable[[], object]) -> float:
    times = []
    for _ in range(RUNS):
        start = processor_seconds()
        work()
        times.append(1000 * (processor_seconds() - start))
    return statistics.median(times)


def lower_with(jax: Any) -> None:
    def loss(weights: Any, x: Any) -> Any:
        layer = jax.checkpoint(lambda h, w: (h + jax.nn.silu(h @ w) @ w.T, None))
        return jax.lax.scan(layer, x, weights)[0].sum()

    shapes = [jax.ShapeDtypeStruct(shape, "float32") for shape in [(32, 64, 256), (8, 64)]]
    jax.jit(jax.grad(loss)).lower(*shapes)


def main(binary: str) -> None:
    os.environ.update(JAX_PLATFORMS="cpu", PJRT_DEVICE="CPU", TPU_SKIP_MDS_QUERY="1")
    peer = median_ms(partial(lower_with, importlib.import_module("jax")))
    print(f"JAX lowers one small step in {peer:.1f} ms")
    for command, target in COMMANDS.items():
        run = partial(
            subprocess.run, [binary, *command.split(), "--json"], capture_output=True, check=True
        )
        report = json.loads(run().stdout)
        ours = median_ms(run)
        searched = ""
        if "plans" in report:
            candidates, estimates = report["candidates"], report["model"]["estimates"]
            searched = f"; {candidates} candidates, {estimates} of them estimated"
        print(f"{command}\n  {ours:.1f} ms (target {target}), {ours / peer:.2f} x JAX{searched}")


if __name__ == "__main__":
    main(sys.argv[1])
