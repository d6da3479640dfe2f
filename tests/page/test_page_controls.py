"""The page's controls, by pointer and by keyboard."""

import html
import re
from pathlib import Path

from pages import DUMP, LOG, code_in, column, is_too_wide, pasted, pixels, row_sizes, sizes

STYLES = Path(__file__).parents[2] / "src" / "page" / "page.css"
HEAP, MARKS = "#heap canvas:first-child", "#heap canvas:nth-child(2)"


def test_sort_search_and_group(show):
    page, report = show(*DUMP, "--by", "phase")
    heads = zip(column(page, 3), row_sizes(page), strict=True)
    parts = {part["label"]: part["bytes"] for part in report["breakdown"]}
    assert {label: size for label, size in heads if label != "no phase"} == {
        label: size for label, size in parts.items() if label.isalpha()
    }
    page.select_option("#group", "role")
    assert row_sizes(page) == [row["bytes"] for row in report["memory"]["rows"]]
    page.press("#table .group button", "Enter")
    assert column(page, 6) == ["train.py:21", "train.py:20"]
    assert page.evaluate("document.activeElement.ariaExpanded") == "true"

    page.select_option("#group", "")
    page.press("th[data-key=size] button", "Enter")
    assert row_sizes(page) == sorted(row_sizes(page)) != sorted(row_sizes(page), reverse=True)
    page.click("th[data-key=role] button")
    assert column(page, 4) == sorted(column(page, 4))

    before = pixels(page, HEAP)
    page.fill("#search", "VOCAB backward")
    assert column(page, 6) == ["train.py:21"]
    assert pixels(page, HEAP) != before
    page.fill("#search", "nowhere")
    assert page.inner_text("#shown") == "Nothing matches at the peak"


def test_the_table_starts_short(show):
    page, report = show(LOG, "--top", 2)
    assert len(row_sizes(page)) == 2
    page.click("#more")
    assert sum(row_sizes(page)) == report["memory"]["total_bytes"]
    assert not page.is_visible("#more")


def test_a_role_or_the_temporaries_alone(show):
    page, report = show(*DUMP)
    page.click(".key [data-role=weights] button")
    assert set(column(page, 4)) == {"weights"}
    page.click("#only")
    page.uncheck("#lasting")
    assert sum(row_sizes(page)) == report["memory"]["temp_bytes"]
    assert max(sizes(page, "#legend")) == report["memory"]["rows"][0]["bytes"]


def test_charts_and_table_are_linked(show):
    page, _ = show(*DUMP)
    before = pixels(page, MARKS)
    page.hover("#table [data-role=logits]")
    assert pixels(page, MARKS) != before

    def at(chart, step, height=0.7):  # of the module's 12 steps
        page.locator(chart).scroll_into_view_if_needed()
        box = page.locator(chart).bounding_box()
        across = 62 + (box["width"] - 62) * (step + 0.5) / 12
        return box["x"] + across, box["y"] + box["height"] * height

    page.mouse.click(*at("#timeline", 1))
    assert "Step 1" in page.inner_text("#now")
    assert "logits" not in column(page, 4)
    page.mouse.move(*at("#heap", 5))
    assert "f32[batch 8, 2048, vocab 128256]" in page.inner_text("#tip")
    page.mouse.click(*at("#heap", 5))
    assert "Step 5, backward: slope (the peak)" in page.inner_text("#now")
    assert page.get_attribute("#table .chosen", "data-role") == "logits"
    assert page.is_visible("#table .chosen dl")

    def view():
        return [int(page.get_attribute("#moment", end)) for end in ("min", "max")]

    page.mouse.move(*at("#timeline", 3))
    page.mouse.down()
    page.mouse.move(*at("#timeline", 8))
    page.mouse.up()
    assert view() == [3, 8]
    page.press("#moment", "ArrowRight")
    assert "Step 6" in page.inner_text("#now")
    page.press("#zoom-in", "Enter")
    assert view() == [4, 7]
    page.press("#zoom-all", "Enter")
    assert view() == [0, 11]


def test_a_drag_in_the_heap_zooms_its_offsets_too(show):
    page, _ = show(*DUMP)
    page.locator("#heap").scroll_into_view_if_needed()
    whole, box = pixels(page, HEAP), page.locator("#heap").bounding_box()
    page.mouse.move(box["x"] + 10, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 2, box["y"] + 200)
    page.mouse.up()
    assert [page.get_attribute("#moment", end) for end in ("min", "max")] == ["0", "11"]
    assert pixels(page, HEAP) != whole
    page.click("#zoom-all")
    assert pixels(page, HEAP) == whole


def test_every_fix_can_be_copied(show):
    page, report = show(LOG)
    assert page.locator(".detail:not(:has(.copy))").count() == 0
    page.press("#remedy .copy", "Enter")
    page.wait_for_selector("#remedy .copy[data-outcome=Copied]")
    assert pasted(page) == code_in(report["remedy"]["fixes"][0]["how"])[0]


def test_light_dark_and_narrow(show):
    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return max(map(int, re.findall(r"\d+", colour)))

    page, _ = show(*DUMP, color_scheme="dark", java_script_enabled=False)
    assert brightness() < 50
    page, _ = show(*DUMP, color_scheme="dark", width=360)
    assert brightness() < 50
    assert not is_too_wide(page)
    before = pixels(page, HEAP)
    page.click("#theme")
    assert brightness() > 200
    assert pixels(page, HEAP) != before


def test_it_works_in_a_notebooks_frame(hbmfit, visit, tmp_path):
    text = html.escape(hbmfit(*DUMP, "--html", "-").stdout)
    outer = tmp_path / "notebook.html"
    outer.write_text(
        f'<iframe sandbox="allow-scripts" width=900 height=600 srcdoc="{text}"></iframe>'
    )
    frame = visit(outer).frame_locator("iframe")
    frame.locator("nav a[href='#buffers']").click()
    frame.locator("#search").fill("weights")
    assert frame.locator("#table tbody tr").count() == 1


def test_the_browser_understands_every_style(show):
    page, _ = show(LOG)
    text = re.sub(r"/\*.*?\*/", "", STYLES.read_text(), flags=re.DOTALL)
    declarations = re.findall(r"^\s+([a-z-]+):\s([^;{!]+)[;!]", text, re.MULTILINE)
    assert len(declarations) > 300
    assert page.evaluate("all => all.filter(each => !CSS.supports(...each))", declarations) == []
    count = "function count(r) { return [...r.cssRules ?? []].reduce((n, s) => n + count(s), 1) }"
    assert page.evaluate(f"({count})(document.styleSheets[0])") - 1 == text.count("{")
