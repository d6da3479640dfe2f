"""The names on the bar, and the picture of the page."""

import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from pages import DUMP, GOLDEN, LOG, is_too_wide

ROOT = Path(__file__).parents[2]
MODULE = GOLDEN / "step.hlo"
JOBS = {
    "the capacity is past it": DUMP,
    "the capacity cuts its start": (MODULE, "--memory=300MiB"),
    "the capacity cuts it further on": (MODULE, "--memory=4GiB"),
    "it is a sliver of the device": (MODULE, "--memory=4TiB"),
    "a log": (LOG,),
}


@pytest.mark.parametrize("width", [1200, 360])
@pytest.mark.parametrize("name", JOBS)
def test_the_largest_part_is_named_once_and_clear_of_the_capacity(show, name, width):
    page, report = show(*JOBS[name], width=width, java_script_enabled=False)
    role = max(report["memory"]["rows"], key=lambda row: row["bytes"])["role"]
    words = page.inner_text(f".key [data-role={role}] th")
    on_face, above = page.locator(f"#bar .{role} .face span"), page.locator("#largest p")
    assert on_face.is_visible() != above.is_visible()
    assert words in (on_face if on_face.is_visible() else above).inner_text()
    assert not is_too_wide(page)
    if on_face.is_visible():
        label, limit = on_face.bounding_box(), page.locator("#bar .beyond").bounding_box()
        assert not label["x"] < limit["x"] < label["x"] + label["width"]
    if width == 1200:
        assert on_face.is_visible() == ("sliver" not in name)


def test_the_docs_picture_is_drawn_by_a_command(tmp_path):
    script = ROOT / "scripts" / "page_picture.py"
    command = os.environ.get("HBMFIT", ROOT / "build" / "hbmfit")
    subprocess.run([sys.executable, script, command, tmp_path / "page.png"], check=True)
    width, height = struct.unpack(">II", (tmp_path / "page.png").read_bytes()[16:24])
    assert width == 1100
    assert 1500 < height < 2500
