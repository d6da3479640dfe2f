"""What each kind of page shows is what the JSON says."""

import shlex

import pytest
from large_page import module_with
from pages import DUMP, GOLDEN, LOG, LOWERED, code_in, column, is_too_wide, pasted, row_sizes, sizes


def check_report(page, report):
    memory = report["memory"]
    assert page.text_content("h1").endswith(report["summary"].replace("`", ""))
    assert sizes(page, "#bar .capacity") == [report["hardware"]["capacity_bytes"]]
    assert sizes(page, "#bar .need")[0] == memory["total_bytes"]
    assert sum(sizes(page, ".key")) == memory["total_bytes"]
    for row in memory["rows"]:
        if row["bytes"] > memory["total_bytes"] / 100:
            assert sizes(page, f".key [data-role={row['role']}]") == [row["bytes"]]
    assert sum(row_sizes(page)) == memory["total_bytes"]
    for finding in report["findings"]:
        text = page.text_content(f"[data-cause={finding['cause']}]")
        said = [finding["summary"], *finding["evidence"], *(fix["how"] for fix in finding["fixes"])]
        assert all(each.replace("`", "") in text for each in said)


@pytest.mark.parametrize("scripts", [True, False])
@pytest.mark.parametrize("job", [(LOG,), DUMP], ids=["log", "dump"])
def test_report(show, job, scripts):
    page, report = show(*job, java_script_enabled=scripts)
    check_report(page, report)
    assert page.inner_text("#verdict .badge") == "Does not fit"
    assert sizes(page, "#bar .remedied") == [report["remedy"]["total_bytes"]]
    shown = set(zip(row_sizes(page), column(page, 2), column(page, 6), strict=True))
    for each in report["buffers"]:
        assert (each["bytes"] * each["count"], str(each["count"]), each.get("source", "")) in shown
    assert set(code_in(report["remedy"]["fixes"][0]["how"])) <= set(
        page.locator("#remedy code").all_text_contents()
    )
    assert page.is_visible("#table")
    assert page.is_visible("#search") == scripts
    assert page.is_visible("#timeline") == (scripts and job == DUMP)


def test_an_estimate_shows_its_range(show):
    page, report = show("estimate", LOWERED, "--on", "v5e-4", "--memory", "4GiB")
    check_report(page, report)
    low, total, high = (report["memory"][f"{key}_bytes"] for key in ("low", "total", "high"))
    assert low < total < high
    assert sizes(page, "#bar .need") == [total, low, high]
    bar, span = (page.locator(f"#bar {part}").bounding_box() for part in (".track", ".range"))
    assert span["width"] == pytest.approx(bar["width"] * (high - low) / high, abs=2)
    page.fill("#moment", "0")
    assert 0 < sum(row_sizes(page)) < total


@pytest.mark.parametrize("hardware", [["--on", "v4-8"], []], ids=["one slice", "any"])
def test_plan(show, hardware):
    page, report = show("plan", LOWERED, *hardware, width=360)
    check_report(page, report)
    plans = report["plans"]
    assert len(plans) == page.locator("#scatter .dot").count() > 1
    assert page.inner_text("main").count("weighed") == 1
    assert not is_too_wide(page)

    floor, limit = (
        page.locator(f"#scatter {line}").first.bounding_box()["y"] for line in (".level", ".limit")
    )
    across = []
    for number, plan in enumerate(plans, 1):
        memory = [plan["memory"][f"{key}_bytes"] for key in ("total", "low", "high")]
        assert sizes(page, f"#plan-{number}") == memory
        dot = page.locator("#scatter .dot").nth(number - 1).bounding_box()
        share = (floor - dot["y"] - dot["height"] / 2) / (floor - limit)
        assert share == pytest.approx(memory[0] / plan["hardware"]["capacity_bytes"], abs=0.02)
        across.append((plan["step_seconds"], dot["x"]))
    assert [x for _, x in sorted(across)] == sorted(x for _, x in across)

    last = f"#plan-{len(plans)}"
    page.press(f"[href='{last}']", "Enter")
    page.locator(f"{last} .copy").last.click()
    page.wait_for_selector(f"{last} .copy[data-outcome=Copied]")
    assert shlex.split(pasted(page)) == plans[-1]["settings"]


def test_the_bar_is_to_scale(show):
    page, report = show(LOG)
    bar, limit = (page.locator(f"#bar {part}").bounding_box() for part in (".track", ".beyond"))
    per_byte = bar["width"] / report["memory"]["high_bytes"]
    capacity = report["hardware"]["capacity_bytes"]
    assert limit["x"] - bar["x"] == pytest.approx(capacity * per_byte, abs=2)
    for row in report["memory"]["rows"]:
        width = page.locator(f"#bar .{row['role']}").bounding_box()["width"]
        assert width == pytest.approx(row["bytes"] * per_byte, abs=2)


def test_every_moment_lists_what_is_live(show):
    page, report = show(*DUMP)
    for moment, live in enumerate(report["timeline"]["bytes"]):
        page.fill("#moment", str(moment))
        is_peak = moment == report["timeline"]["peak"]  # where the gaps are listed too
        assert sum(row_sizes(page)) == (report["memory"]["total_bytes"] if is_peak else live)
        assert sum(sizes(page, "#legend")) == pytest.approx(live, rel=1e-3)  # less tiny roles
    assert report["timeline"]["peak_instruction"] not in page.inner_text("#now")
    page.click("#to-peak")
    assert report["timeline"]["peak_instruction"] in page.inner_text("#now")


def test_a_buffer_has_its_axes_padding_sharding_and_source(show, tmp_path):
    old = "f32[8,2048,2048]{2,1,0} parameter(2)"
    new = "f32[8,2048,2048]{0,2,1:T(8,128)} parameter(2), sharding={devices=[4,1,1,2]<=[8] "
    module = tmp_path / "step.hlo"
    module.write_text(DUMP[0].read_text().replace(old, new + "last_tile_dim_replicate}"))
    page, report = show(module)
    row = page.locator("#table [data-role=inputs]")
    row.locator("summary").click()
    assert "f32[batch 8, 2048, 2048]" in row.inner_text()
    assert "split 4 x 1 x 1, each part on 2 devices" in row.locator("dl").inner_text()
    [batch] = (each for each in report["buffers"] if each["role"] == "inputs")
    assert batch["padding_bytes"] > 0
    assert sizes(page, "[data-role=inputs] dl") == [batch["bytes"], batch["padding_bytes"]]


def test_no_log_has_an_empty_part_or_is_too_wide_for_a_phone(hbmfit, visit, tmp_path):
    page = None
    for name in ["pytorch-fragmentation", "gpu-undetermined", "tpu-scoped-vmem", "none-quota"]:
        assert hbmfit(GOLDEN / f"{name}.log", "--html", tmp_path / "page.html").returncode == 0
        page = page or visit(tmp_path / "page.html", width=360)
        page.reload()
        assert page.locator("canvas, .strip:empty, tbody:empty, h2:only-child").count() == 0
        assert page.inner_text("h1")
        assert not is_too_wide(page)


def test_diff(show, tmp_path):
    after = tmp_path / "after.hlo"
    after.write_text(DUMP[0].read_text().replace("[8,", "[16,").replace("128256", "100000"))
    page, report = show("diff", DUMP[0], after, "--budget", "1GiB", width=360)
    assert page.inner_text("#verdict .badge") == "Over budget"
    totals = [report[side]["total_bytes"] for side in ("before", "after")]
    assert sizes(page, "#totals") == [*totals, report["budget_bytes"]]
    for part in ("roles", "sources"):
        rows = report[part]
        keys = ("before_bytes", "after_bytes", "change_bytes")
        assert sizes(page, f"#{part}") == [row[key] for row in rows for key in keys]
        grew = sum(row["change_bytes"] > 0 for row in rows)
        assert 0 < page.locator(f"#{part} .grew").count() == grew < len(rows)
    assert not is_too_wide(page)


@pytest.mark.parametrize("hardware", ["v4-128", "v3-64", "h100:64"])
def test_mesh(show, hardware):
    page, report = show("mesh", hardware, "--mesh", "fsdp=8,tensor=8", width=360)
    order = report["order"]
    expected = [[order[i::8] for i in range(8)], [order[i : i + 8] for i in range(0, 64, 8)]]
    for axis, rings in enumerate(expected):
        drawn = page.locator(f"#axis-{axis} .ring").evaluate_all(
            "all => all.map(ring => [...ring.querySelectorAll('g')].map(g => +g.dataset.device))"
        )
        assert drawn == rings
        places = page.locator(f"#axis-{axis} circle").evaluate_all(
            "all => all.map(each => each.outerHTML)"
        )
        assert len(set(places)) == 64
        seconds = report["axes"][axis]["seconds"]["all-reduce"]
        assert f"{seconds * 1e3:.2f} ms" in page.inner_text("#costs")
    assert ("refuses" in page.inner_text("#verdict")) == (report["jax"] is None)
    page.fill("#axis-1 input", "3")
    assert page.get_attribute("#axis-1 .chosen g", "data-device") == str(order[16])
    assert not is_too_wide(page)


def test_a_hundred_thousand_buffers_fold_into_a_small_page(show, tmp_path):
    (tmp_path / "large.hlo").write_text(module_with(100_000))
    page, report = show(tmp_path / "large.hlo", "--top", 5000)
    assert (tmp_path / "page.html").stat().st_size < 5_000_000
    assert sum(row_sizes(page)) == report["memory"]["total_bytes"]
    assert len(row_sizes(page)) < 1500
    assert "folded" in column(page, 3)[0]
    assert sum(int(count) for count in column(page, 2) if count) > 50_000
    # At the peak the heap is full, though no buffer in it is a pixel high.
    opacities = page.locator("#heap canvas").first.evaluate(
        """canvas => [...canvas.getContext("2d")
          .getImageData((canvas.width + 62) / 2, 10, 1, canvas.height - 40).data]"""
    )[3::4]
    assert sum(opacity > 128 for opacity in opacities) > 0.95 * len(opacities)
    page.fill("#moment", "1900")
    assert 0 < sum(row_sizes(page)) < report["memory"]["total_bytes"] / 10
