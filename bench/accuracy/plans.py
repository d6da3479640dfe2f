"""Carries out the best plan for programs that do not fit, and asks XLA whether they fit then."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from . import command, compiler, editing, programs, store
from .case import Case
from .grid import Grid

GIB = 2**30


@dataclass(frozen=True)
class Trial:
    case: Case
    devices: int
    gibibytes: float  # of each device; less than the case needs as it is


def undonated(case: Case) -> Case:
    return replace(
        case,
        name=f"{case.name}-undonated",
        lower=lambda grid, batch: case.lower(replace(grid, donates=False), batch),
        variants=(),
    )


# None is of the held-out half, since a miss here is there to be looked into.
TRIALS = [
    Trial(programs.find("kalman-filter"), 4, 2.5),
    Trial(programs.find("message-passing"), 4, 6.5),
    Trial(programs.find("nucleus-sampling-dp2-tp4"), 8, 6.0),
    Trial(programs.find("linear-attention-dp2-tp2"), 4, 4.4),
    Trial(programs.find("sorted-experts-dp2-tp4"), 8, 3.0),
    Trial(programs.find("lstm-dp4"), 4, 6.0),
    Trial(undonated(programs.find("fp8-training-fsdp4")), 4, 10.0),
    Trial(programs.find("radiance-field"), 4, 4.4),
    Trial(programs.find("wave-inversion"), 4, 5.0),
]


def compiled_folder(root: Path, case: Case) -> Path:
    half = "calibration" if case in programs.cases("calibration") else "plans"
    folder = store.case_folder(root, half, case.name)
    is_there = (folder / "expect.json").exists()
    if not is_there and not compiler.isolated(compiler.write_case, case, folder):
        sys.exit(f"{case.name} did not compile")
    return folder


def check(binary: Path, trial: Trial, folder: Path, dump: Path | None) -> None:
    """Ends the process with a message unless the plan fits."""
    case, before = trial.case, store.read_json(folder / "expect.json")["total_bytes"]
    hardware = ("--on", f"h100:{trial.devices}", "--memory", f"{trial.gibibytes}GiB")
    program = store.stored(folder / "lowered.mlir")
    report = command.run(binary, "plan", program, *hardware).report
    if not report["plans"]:
        sys.exit(f"{case.name}: no plan was found")
    plan = report["plans"][0]
    capacity = plan["hardware"]["capacity_bytes"]
    if before <= capacity:
        sys.exit(f"{case.name}: it fits as it is, so its plan shows nothing")

    compiler.configure(shardy=True)
    devices = compiler.h100_devices(trial.devices)
    grid = Grid(devices, plan["mesh"] if case.mesh else {}, steps=plan["grad_accum"])
    # What hbmfit takes for the batch may be a multiple of the case's, such as a graph's edges.
    own = command.run(binary, "estimate", program).report["setup"]["batch"]
    batch = case.batch * plan["batch"] // own if own else case.batch
    lowered = case.lower(grid, batch)
    if grid.steps > 1 and lowered.as_text() == case.lower(replace(grid, steps=1), batch).as_text():
        sys.exit(f"{case.name}: the plan splits the batch, which this case's builder cannot do")
    module = compiler.parse_stablehlo(lowered.as_text(debug_info=True))
    editing.apply_plan(module, plan)
    options = compiler.options(triton=case.triton, dump=dump / case.name if dump else None)
    actual = compiler.compile_module(module, devices, options)["total_bytes"]

    total, low, high = (plan["memory"][f"{key}_bytes"] for key in ("total", "low", "high"))
    print(
        f"{case.name} on h100:{trial.devices}, {before / GIB:.2f} GiB as it is\n"
        f"  plan      {plan['summary']} ({plan['verdict']})\n"
        f"  estimate  {total / GIB:.2f} GiB ({low / GIB:.2f} to {high / GIB:.2f}), "
        f"{total / actual - 1:+.1%}{'' if low <= actual <= high else ', out of range'}\n"
        f"  XLA       {actual / GIB:.2f} GiB of {capacity / GIB:.2f}",
        flush=True,
    )
    if actual > capacity:
        sys.exit(f"{case.name}: the plan does not fit")


def check_plans(binary: Path, root: Path, names: Sequence[str], dump: Path | None) -> bool:
    """Whether every plan fits."""
    known = {trial.case.name: trial for trial in TRIALS}
    if unknown := [name for name in names if name not in known]:
        sys.exit(f"no trial is named {unknown[0]}; there are: {', '.join(known)}")
    trials = [known[name] for name in names or known]
    fitting = sum(
        compiler.isolated(check, binary, trial, compiled_folder(root, trial.case), dump)
        for trial in trials
    )
    print(f"{fitting} of {len(trials)} plans fit")
    return fitting == len(trials)
