"""What a candidate of `hbmfit plan` costs beside XLA's compile, and how long a search takes."""

import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

from . import command, compiler, programs
from .case import Case
from .programs.handwritten.language import large_decoder

TARGET_RATIO = 1000
TARGET_SEARCH_SECONDS = 2
REPEATS = 7
SHORTAGE = 0.6  # the share of its need that a program is given, so that the search has work to do
PLENTY = 4  # the share that `estimate` is given, which would search for a remedy if it were short

LARGE = Case("decoder-70b-fsdp16-tp4", large_decoder, 128, {"fsdp": 16, "tensor": 4}, triton=False)
NAMES = (
    "message-passing",
    "sorted-experts-dp2-tp4",
    "linear-attention-dp2-tp2",
    "nucleus-sampling-dp2-tp4",
    "resnet-dp8",
    "gpt2-dropout-dp8",
)


def repeated(binary: Path, *arguments: str | Path) -> command.Run:
    """With the median of each time."""
    runs = [command.run(binary, *arguments) for _ in range(REPEATS)]
    return command.Run(
        runs[0].report,
        statistics.median(run.processor_seconds for run in runs),
        statistics.median(run.wall_seconds for run in runs),
    )


def compare(binary: Path, case: Case, program: Path) -> None:
    """Leaves the lowered text in `program`."""
    lowered = compiler.lower(case, case.mesh, case.batch)
    program.write_text(lowered.as_text(debug_info=True))
    start = compiler.processor_seconds()
    need = compiler.measure(lowered, compiler.options(triton=case.triton))["total_bytes"]
    compiling = compiler.processor_seconds() - start

    def given(step: str, share: float) -> command.Run:
        hardware = f"h100:{compiler.device_count(case.mesh)}"
        memory = f"{round(need * share / 2**20)}MiB"
        return repeated(binary, step, program, "--on", hardware, "--memory", memory)

    estimate, plan = given("estimate", PLENTY), given("plan", SHORTAGE)
    candidates = plan.report["candidates"]
    each = (plan.processor_seconds - estimate.processor_seconds) / candidates
    ratio = compiling / each
    print(
        f"{case.name:26}{compiling:8.2f}{candidates:12}{each * 1000:10.2f}{ratio:8.0f}"
        f"{'' if ratio >= TARGET_RATIO else '  short of the target'}",
        flush=True,
    )


def time_search(binary: Path, program: Path, name: str) -> None:
    search = repeated(binary, "plan", program, "--on", "h100:64")
    print(
        f"{name}: {search.wall_seconds:.2f} s ({search.processor_seconds:.2f} s of processor time)"
        f" for {search.report['candidates']} candidates"
        f"{'' if search.wall_seconds < TARGET_SEARCH_SECONDS else ', short of the target'}"
    )


def print_speeds(binary: Path, others: Sequence[Path]) -> bool:
    """Whether everything could be measured."""
    print(f"Processor time. The target is a ratio of {TARGET_RATIO}.")
    print(f"{'':26}{'XLA, s':>8}{'candidates':>12}{'each, ms':>10}{'ratio':>8}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "lowered.mlir"
        for case in (*map(programs.find, NAMES), LARGE):
            if not compiler.isolated(compare, binary, case, program):
                return False
        print(f"\nA whole search on h100:64. The target is {TARGET_SEARCH_SECONDS} s of wall time.")
        time_search(binary, program, LARGE.name)
    for other in others:
        time_search(binary, other, str(other))
    return True
