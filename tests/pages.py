"""Inputs for the page's tests, and ways to read a page as its reader would."""

import re
from pathlib import Path

GOLDEN = Path(__file__).parent / "golden"
LOG = GOLDEN / "tpu-logits.log"
DUMP = (GOLDEN / "step.hlo", "--memory", "16GiB")
LOWERED = GOLDEN / "page-step.mlir"
UNITS = {"B": 0, "KiB": 10, "MiB": 20, "GiB": 30, "TiB": 40}


def sizes(page, selector):
    """The bytes of each size under the selector, whose words must say the same."""
    found = page.locator(f"{selector} data").evaluate_all(
        "all => all.map(each => [each.value, each.textContent])"
    )
    for value, words in found:
        number, unit = words.split()
        last_place = 10.0 ** -len(number.partition(".")[2])
        assert abs(int(value) / 2 ** UNITS[unit] - float(number)) <= last_place * 0.501, words
    return [int(value) for value, _ in found]


def row_sizes(page):
    return sizes(page, "#table tbody tr:not([hidden]) td:first-child")


def column(page, number):
    cells = page.locator(f"#table tbody tr:not([hidden]) td:nth-child({number})")
    return [text.strip() for text in cells.all_text_contents()]


def pixels(page, canvas):
    return page.locator(canvas).evaluate("canvas => canvas.toDataURL()")


def is_too_wide(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def pasted(page):
    """What the clipboard holds."""
    page.evaluate("document.body.prepend(document.createElement('textarea'))")
    field = page.locator("textarea")
    field.press("ControlOrMeta+v")
    text = field.input_value()
    field.evaluate("field => field.remove()")
    return text


def code_in(text):
    return re.findall("`([^`]*)`", text)
