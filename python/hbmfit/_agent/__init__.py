"""What `hbmfit rehearse` and `hbmfit run --fit` load into a job's own Python.

The library embeds this package, and a sitecustomize.py starts it in a Python that has JAX and need
not have hbmfit. So it imports nothing of the package around it, and JAX only once the job has.
HBMFIT_AGENT holds a line of JSON for each command around the job, outermost first:

    task      "rehearse" or "fit"
    hbmfit    the command
    options   its options for the hardware, as words

and to rehearse, `hardware` (see hardware.py), `folder` (see record.py), `steps` and `is_brisk`
(see pace.py), and `seconds`. To fit, `way_to_limit` may say how its caller gives a memory limit.
"""

import json
import os
import sys
import time
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

from .imports import after_import


def _run_hidden_sitecustomize() -> None:
    """The environment's own, which that of each command around the job stands before."""
    others = [own for own in sys.path if not os.path.isdir(f"{own}/{__name__}")]  # noqa: PTH112
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(module_from_spec(spec))


def _start_tasks(requests: list[dict[str, Any]]) -> None:
    """Fitting comes last, so it sees each program first, and a rehearsal gets the fitted one."""
    for task, module in (("rehearse", ".rehearsal"), ("fit", ".fitting")):
        for request in requests:
            if request["task"] == task:
                import_module(module, __name__).start(request)


def start() -> None:
    lines = os.environ.get("HBMFIT_AGENT", "").split("\n")
    requests = [json.loads(line) | {"start": time.monotonic()} for line in lines if line]
    rehearsals = [own for own in requests if own["task"] == "rehearse"]
    if len(rehearsals) > 1:
        refusal = "one rehearsal cannot run inside another; leave out one `hbmfit rehearse`"
        (Path(rehearsals[-1]["folder"]) / "refusal").write_text(refusal)
        os._exit(1)
    if requests:
        after_import("jax", lambda _: _start_tasks(requests))
    _run_hidden_sitecustomize()
