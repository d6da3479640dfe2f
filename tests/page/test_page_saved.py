"""The page of a saved report has the charts of the page that the job itself gives."""

import json
from pathlib import Path

import pytest
from large_page import module_with
from pages import DUMP, LOWERED, column, pixels, row_sizes

JOBS = {
    "dump": DUMP,
    "program": ("estimate", LOWERED, "--on=v5e:4"),
    "model": ("estimate", "llama3-8b", "--on=v5e-8", "--seq=512"),
    "more buffers than are drawn": ("large.hlo",),
}


@pytest.mark.parametrize("name", JOBS)
def test_a_saved_report_keeps_its_charts(hbmfit, visit, tmp_path, name):
    if "large.hlo" in JOBS[name]:
        (tmp_path / "large.hlo").write_text(module_with(26_000))
    (tmp_path / "saved.json").write_text(hbmfit(*JOBS[name], "--json", cwd=tmp_path).stdout)
    hbmfit(*JOBS[name], "--html=fresh.html", cwd=tmp_path)
    hbmfit("saved.json", "--html=saved.html", cwd=tmp_path)

    def seen(file):
        page = visit(tmp_path / file)
        page.fill("#moment", "3")
        charts = [pixels(page, f"{chart} canvas >> nth=0") for chart in ("#timeline", "#heap")]
        return json.loads(page.text_content("#history")), row_sizes(page), column(page, 6), charts

    fresh = seen("fresh.html")
    assert seen("saved.html") == fresh
    assert bool(fresh[0]["crowds"]) == ("large.hlo" in JOBS[name])


def test_a_report_from_before_there_was_a_history_has_its_table(show):
    page, report = show(Path(__file__).parents[1] / "saved" / "schema-1-dump.json")
    assert sum(row_sizes(page)) == report["memory"]["total_bytes"]
    assert page.locator("canvas").count() == 0
