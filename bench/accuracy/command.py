"""Runs hbmfit."""

import json
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Run:
    report: Any
    processor_seconds: float
    wall_seconds: float


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(binary: Path, *arguments: str | Path) -> Run:
    command = [str(binary.resolve()), *map(str, arguments), "--json"]
    processor, wall = children_seconds(), time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    processor, wall = children_seconds() - processor, time.perf_counter() - wall
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)}: exit {done.returncode}: {done.stderr.strip()}")
    return Run(json.loads(done.stdout), processor, wall)
