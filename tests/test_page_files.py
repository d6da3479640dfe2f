"""Where --html writes, and what a failure leaves behind."""

import resource
import stat

import pytest
from pages import DUMP, LOG


@pytest.mark.parametrize("job", [(LOG,), DUMP, (*DUMP, "--json"), ("mesh", "v4-8", "--mesh=4")])
def test_the_usual_answer_is_printed_too(hbmfit, tmp_path, job):
    assert hbmfit(*job, "--html", tmp_path / "a.html").stdout == hbmfit(*job).stdout
    assert (tmp_path / "a.html").read_text().endswith("</html>\n")
    assert list(tmp_path.iterdir()) == [tmp_path / "a.html"]


def test_a_failed_write_leaves_the_old_page_whole(hbmfit, tmp_path):
    page = tmp_path / "a.html"
    page.write_text("old")
    result = hbmfit(
        LOG, "--html", page, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))
    )
    assert (result.returncode, result.stdout) == (2, hbmfit(LOG).stdout)
    assert result.stderr == f"hbmfit: {page}: cannot be written: File too large\n"
    assert hbmfit(tmp_path / "absent.log", "--html", page).returncode == 2
    assert page.read_text() == "old"
    assert list(tmp_path.iterdir()) == [page]


def test_a_link_and_permissions_are_kept(hbmfit, tmp_path):
    page, link = tmp_path / "a.html", tmp_path / "latest.html"
    page.write_text("old")
    page.chmod(0o600)
    link.symlink_to(page.name)
    assert hbmfit(LOG, "--html", link).returncode == 0
    assert link.is_symlink()
    assert page.read_text() == hbmfit(LOG, "--html", "-").stdout
    assert stat.S_IMODE(page.stat().st_mode) == 0o600


def test_a_pipe_is_written_to(hbmfit):
    result = hbmfit(LOG, "--html", "/dev/stderr")
    assert result.stderr == hbmfit(LOG, "--html", "-").stdout


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--html", "job.log"], "exists and is not a page"),
        (["saved.html", "--html", "./saved.html"], "is also an input"),
        (["job.log", "--html", "."], "is a folder"),
        (["job.log", "--html", "absent/a.html"], "absent/a.html: cannot be written: No such file"),
        (["job.log", "--html", "-", "--json"], "cannot go with --json"),
        (["job.log", "--html", "--json"], "name a file such as report.html"),
    ],
)
def test_a_slip_costs_nothing(hbmfit, tmp_path, args, message):
    for name in ("job.log", "saved.html"):
        (tmp_path / name).write_text(LOG.read_text())
    result = hbmfit(*args, cwd=tmp_path)
    assert result.returncode == 2
    assert message in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == [LOG.read_text()] * 2
