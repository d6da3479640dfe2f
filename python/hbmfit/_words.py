"""Python values as the command line spells them, and sizes as reports do."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from . import _core

Axes = str | Mapping[str, int] | Sequence[int]  # "fsdp=4,tensor=2", {"fsdp": 4}, or sizes alone
Size = str | int  # "24GiB", or bytes

_SIZES = ("memory", "host_memory")


def word(value: object) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{key}={word(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(word, value))
    if isinstance(value, type):  # np.float32, jnp.bfloat16
        return value.__name__
    return str(value)


def word_or_none(value: object) -> str | None:
    return None if value is None else word(value)


def size_word(size: object) -> str:
    return f"{size}B" if isinstance(size, int) else str(size)


def spec_word(spec: object) -> str:
    """Of a PartitionSpec, or a tuple like one."""
    if isinstance(spec, str):
        return spec
    entries: Any = spec
    return (
        "(" + "".join("None," if axes is None else spec_word(axes) + "," for axes in entries) + ")"
    )


def job_words(options: Mapping[str, object]) -> dict[str, list[str]]:
    """Keyword arguments as options of `hbmfit estimate`. None is the same as leaving one out."""
    kinds = {name[2:].replace("-", "_"): kind for name, kind in _core.job_options().items()}
    words = {}
    for name, value in options.items():
        if name not in kinds:
            close = get_close_matches(name, kinds, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"there are {', '.join(kinds)}"
            raise TypeError(f"unexpected keyword argument {name!r}; {hint}")
        if value is None or (kinds[name] == "flag" and not value):
            continue
        if kinds[name] == "list" and isinstance(value, Mapping):
            spell = spec_word if name == "shard" else size_word
            values = [f"{key}={spell(item)}" for key, item in value.items()]
        elif kinds[name] == "list" and isinstance(value, list | tuple):
            values = [word(item) for item in value]
        else:
            values = [size_word(value) if name in _SIZES else word(value)]
        words["--" + name.replace("_", "-")] = values
    return words


def bytes_text(count: int) -> str:
    size = float(count)
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if abs(size) < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{count} B" if unit == "B" else f"{size:.2f} {unit}"


def shape_text(dtype: object, sizes: Sequence[int]) -> str:
    return f"{word(dtype).removeprefix('torch.')}[{','.join(map(str, sizes))}]"


def table(rows: Sequence[Sequence[str]], alignment: str) -> str:
    """`alignment` has "<" or ">" for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layout = "".join(f"  {{:{side}{width}}}" for side, width in zip(alignment, widths, strict=True))
    return "\n".join(layout.format(*row).rstrip() for row in rows)
