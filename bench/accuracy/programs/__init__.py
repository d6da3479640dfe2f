"""The programs, by kind. They are only ever compiled, so their sizes cost nothing."""

import sys

from ..case import Case
from ..store import HALVES
from . import decoding, language, parallel, recurrent, science, sparse, vision

# A kind's cases go to the two halves in turn. Add new ones at the end, so that none changes sides.
KINDS = [kind.CASES for kind in (language, vision, recurrent, sparse, parallel, decoding, science)]


def cases(half: str) -> list[Case]:
    return [case for kind in KINDS for case in kind[HALVES.index(half) :: len(HALVES)]]


def find(name: str) -> Case:
    known: dict[str, Case] = {case.name: case for kind in KINDS for case in kind}
    if name not in known:
        sys.exit(f"no case is named {name}; there are: {', '.join(known)}")
    return known[name]
