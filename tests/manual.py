"""The pages of the manual, and their examples."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
README = ROOT / "README.md"
GUIDE = ROOT / "docs" / "guide"
REFERENCE = ROOT / "docs" / "reference.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def anchor_of(heading):
    """As GitHub makes it."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def scripts(page):
    """A page's Python. A block that imports starts a script, and the others go on with it."""
    found = []
    for language, text in FENCE.findall(page.read_text()):
        if language == "python":
            found.append(text if re.search("^import ", text, re.MULTILINE) else found.pop() + text)
    return found
