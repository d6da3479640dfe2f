"""The page's size, and how soon it answers, for a very large program and for a small one.

Usage: python bench/large_page.py build/hbmfit
"""

import importlib
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

CONTROLS = {"sort": "th[data-key=source] button", "role": "#legend button", "zoom": "#zoom-in"}
CLICK_TO_PAINT = """async control => {
  const start = performance.now();
  control.click();
  await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - start;
}"""


def module_with(buffers: int) -> str:
    """Half its buffers are kept, all unlike, for a second half that uses them in reverse."""
    half = buffers // 2
    lines = ["HloModule jit_large, is_scheduled=true", "ENTRY %main {", "%f0 = f32[8] parameter(0)"]
    for i in range(1, half + 1):
        source = f'metadata={{op_name="jit(f)/jvp(l)/a" source_file="m.py" source_line={i}}}'
        lines.append(f"%f{i} = f32[{256 + i}]{{0}} forth(%f{i - 1}), {source}")
    lines.append(f"%b{half + 1} = f32[8]{{0}} turn(%f{half})")
    for i in range(half, 0, -1):
        lines.append(f"%b{i} = f32[{64 + i % 999}]{{0}} back(%b{i + 1}, %f{i})")
    return "\n".join([*lines, "ROOT %end = f32[8]{0} end(%b1)", "}", ""])


def main(command: str) -> None:
    sync_playwright = importlib.import_module("playwright.sync_api").sync_playwright
    chromium = shutil.which("chromium-headless-shell")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        module, file = Path(folder, "module.hlo"), Path(folder, "page.html")
        for buffers in (100, 100_000):
            module.write_text(module_with(buffers))
            subprocess.run([command, module, "--html", file], check=True, capture_output=True)
            page = browser.new_page()
            page.goto(file.as_uri())
            print(f"{buffers} buffers: {file.stat().st_size / 1e6:.2f} MB")
            for name, control in CONTROLS.items():
                times = [page.locator(control).first.evaluate(CLICK_TO_PAINT) for _ in range(5)]
                print(f"  {name}: {statistics.median(times):.0f} ms")


if __name__ == "__main__":
    main(sys.argv[1])
