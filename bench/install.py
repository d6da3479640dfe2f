"""From a Debian with Python and no compiler to a log's explanation, and each start after that.

Usage: make bench-install

The files are in a folder, so no download is timed. Installing and explaining must take under ten
seconds. The peer is the same install of pip's own wheel, which is pure Python; a start's peer is a
Python that does nothing.
"""

import statistics

from bare_debian import PYTHONS, in_debian

RUNS = 5
STARTS = 20

# bash's EPOCHREALTIME is the clock, in seconds. Each `mark` ends a step.
CLOCK = "mark() { echo $EPOCHREALTIME; }; mark\n"
EXPLAIN = "hbmfit /srv/train-step.log | grep -q 'Main cause: logits'"
WHEEL = {
    "make an environment": "python -m venv env; source env/bin/activate",
    "install the wheel": "pip install --quiet --no-index --find-links /mnt hbmfit",
    "explain a log": EXPLAIN,
    "peer": "pip install -q --no-index -t peer /opt/lib/python3.??/ensurepip/_bundled/pip-*.whl",
    "starts": f"for i in $(seq {STARTS}); do {EXPLAIN}; done",
    "peer's starts": f"for i in $(seq {STARTS}); do python -c pass; done",
}
STATIC = {
    "unpack": "tar -xf /mnt/hbmfit-*-linux-*.tar.gz; PATH=$PATH:$(echo $PWD/hbmfit-*)",
    "explain a log": EXPLAIN,
}


def seconds_of(steps: dict[str, str], python: str | None) -> dict[str, float]:
    """Each step's median. Every run starts from nothing."""
    lines = CLOCK + "".join(f"{line}\nmark\n" for line in steps.values())
    runs = [list(map(float, in_debian(lines, python).split())) for _ in range(RUNS)]
    return {
        name: statistics.median(marks[i + 1] - marks[i] for marks in runs)
        for i, name in enumerate(steps)
    }


def main() -> None:
    for python in PYTHONS:
        seconds = seconds_of(WHEEL, python)
        install, explain = seconds["install the wheel"], seconds["explain a log"]
        start, idle = seconds["starts"] / STARTS, seconds["peer's starts"] / STARTS
        print(f"Python {python}: installed and explained in {install + explain:.2f} s")
        print(f"  making the environment first takes {seconds['make an environment']:.2f} s")
        print(f"  installing takes {install:.2f} s, {install / seconds['peer']:.2f} of pip's own")
        print(f"  a later answer takes {start * 1000:.0f} ms, {start / idle:.1f} of Python's start")
    static = seconds_of(STATIC, None)
    print("Static: " + ", ".join(f"{name} {own:.3f} s" for name, own in static.items()))


if __name__ == "__main__":
    main()
