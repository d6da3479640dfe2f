"""Runs shell lines in the Debian of scripts/bootstrap-debian, with no network and no compiler."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DIST = ROOT / "dist"
TOOLS = ROOT / "build-release"
PYTHONS = sorted(path.name.removeprefix("python-") for path in TOOLS.glob("python-*[0-9]"))

# Debian 11's own Python is 3.9, so one from conda-forge is lent to it.
ENTER = """
mount --bind "$1" "$0/opt"
mount --bind "$2" "$0/mnt"
mount --bind "$3" "$0/srv"
mount -t tmpfs tmpfs "$0/tmp"
exec env -i HOME=/tmp PATH="$4" "$(command -v chroot)" "$0" bash -euc "cd /tmp; $5"
"""


def in_debian(lines: str, python: str | None = None) -> str:
    """What they print. dist/ is /mnt, examples/ is /srv, and they start in an empty /tmp."""
    debian = TOOLS / "debian"
    lent = TOOLS / f"python-{python}" if python else debian / "opt"
    folders = [debian, lent, DIST, ROOT / "examples"]
    namespaces = ["unshare", "--map-root-user", "--mount", "--net"]
    result = subprocess.run(
        [
            *namespaces,
            "sh",
            "-ec",
            f"PATH=$PATH:/usr/sbin{ENTER}",
            *folders,
            "/usr/bin:/bin:/opt/bin",
            lines,
        ],
        capture_output=True,
        encoding="utf-8",
        timeout=600,
        check=False,
    )
    if result.returncode != 0:
        raise RuntimeError(result.stdout[-3000:] + result.stderr[-3000:])
    return result.stdout
