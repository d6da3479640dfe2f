"""One program of the benchmark, and how it is compiled."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .grid import Grid

Lowered = Any  # what `jax.jit(f).lower(...)` returns


@dataclass(frozen=True)
class Variant:
    """The same program traced again, as ground truth for `--mesh` and `--batch`."""

    mesh: Mapping[str, int]
    batch: int


@dataclass(frozen=True)
class Case:
    name: str
    lower: Callable[[Grid, int], Lowered]  # takes the batch; its docstring describes the case
    batch: int  # or the size of the problem, where there is no batch
    mesh: Mapping[str, int] = field(default_factory=dict)
    # Triton is XLA's default; without it every matmul goes to cuBLAS. With no autotuning, it
    # may find no tiling for odd sizes, and compiling fails.
    triton: bool = True
    shardy: bool = True  # or else GSPMD
    variants: tuple[Variant, ...] = ()


def case(
    batch: int, *variants: Variant, triton: bool = True, shardy: bool = True, **mesh: int
) -> Callable[[Callable[[Grid, int], Lowered]], Case]:
    """Makes a function the case of its name."""
    return lambda lower: Case(
        lower.__name__.replace("_", "-"), lower, batch, mesh, triton, shardy, variants
    )
