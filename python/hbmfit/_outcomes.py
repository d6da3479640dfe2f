"""What each framework's `fit` tells its caller."""

from ._core import Error
from ._reports import Report
from ._words import bytes_text


class DoesNotFitError(Error):
    """Raised when nothing that `fit` can do is enough. Its `report` is on the best attempt."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report


def edit_lines(report: Report) -> list[str]:
    lines = []
    for edit in report.rewriting.edits if report.rewriting else ():
        place = f" at {edit.source}" if edit.source else ""
        saving = f", saving {bytes_text(edit.saving_bytes)}" if edit.saving_bytes > 0 else ""
        lines.append(f"Edit{place}: {edit.summary}{saving}")
    return lines
