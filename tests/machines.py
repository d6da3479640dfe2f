"""Made-up /proc and /sys trees, and the stand-in for NVML."""

import os
from pathlib import Path

COMMAND = Path(os.environ.get("HBMFIT", Path(__file__).resolve().parents[1] / "build" / "hbmfit"))
GIB = 2**30


class Machine:
    def __init__(self, root):
        self.root = root
        self.write("proc/meminfo", f"MemTotal: {64 * 2**20} kB\nMemAvailable: {48 * 2**20} kB")
        self.write("proc/uptime", "90000.25 1000.00")
        self.nvml("")

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(f"{text}\n")

    def folder(self, path, **files):
        for name, text in files.items():
            self.write(f"{path}/{name}", text)

    def link(self, path, target):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).symlink_to(target)

    def program(self, name, lines):
        """A shell script in bin/."""
        self.write(f"bin/{name}", f"#!/bin/sh\n{lines}")
        (self.root / "bin" / name).chmod(0o755)

    def process(self, pid, command, *files, age=7200):
        start = (90000 - age) * os.sysconf("SC_CLK_TCK")
        self.folder(
            f"proc/{pid}",
            cmdline=command.replace(" ", "\0"),
            status="Name:\tjob\nUid:\t0\t0\t0\t0",
            stat=f"{pid} (a (b) c) S {'1 ' * 18}{start} 0 0",
        )
        for number, file in enumerate(files, 3):
            self.link(f"proc/{pid}/fd/{number}", file)

    def cgroup(self, limit):
        self.write("proc/self/cgroup", "0::/job")
        self.write("sys/fs/cgroup/job/memory.max", limit)
        self.write("sys/fs/cgroup/job/memory.events", "oom 0\noom_kill 2\noom_group_kill 0")

    def nvml(self, text):
        """See tests/host/stand_in_nvml.cc for the lines."""
        self.write("nvml", text)

    @property
    def environment(self):
        folder = COMMAND.parent / "stand-in"
        assert folder.is_dir(), "build the target stand_in_nvml"
        own = {"LD_LIBRARY_PATH": str(folder), "STAND_IN_NVML": str(self.root / "nvml")}
        return {k: v for k, v in os.environ.items() if "VISIBLE_DEVICES" not in k} | own
