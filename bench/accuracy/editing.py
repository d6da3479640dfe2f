"""Puts a plan's shardings, donations and constraints into a StableHLO module that uses Shardy."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .libraries import ir

Spec = Sequence[Sequence[str]]  # the mesh axes that split each dimension
Operation = Any

SHARDING = "sdy.sharding"


def sharding(spec: Spec) -> Any:
    dims = ("{" + ", ".join(f'"{axis}"' for axis in axes) + "}" for axes in spec)
    return ir.Attribute.parse(f"#sdy.sharding<@mesh, [{', '.join(dims)}]>")


def operations(parent: Operation) -> Iterator[Operation]:
    for region in parent.regions:
        for block in region:
            for child in block:
                yield child.operation
                yield from operations(child.operation)


def entry_function(module: Any) -> Any:
    return ir.SymbolTable(module.operation)["main"]


def attribute_tables(function: Any, key: str, count: int) -> list[dict[str, Any]]:
    """`key` is arg_attrs or res_attrs."""
    if key not in function.attributes:
        return [{} for _ in range(count)]
    tables = map(ir.DictAttr, function.attributes[key])
    return [{named.name: named.attr for named in table} for table in tables]


def result_attributes(function: Any) -> list[dict[str, Any]]:
    return attribute_tables(function, "res_attrs", len(function.type.results))


def give_mesh(module: Any, mesh: Mapping[str, int], devices: int) -> None:
    """For a module that was lowered for one device."""
    axes = ", ".join(f'"{axis}"={size}' for axis, size in mesh.items())
    attributes = {
        "sym_name": ir.StringAttr.get("mesh"),
        "mesh": ir.Attribute.parse(f"#sdy.mesh<[{axes}]>"),
    }
    start = ir.InsertionPoint.at_block_begin(module.body)
    ir.Operation.create("sdy.mesh", attributes=attributes, loc=ir.Location.unknown(), ip=start)
    module.operation.attributes["mhlo.num_partitions"] = ir.Attribute.parse(f"{devices} : i32")


def place_arguments(module: Any, arguments: Sequence[Mapping[str, Any]]) -> None:
    """An argument that is split anew passes its sharding to the result that is its next value."""
    main = entry_function(module)
    inputs = attribute_tables(main, "arg_attrs", len(main.type.inputs))
    results = result_attributes(main)
    for own, wanted in zip(inputs, arguments, strict=True):
        placement = sharding(wanted["spec"])
        if own.get(SHARDING) != placement and wanted["result"] is not None:
            results[wanted["result"]][SHARDING] = placement
        own[SHARDING] = placement
        if wanted["donated"] and "tf.aliasing_output" not in own:
            own["jax.buffer_donor"] = ir.BoolAttr.get(True)
    for key, tables in (("arg_attrs", inputs), ("res_attrs", results)):
        main.attributes[key] = ir.ArrayAttr.get([ir.DictAttr.get(table) for table in tables])


def is_meant(operation: Operation, constraint: Mapping[str, Any], steps: int) -> bool:
    """By its kind, source line and shape, which outlast a new trace. Its name does not."""
    kind = constraint["name"].rpartition(".")[0]
    if operation.name != f"stablehlo.{kind}" or len(operation.results) != 1:
        return False
    file, _, line = constraint["source"].rpartition(":")
    whole = [int(size) for size in re.findall(r"\d+", constraint["shape"].partition("[")[2])]
    dims = ir.RankedTensorType(operation.result.type).shape
    return (
        len(dims) == len(whole)
        and all(size in (dim, dim * steps) for dim, size in zip(dims, whole, strict=True))
        and f'{file}":{line}:' in str(operation.location)
    )


def constrain(module: Any, constraint: Mapping[str, Any], steps: int) -> None:
    """Every value that an edit of that source line would reach."""
    meant = [op for op in operations(module.operation) if is_meant(op, constraint, steps)]
    if not meant:
        sys.exit(f"the program has no {constraint['shape']} at {constraint['source']}")
    for operation in meant:
        value = operation.result
        pinned = ir.Operation.create(
            "sdy.sharding_constraint",
            results=[value.type],
            operands=[value],
            attributes={"sharding": sharding(constraint["spec"])},
            loc=operation.location,
            ip=ir.InsertionPoint(operation),
        )
        pinned.move_after(operation)
        value.replace_all_uses_except(pinned.result, pinned.operation)


def apply_plan(module: Any, plan: Mapping[str, Any]) -> None:
    """The module must have the plan's batch and accumulation, and its mesh or none."""
    with module.context:
        if "mesh" not in ir.SymbolTable(module.operation):
            give_mesh(module, plan["mesh"], plan["hardware"]["devices"])
        place_arguments(module, plan["arguments"])
        for constraint in plan["constraints"]:
            constrain(module, constraint, plan["grad_accum"])
        module.operation.verify()
