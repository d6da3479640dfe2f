"""Tensors that hold no data, and become the parameters of a pending graph.

A stand-in is one zero on the device, broadcast to its shape. In the graph's text, that broadcast
is then replaced by a parameter. PyTorch/XLA's own placeholders would end the process if the model
read a value or fell back to the CPU.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import torch
import torch_xla

from .._core import Error

_INSTRUCTION = re.compile(
    r"\s*(?P<name>%\S+) = (?P<type>\w+)\[(?P<sizes>[\d,]*)\]\S* (?P<opcode>[\w-]+)\((?P<rest>.*)"
)


_ANNOTATION = re.compile(
    r'custom_call_target="hbmfit_sharding(\{[^"]*\})"[^\n]*?(?=, metadata=|\n)'
)


def annotated(tensor: Any, sharding: str) -> Any:
    """In the graph's text it has that sharding, which may be for more devices than are here."""
    call = torch_xla._XLAC._xla_custom_call
    target, shape = f"hbmfit_sharding{sharding}", list(tensor.shape)
    return call([tensor], target, [shape], [tensor.dtype], False, "", 1, {})[0]


@dataclass(frozen=True)
class _Named:
    path: str
    data: Any  # what is on the device
    shape: tuple[int, ...] | None = None  # of a stand-in
    sharding: str = ""


@dataclass
class Arguments:
    """The tensors that go into a graph, each with a dotted path."""

    _named: list[_Named] = field(default_factory=list)

    def real(self, path: str, tensor: Any, sharding: str = "") -> Any:
        data = tensor.detach().to("xla")
        self._named.append(_Named(path, data, sharding=sharding))
        return data.clone()  # the model may change it in place

    def stand_in(self, path: str, like: Any, sharding: str = "") -> Any:
        seed = torch.zeros(1, dtype=like.dtype).to("xla")
        self._named.append(_Named(path, seed, tuple(like.shape), sharding))
        return seed.reshape(()).expand(like.shape).clone()

    def result_of_host(self, like: Any) -> Any:
        """What an operation that falls back to the CPU would send to the device."""
        return self.stand_in(f"from_host.{len(self._named)}", like)

    def reach(self, tensors: list[Any]) -> bool:
        """Whether the graph behind these tensors starts from any stand-in."""
        context = torch_xla._XLAC.lowering.LoweringContext("reach")
        context.build(tensors)
        seeds = (own.data for own in self._named if own.shape is not None)
        return any(context.tensor_parameter_id(seed) >= 0 for seed in seeds)

    def hlo_text(self, name: str, results: list[Any]) -> str:
        """The graph behind the results, none of which is computed."""
        # An argument that no result needs is on the device all the same, so it is lowered too.
        roots = results + [named.data for named in self._named]
        context = torch_xla._XLAC.lowering.LoweringContext("arguments")
        context.build(roots)
        by_number = {context.tensor_parameter_id(named.data): named for named in self._named}
        text = torch_xla._XLAC._get_xla_tensors_hlo(roots)
        text = _ANNOTATION.sub(r'custom_call_target="Sharding", sharding=\1', text)
        head, _, entry = text.partition("\nENTRY ")
        _, *lines = entry.rstrip().splitlines()
        root = next(i for i, line in enumerate(lines) if line.lstrip().startswith("ROOT "))
        body = _with_parameters(lines[:root], by_number)
        # The signatures have the seeds' shapes, and are optional.
        name = re.sub(r"\W", "_", name, flags=re.ASCII)
        head = re.sub(r"HloModule .*", f"HloModule {name}", head, count=1)
        tail = [_first_results(lines[root], len(results)), *lines[root + 1 :]]
        return "\n".join([head, "ENTRY %main {", *body, *tail, ""])


def _first_results(root: str, count: int) -> str:
    operands = re.findall(r"(\w+\[[\d,]*\]\S*) (%[^\s,)]+)", root.partition(" tuple(")[2])[:count]
    if len(operands) != count:
        raise Error("PyTorch/XLA printed a graph whose results hbmfit cannot read")
    shapes, names = zip(*operands, strict=True)
    return f"  ROOT %results = ({', '.join(shapes)}) tuple({', '.join(names)})"


def _with_parameters(lines: list[str], by_number: dict[int, _Named]) -> list[str]:
    pending: dict[str, tuple[int, _Named]] = {}  # steps on the way from a seed to its stand-in
    parameters: dict[int, str] = {}
    others = []
    for line in lines:
        match = _INSTRUCTION.match(line)
        source = None
        if match and match["opcode"] == "parameter":
            number = int(match["rest"].partition(")")[0])
            source = (number, by_number[number]) if number in by_number else None
        elif match and match["opcode"] in ("reshape", "broadcast"):
            source = pending.get(match["rest"].partition(")")[0].split()[-1])
        if match is None or source is None:
            others.append(line)
            continue
        number, named = source
        sizes = match["sizes"] if named.shape is None else ",".join(map(str, named.shape))
        own = re.search(r"sharding=(\{[^}]*\})", line) if named.shape is None else None
        sharding = named.sharding or (own[1] if own else "")
        path = re.sub(r"[^\w.]", "_", named.path)
        parameters[number] = (
            f"  {match['name']} = {match['type']}[{sizes}] parameter({number})"
            f'{", sharding=" + sharding if sharding else ""}, metadata={{op_name="{path}"}}'
        )
        if sizes != match["sizes"]:
            pending[match["name"]] = source
    return [*parameters.values(), *others]
