"""The folder of compiled cases: HALF/NAME-gpu/, with large files gzipped."""

import gzip
import json
from pathlib import Path
from typing import Any

HALVES = ("calibration", "held-out")
GZIP_ABOVE_BYTES = 200_000


def case_folder(root: Path, half: str, name: str) -> Path:
    return root / half / f"{name}-gpu"


def compiled_cases(root: Path, half: str) -> list[Path]:
    return sorted(path.parent for path in root.glob(f"{half}/*/expect.json"))


def write_text(path: Path, text: str) -> None:
    data = text.encode()
    if len(data) > GZIP_ABOVE_BYTES:
        path, data = Path(f"{path}.gz"), gzip.compress(data, 6, mtime=0)
    path.write_bytes(data)


def read_text(path: Path) -> str:
    data = path.read_bytes()
    return (gzip.decompress(data) if path.suffix == ".gz" else data).decode()


def stored(path: Path) -> Path:
    """Where `write_text` put that file."""
    return path if path.exists() else Path(f"{path}.gz")


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=1) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text())
