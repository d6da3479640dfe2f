"""Finds the first of hbmfit's passes whose large arrays are not those in XLA's dump.

Before fusion the two graphs differ in much that will take no memory, so each pass answers only for
the kinds of operation that it decides. Arrays are compared by size, as their dimensions and layouts
often differ harmlessly. The compile is the one with cuBLAS alone, which the estimate follows.
"""

import math
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import command, compiler
from .case import Case

LARGE = 0.01  # of the temporaries
MOST_ROWS = 8  # for each side of a pass
GIB = 2**30

# Our names and XLA's, the latter of an opcode or a library's function, for what is compared.
KINDS = {
    "collective": r"(all.reduce|all.gather|reduce.scatter|all.to.all|(collective.)?permute).*",
    "product": r"dot|__cublas\$(gemm|lt).*",
    "convolution": r"convolution|__cudnn\$conv.*",
    "loop": r"while|loop",
    "view": r"parameter|constant|tuple|get-tuple-element|bitcast|reshape|.*done|.*barrier"
    r"|call|conditional",
}


@dataclass(frozen=True)
class Stage:
    ours: str  # the pass, as src/hbmfit/xla/passes.h names it
    theirs: str  # the pipeline of XLA's that starts once the same work is done
    kinds: tuple[str, ...] = ()  # or else whatever has a buffer, of whatever kind


STAGES = (
    Stage("partition", "conv_canonicalization", ("collective",)),
    Stage("expand", "conv_canonicalization", ("product", "convolution", "fft")),
    Stage("merge-loop-state", "conv_canonicalization", ("loop",)),
    Stage("assign-layouts", "pre-fusion", ("transpose",)),
    Stage("choose-kernels", "pre-fusion", ("product", "convolution")),
    Stage("fuse", "pre-scheduling-copy-insertion"),
    Stage("insert-copies", "sanitize-constant-names"),
)


@dataclass(frozen=True)
class Made:
    """An array that an operation outside any fusion gives."""

    kind: str
    size: int  # in bytes
    description: str
    source: str  # JAX's name for the operation


Groups = dict[tuple[float, str], list[Made]]  # of those that count as alike


def arrays(operation: str, shapes: str, source: str) -> Iterator[Made]:
    kind = next((k for k, names in KINDS.items() if re.fullmatch(names, operation)), operation)
    for element, dimensions in re.findall(r"(\w+)\[([\d,]*)\]", shapes):
        bits = re.match(r"[a-z]+(\d+)", element)
        count = math.prod(int(d) for d in dimensions.split(",") if d)
        size = count * (int(bits[1]) if bits else 8) // 8
        yield Made(kind, size, f"{element}[{dimensions}] {operation}", source)


def our_arrays(graph: str) -> Iterator[Made]:
    """A pass may leave dead nodes, so the lines are read backwards, from each `return`."""
    unfused = re.sub(r"^( *)(.* fusion\(.*\n)\1\{\n(?s:.*?)^\1\}\n", r"\1\2", graph, flags=re.M)
    needed: set[str] = set()
    for line in reversed(unfused.splitlines()):
        code, _, comment = line.partition("  # ")
        if found := re.match(r"([^=]+) = (.+?) ([\w-]+)\(", code):
            if needed.isdisjoint(re.findall(r"%\d+", found[1])):
                continue
            yield from arrays(found[3], found[2], comment.partition(" ")[2])
        needed.update(re.findall(r"%\d+", code))


def their_arrays(module: str) -> Iterator[Made]:
    bodies = dict(re.findall(r"^(?:ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", module, re.M | re.S))

    def within(computation: str) -> Iterator[Made]:
        for line in bodies[computation].splitlines():
            if not (found := re.match(r" *(?:ROOT )?%\S+ = (.+?) ([\w-]+)\((.*)", line)):
                continue
            shapes, operation, rest = found.groups()
            target = re.search(r'custom_call_target="([^"]*)"', rest)
            source = re.search(r'op_name="([^"]*)"', rest)
            if operation in ("while", "conditional", "call", "async-start"):
                for called in re.findall(r"%([\w.-]+)", rest):
                    yield from within(called) if called in bodies else ()
            if operation != "async-start":
                yield from arrays(
                    target[1] if target else operation, shapes, source[1] if source else ""
                )

    yield from within(re.findall(r"^ENTRY %(\S+)", module, re.M)[0])


def compared(made: Iterator[Made], stage: Stage, least: float) -> Groups:
    groups: Groups = {}
    for one in made:
        counts = one.kind in stage.kinds if stage.kinds else one.kind not in ("view", "loop")
        if counts and one.size >= least:
            rounded = float(f"{one.size:.2g}")  # one side may pad sooner than the other
            groups.setdefault((rounded, one.kind if stage.kinds else ""), []).append(one)
    return groups


def surplus(side: str, own: Groups, other: Groups) -> Iterator[str]:
    """The sizes of which this side has more, each with a few arrays whose sources differ."""
    extra = {key: len(made) - len(other.get(key, [])) for key, made in own.items()}
    keys = sorted((key for key in own if extra[key] > 0), key=lambda key: -key[0] * extra[key])
    for key in keys[:MOST_ROWS]:
        size = own[key][0].size
        yield f"  {side} has {extra[key]} more of {size / GIB:.3f} GiB, {len(own[key])} in all:"
        sources = Counter(made.source for made in own[key])
        sources -= Counter(made.source for made in other.get(key, []))
        for source, count in sources.most_common(3):
            example = next(made for made in own[key] if made.source == source)
            yield f"    {count} x {example.description}  {source[-70:]}"
    if len(keys) > MOST_ROWS:
        yield f"  {side} has more of {len(keys) - MOST_ROWS} further sizes"


def compare_with_dump(binary: Path, folder: Path, sizes: dict[str, int]) -> None:
    program = folder / "lowered.mlir"
    hardware = ("--on", f"h100:{compiler.partitions(program.read_text())}")
    estimate = command.run(binary, "estimate", program, *hardware).report["memory"]["total_bytes"]
    total = sizes["total_bytes"]
    print(f"hbmfit {estimate / GIB:.2f} GiB, XLA {total / GIB:.2f}: {estimate / total - 1:+.1%}")

    text = subprocess.check_output([binary, "hlo", program, *hardware, "--after", "all"], text=True)
    _, *parts = re.split(r"^==== (\S+)\n", text, flags=re.M)
    graphs = dict(zip(parts[::2], parts[1::2], strict=True))
    least, differing = max(LARGE * sizes["temp_bytes"], 1), []
    for stage in STAGES:
        dumps = sorted(folder.glob(f"*.{stage.theirs}.after_pipeline-start.*"))
        if not dumps:
            sys.exit(f"this XLA has no pipeline named {stage.theirs}")
        ours = compared(our_arrays(graphs[stage.ours]), stage, least)
        theirs = compared(their_arrays(dumps[-1].read_text()), stage, least)
        rows = [*surplus("hbmfit", ours, theirs), *surplus("XLA", theirs, ours)]
        alike = f"{sum(map(len, ours.values()))} large arrays alike"
        print(f"{stage.ours}: {f'unlike {dumps[-1].name}' if rows else alike}", *rows, sep="\n")
        differing += [stage.ours] if rows else []
    if differing:
        print(f"The first pass to differ is {differing[0]}.")
    else:
        print("No pass differs. Any error is in the schedule, the buffers' places or small arrays.")


def compare(binary: Path, program: Case | Path, kept: Path | None) -> bool:
    with tempfile.TemporaryDirectory() as temporary:
        folder = kept or Path(temporary)
        sizes = compiler.dump(program, folder, triton=False)
        compare_with_dump(binary.resolve(), folder, sizes)
    return True
