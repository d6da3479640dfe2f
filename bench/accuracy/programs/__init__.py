"""The programs: a folder for each half, a module for each kind. Their sizes cost nothing."""

import sys
from collections.abc import Iterator
from importlib import import_module
from pkgutil import iter_modules

from ..case import Case

PACKAGES = {"calibration": ("calibration", "handwritten"), "held-out": ("held_out",)}


def cases(half: str, *, pytorch: bool = True) -> Iterator[Case]:
    for name in PACKAGES[half]:
        package = import_module(f"{__name__}.{name}")
        for kind in iter_modules(package.__path__):
            if pytorch or kind.name != "pytorch":
                members = vars(import_module(f"{package.__name__}.{kind.name}")).values()
                yield from (member for member in members if isinstance(member, Case))


def find(name: str) -> Case:
    known = {case.name: case for half in PACKAGES for case in cases(half)}
    if name not in known:
        sys.exit(f"no case is named {name}; there are: {', '.join(known)}")
    return known[name]
