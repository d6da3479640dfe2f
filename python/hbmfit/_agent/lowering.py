"""A program that JAX is about to compile, as its StableHLO shows it."""

import functools
import math
import re
from typing import Any

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func, stablehlo
from jax.extend.mlir.passmanager import PassManager

from . import private

LARGE = 1 << 20  # bytes; a program with no larger array is small

_TENSOR = re.compile(r"tensor<((?:\d+x)+)(?:complex<)?[a-z]+(\d+)")


class Lowering:
    def __init__(self, computation: private.Computation) -> None:
        self.computation, self._module = computation, computation.module
        self.name: str = self._module.operation.attributes["sym_name"].value.removeprefix("jit_")
        # Its text without locations, which differ from one trace to the next.
        self.outline = str(self._module.operation.get_asm(large_elements_limit=16))
        # Only large ones are rewritten, and in blocks they are as much work as they were.
        self.is_large = computation.is_rewritten or any(
            math.prod(map(int, sizes.split("x")[:-1])) * int(bits) > 8 * LARGE
            for sizes, bits in set(_TENSOR.findall(self.outline))
        )

    @functools.cached_property
    def text(self) -> str:
        return str(self._module.operation.get_asm(enable_debug_info=True))

    @property
    def is_eager(self) -> bool:
        """Whether it is one of JAX's own operations, and no function of the job's."""
        source = self.computation.source
        file = source.partition(" at ")[2]
        is_pmap = "/pmap.py:" in file  # which jits a wrapper of its own around the job's function
        return (private.is_in_jax(file) and not is_pmap) or source in private.primitive_names()

    def donated(self) -> list[int]:
        """Places among the arguments."""
        attributes = _main(self._module).attributes
        stated = list(attributes["arg_attrs"]) if "arg_attrs" in attributes else []
        marks = ("tf.aliasing_output", "jax.buffer_donor")
        arguments = enumerate(stated[self.computation.tokens :])
        return [i for i, own in arguments if any(mark in own for mark in marks)]

    def compile_as(self, text: str) -> Any:
        """`text` is StableHLO with the same arguments and results."""
        return self.computation.compile(ir.Module.parse(text, self._module.context))

    def compile_signature(self) -> Any:
        """An executable that is never run, whose results have the shardings that XLA would give."""
        module: Any = ir.Module.parse(self.text, self._module.context)
        if module.operation.attributes["mhlo.num_partitions"].value > 1:
            if "sdy.mesh" not in self.outline and "mhlo.sharding" in self.outline:
                return self.computation.compile_for_cpu()  # only the compiler itself runs GSPMD
            try:
                passes = "builtin.module(sdy-propagation-pipeline)"
                PassManager.parse(passes, module.context).run(module.operation)
            except (ValueError, ir.MLIRError):
                return self.computation.compile_for_cpu()
        _empty(module)
        return self.computation.compile(module)


def _main(module: Any) -> Any:
    return ir.SymbolTable(module.operation)["main"]


def _zeros(kind: Any) -> Any:
    if not isinstance(kind, ir.RankedTensorType):
        return stablehlo.create_token()
    zero = stablehlo.constant(ir.DenseElementsAttr.get(np.zeros((), np.int32)))
    zero = stablehlo.convert(ir.RankedTensorType.get([], kind.element_type), zero)
    return stablehlo.broadcast_in_dim(kind, zero, ir.DenseI64ArrayAttr.get([]))


def _empty(module: Any) -> None:
    """Leaves only the meshes and the signature of `main`, which then gives zeros."""
    with module.context, ir.Location.unknown():
        main = _main(module)
        block = main.regions[0].blocks[0]
        for operation in reversed(list(block.operations)):
            operation.erase()
        for operation in list(module.body.operations):
            if operation.operation.name == "func.func" and operation.sym_name.value != "main":
                operation.erase()
        with ir.InsertionPoint(block):
            func.ReturnOp([_zeros(kind) for kind in main.type.results])
