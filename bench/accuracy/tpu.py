"""libtpu as an oracle. Its figures come from the buffer assignment that it dumps.

`memory_analysis()` overstates a TPU program's temporaries, to the point of reporting more than the
chip has for a program that compiles. And nearly all of a compile's time goes to machine code,
which comes after the assignment, so nothing waits for it.
"""

import re
import socket
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .case import Lowered
from .libraries import topologies

# By kind and number of devices. A v4 chip's two cores make one device.
TOPOLOGIES = {
    "v4": {1: "2x2x1", 4: "2x2x1", 8: "2x2x2", 16: "2x2x4"},
    "v5e": {1: "2x2", 4: "2x2", 8: "2x4", 16: "4x4"},
    "v6e": {1: "2x2", 4: "2x2", 8: "2x4", 16: "4x4"},
}
FIRST_DUMP_AFTER_ASSIGNMENT = "*after_buffer_assignment.txt"


def devices(kind: str, count: int) -> Sequence[Any]:
    if any(name != "lo" for _, name in socket.if_nameindex()):
        sys.exit("libtpu may call out to the network: run this under `unshare -n`")
    chip = "megacore" if kind == "v4" else "default"
    name = f"{kind}:{TOPOLOGIES[kind][count]}"
    return list(topologies.get_topology_desc(name, "tpu", chip_config_name=chip).devices)[:count]


def assigned_bytes(assignment: str) -> tuple[int, int, int, int]:
    """Arguments, outputs, aliased and temporaries in HBM. Any other memory has a colour."""
    allocations = re.findall(r"^allocation \d+: size (\d+),(?! color)(.*)", assignment, re.M)

    def marked(*marks: str) -> int:
        return sum(int(size) for size, rest in allocations if all(mark in rest for mark in marks))

    argument, output = " parameter ", "maybe-live-out"
    return marked(argument), marked(output), marked(argument, output), marked("preallocated-temp")


def assign_buffers(lowered: Lowered, options: Mapping[str, Any]) -> tuple[int, int, int, int]:
    """Dumps into an empty folder, and leaves the compiler running until the process ends."""
    folder = Path(options["xla_dump_to"])
    compiling = threading.Thread(target=lowered.compile, args=(options,), daemon=True)
    compiling.start()
    while compiling.is_alive() and not any(folder.glob(FIRST_DUMP_AFTER_ASSIGNMENT)):
        compiling.join(0.05)
    assignment = next(folder.glob("*-buffer-assignment.txt"), None)
    if assignment is None:
        sys.exit("the TPU compiler stopped before it assigned buffers")
    return assigned_bytes(assignment.read_text())
