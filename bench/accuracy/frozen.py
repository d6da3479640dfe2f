"""A gate for redesigns: no estimate may change unless frozen.json is written again with it.

It covers the calibration half but for PyTorch's programs, the built-in models and, where that
folder is given, the outside programs. Nothing is compiled, so it says that an estimate changed, and
not whether it got better.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import store

FROZEN = Path(__file__).with_name("frozen.json")
FIGURES = ("argument", "output", "alias", "temp", "low", "high")  # of `memory`, in this order
MODEL_JOBS = {
    "jax": ("--on", "h100:64", "--framework", "jax"),
    "maxtext": ("--on", "v5p-128", "--framework", "maxtext", "--per-device-batch", "1"),
    "torch-xla": ("--on", "v4-64", "--framework", "torch-xla"),
    "vllm": ("--on", "h200:8", "--framework", "vllm", "--seq", "2048"),
}

Question = tuple[str, list[str]]  # a name, and the command's arguments
Answer = list[int | None] | None  # None if the command refuses


def spelt(mesh: dict[str, int]) -> str:
    return ",".join(f"{axis}={size}" for axis, size in mesh.items())


def benchmark_questions(folder: Path) -> Iterator[Question]:
    """Lowers the programs that `folder` lacks."""
    from . import compiler, programs

    for case in programs.cases("calibration", pytorch=False):
        path = folder / f"{case.name}.mlir"
        is_there = store.stored(path).exists()
        if not is_there and not compiler.isolated(compiler.write_lowered, case, path):
            sys.exit(f"{case.name} could not be lowered")
        estimate = ["estimate", str(store.stored(path)), "--on"]
        count = compiler.device_count(case.mesh)
        yield f"benchmark/{case.name}", [*estimate, f"h100:{count}"]
        yield f"benchmark/{case.name} on a TPU", [*estimate, f"v5p:{max(count, 4)}"]
        for variant in case.variants:
            mesh = spelt(dict(variant.mesh))
            changes = [f"h100:{compiler.device_count(variant.mesh)}", "--batch", str(variant.batch)]
            changes += ["--mesh", mesh] if mesh else []
            yield f"benchmark/{case.name} {mesh} {variant.batch}", [*estimate, *changes]


def outside_questions(root: Path) -> Iterator[Question]:
    for expect in sorted(root.glob("*programs/*/expect.json")):
        facts = store.read_json(expect)
        kind = {"gpu": "h100", "cpu": "cpu"}.get(facts.get("backend"), "v4")
        for name in ("lowered.mlir", "before.hlo", "after.hlo"):
            path = store.stored(expect.with_name(name))
            if path.exists():
                place = expect.parent.relative_to(root) / name
                yield f"outside/{place}", ["explain", str(path), "--on", kind]


def model_questions(binary: Path) -> Iterator[Question]:
    listing = subprocess.check_output([binary, "list", "models", "--json"])
    for model in json.loads(listing)["models"]:
        for job, options in MODEL_JOBS.items():
            yield f"model/{model['name']} {job}", ["estimate", model["name"], *options]


def answer(binary: Path, arguments: list[str]) -> Answer:
    # With room for anything, no remedy is searched for, and no recomputation is forced.
    command = [str(binary), *arguments, "--memory", "64TiB", "--json"]
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    if done.returncode == 2:
        return None
    done.check_returncode()
    memory = json.loads(done.stdout)["memory"] or {}
    return [memory.get(f"{figure}_bytes") for figure in FIGURES]


def differences(frozen: dict[str, Answer], now: dict[str, Answer]) -> Iterator[str]:
    for name, new in now.items():
        old = frozen.get(name)
        if name not in frozen:
            yield f"{name}: is not frozen"
        elif old is None or new is None:
            if old != new:
                yield f"{name}: is {'no longer' if new else 'now'} refused"
        elif old != new:
            rows = zip(FIGURES, old, new, strict=True)
            yield f"{name}: " + ", ".join(f"{key} {a} to {b}" for key, a, b in rows if a != b)


def check(binary: Path, lowered: Path, outside: Path | None, *, write: bool) -> bool:
    binary = binary.resolve()
    lowered.mkdir(parents=True, exist_ok=True)
    questions = [*benchmark_questions(lowered), *model_questions(binary)]
    questions += outside_questions(outside) if outside else []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        answers = pool.map(lambda question: answer(binary, question[1]), questions)
        now = dict(zip((name for name, _ in questions), answers, strict=True))
    frozen = store.read_json(FROZEN) if FROZEN.exists() else {}
    changed = list(differences(frozen, now))
    print(*changed, f"{len(now) - len(changed)} of {len(now)} estimates are as frozen.", sep="\n")
    if write:
        # What was not asked, for want of the outside programs, stays.
        kept = {} if outside else {k: v for k, v in frozen.items() if k.startswith("outside/")}
        lines = [f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted((kept | now).items())]
        FROZEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return write or not changed
