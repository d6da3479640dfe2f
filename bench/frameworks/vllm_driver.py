"""Gives command lines to the parser of the engine of `vllm serve`.

A job with `compressions` asks instead for the size of DeepSeek 4's cache; see vllm_cache.py.

vLLM's dependencies are several GB, so it has only a few, and borrows the tests' PyTorch.
"""

import re
import sys
from functools import cache
from importlib import metadata, util
from importlib.machinery import ModuleSpec
from typing import Any
from unittest import mock

from .driver import Job, serve
from .vllm_cache import least_cache_bytes


class Absent:
    """The last finder of modules: it stands in for the dependencies that are not installed."""

    def __init__(self) -> None:
        lines = [line for line in metadata.requires("vllm") or [] if "extra ==" not in line]
        declared = {re.split(r"[^\w-]", line)[0].replace("-", "_") for line in lines}
        self.names = {name for name in declared if util.find_spec(name) is None}
        self.names -= {"torchvision", "torchaudio", "torchcodec"}  # Transformers would use them

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name.split(".")[0] in self.names else None

    def create_module(self, spec: ModuleSpec) -> Any:
        return mock.MagicMock(__path__=[], __spec__=spec, __name__=spec.name)

    def exec_module(self, module: Any) -> None:
        pass


@cache
def parser() -> Any:
    sys.meta_path.append(Absent())
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    return AsyncEngineArgs.add_cli_args(FlexibleArgumentParser(allow_abbrev=False))


def answer(job: Job) -> dict[str, Any]:
    given = parser().parse_args(job["words"])
    if "compressions" in job:
        seq, step_tokens = given.max_model_len, given.max_num_batched_tokens
        return {"cache_bytes": least_cache_bytes(job["compressions"], seq, step_tokens)}
    sizes = {
        "pipeline": given.pipeline_parallel_size,
        "data": given.data_parallel_size,
        "tensor": given.tensor_parallel_size,
    }
    return {
        "mesh": {axis: size for axis, size in sizes.items() if size > 1},
        "seq": given.max_model_len,
    }


if __name__ == "__main__":
    serve(answer)
