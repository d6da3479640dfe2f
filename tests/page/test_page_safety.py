"""Other people's text stays text, and the page can reach nothing."""

from pages import DUMP, LOG

MARKUP = "</script><img src=x onerror=alert(1)><!--&amp;'"


def test_markup_in_names_stays_text(show, tmp_path):
    folder = tmp_path / '"><b>bold<'
    folder.mkdir()
    module = folder / "b>.hlo"
    text = DUMP[0].read_text().replace("/srv/lm/train.py", MARKUP[9:])
    module.write_text(text.replace('op_name="batch"', f'op_name="{MARKUP}"'))
    page, report = show(module, "--memory", "16GiB")
    assert page.locator("img, main b").count() == 0
    assert page.locator("script").count() == 2
    assert str(module) in page.inner_text(".place")
    sources = [each.get("source", "") for each in report["buffers"]]
    assert any("</script>" in source for source in sources)
    assert all(source in page.inner_text("#table") for source in sources)
    assert MARKUP[9:] in page.inner_text("#findings")

    page, _ = show("diff", DUMP[0], module)
    assert page.locator("img, main b").count() == 0
    assert str(module) in page.inner_text(".place")


def test_markup_in_a_log_stays_text(show, tmp_path):
    log = tmp_path / "<i>\x1b[31m.log"
    log.write_text(LOG.read_text().replace("train.py", "<img src=x>`.py"))
    page, _ = show(log)
    assert page.locator("img").count() == 0
    assert "<i>\ufffd[31m.log" in page.inner_text(".place")
    assert "<img src=x>`.py:131" in page.inner_text(".place")


def test_the_policy_allows_only_the_pages_own_script(hbmfit, browser):
    text = hbmfit(LOG, "--html", "-").stdout
    assert "default-src 'none'" in text
    page = browser.new_page(offline=True)
    page.set_content(text.replace("<main>", "<main><script>document.title = 'ran'</script>"))
    assert page.title().startswith("hbmfit: ")
    assert page.is_visible("#search")
    page.close()
