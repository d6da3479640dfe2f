"""Draws the picture of the page that the docs show.

Usage: .venv/bin/python scripts/page_picture.py build/hbmfit docs/page.png
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

JOB = "estimate llama3-8b --on v5e-8 --batch 16 --seq 4096 --top 6"
WIDTH = 1100
LAST_PART = "#buffers"  # the findings below it would make the picture too long


def chromium() -> str:
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None)
    return path or sys.exit("no Chromium: run scripts/install-packages browser, or set CHROMIUM")


def main(command: str, picture: str) -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        file = Path(folder, "page.html")
        subprocess.run(
            [command, *JOB.split(), "--html", file], check=True, stdout=subprocess.DEVNULL
        )
        browser = playwright.chromium.launch(executable_path=chromium())
        # Taller than the picture, as a change of size would have the charts drawn again.
        page = browser.new_page(viewport={"width": WIDTH, "height": 4000}, color_scheme="light")
        page.goto(file.as_uri())
        page.wait_for_selector("#legend li")
        bottom = page.locator(LAST_PART).evaluate("part => part.getBoundingClientRect().bottom")
        page.screenshot(path=picture, clip={"x": 0, "y": 0, "width": WIDTH, "height": bottom + 10})


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
