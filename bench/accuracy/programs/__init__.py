"""The programs, by kind. They are only ever compiled, so their sizes cost nothing."""

import sys

from ..case import Case
from . import (
    decoding,
    fields,
    held_out,
    images,
    language,
    numerics,
    parallel,
    physics,
    pictures,
    recurrent,
    scenes,
    science,
    sequences,
    signals,
    solvers,
    sparse,
    text,
    tokens,
    vision,
    words,
)

KINDS = (
    language,
    sequences,
    text,
    tokens,
    words,
    vision,
    images,
    pictures,
    scenes,
    signals,
    recurrent,
    sparse,
    parallel,
    decoding,
    science,
    numerics,
    solvers,
    physics,
    fields,
)
SETS = {"calibration": [case for kind in KINDS for case in kind.CASES], "held-out": held_out.CASES}


def cases(half: str) -> list[Case]:
    return SETS[half]


def find(name: str) -> Case:
    known: dict[str, Case] = {case.name: case for own in SETS.values() for case in own}
    if name not in known:
        sys.exit(f"no case is named {name}; there are: {', '.join(known)}")
    return known[name]
