"""Changes a module as soon as the job has imported it, and never imports it for the job."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Finder:
    def __init__(self, name: str, action: Callable[[Any], object]) -> None:
        self.name, self.action = name, action

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self.name:
            return None
        # Those before it have been asked already, and may be what is asking.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        others = (own for own in later if hasattr(own, "find_spec"))
        spec: Any = next(filter(None, (own.find_spec(name, path, target) for own in others)), None)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            sys.meta_path.remove(self)
            self.action(module)

        spec.loader.exec_module = execute_and_act
        return spec  # type: ignore[no-any-return]


def after_import(name: str, action: Callable[[Any], object]) -> None:
    """`action` takes the module; at once, if it has been imported already."""
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, action))
