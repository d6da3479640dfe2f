"""Debian's Chromium, driven by Playwright. Every page must load with no error and no request."""

import json
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="package")
def browser():
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None)
    assert path, "no Chromium: run scripts/install-packages browser, or set CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Opens a file, and afterwards checks that nothing went wrong in it."""
    problems, contexts = [], []

    def open_file(path, width=1200, **options):
        viewport = {"width": width, "height": 900}
        contexts.append(browser.new_context(viewport=viewport, offline=True, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(20_000)
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url == url or problems.append(request.url))
        url = path.as_uri()
        page.goto(url)
        return page

    yield open_file
    for context in contexts:
        context.close()
    assert problems == []


@pytest.fixture
def show(hbmfit, visit, tmp_path):
    """Runs a command, and gives its page and its JSON."""

    def run(*args, **options):
        result = hbmfit(*args, "--json", "--html", tmp_path / "page.html")
        assert result.returncode == 0, result.stderr
        return visit(tmp_path / "page.html", **options), json.loads(result.stdout)

    return run
