"""Says why a job ran out of memory and whether one will fit, and rewrites it so that it does.

Each function is the command of the same name, and its keywords are that command's options with `_`
for `-`. A size is text or a number of bytes, and a mesh is text, a dict or a tuple. An option that
may be repeated takes a list or a dict. Bad input raises `hbmfit.Error`, a `ValueError` with the
command's message.

A string is taken for a path if such a file exists, or if it is one word with a slash or an
extension. Pass a `Path` or `bytes` to leave no doubt. Each call releases the GIL, and only
`hbmfit.jax` and `hbmfit.torch_xla` import a framework.
"""

import os
import sys
from importlib import import_module
from types import ModuleType

from . import _core
from ._calls import Fit, devices, diff, estimate, explain, fit, mesh, plan, shape
from ._core import Error
from ._hook import install, load_ipython_extension, uninstall, unload_ipython_extension
from ._reports import DevicesReport, DiffReport, MeshReport, Report, ShapeReport

if sys.executable:
    _core.set_own_python(os.fsencode(sys.executable))  # whose JAX compiles, for `verify`

__version__ = _core.version()
__all__ = [
    "DevicesReport",
    "DiffReport",
    "Error",
    "Fit",
    "MeshReport",
    "Report",
    "ShapeReport",
    "devices",
    "diff",
    "estimate",
    "explain",
    "fit",
    "install",
    "load_ipython_extension",
    "mesh",
    "plan",
    "shape",
    "uninstall",
    "unload_ipython_extension",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("jax", "torch_xla"):
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
