"""Usage: python -m bench.accuracy STEP ..., or through bench/accuracy/run."""

import argparse
import json
import sys
from pathlib import Path

from . import frozen, report, store

DEFAULT_DATA = Path(__file__).parents[2] / "build" / "accuracy" / "cases"


def compile_missing(root: Path, halves: list[str], names: list[str]) -> bool:
    from . import compiler, programs  # `report` runs without JAX
    from .programs.published import TORCH_ENVIRONMENT

    again = [programs.find(name) for name in names]
    has_torch = TORCH_ENVIRONMENT.exists()
    if not has_torch:
        print("Leaving out PyTorch's programs: `make build-envs/torch.stamp`.", file=sys.stderr)
    failed = []
    for half in halves:
        for case in programs.cases(half, pytorch=has_torch):
            folder = store.case_folder(root, half, case.name)
            wanted = case in again if names else not (folder / "expect.json").exists()
            if wanted and not compiler.isolated(compiler.write_case, case, folder):
                failed.append(case.name)
    if failed:
        print(f"did not compile: {', '.join(failed)}", file=sys.stderr)
    return not failed


def examine(options: argparse.Namespace) -> bool:
    """The steps that take one program, by its name or its file."""
    from . import compiler, passes, programs

    path, folder = Path(options.program), options.folder
    program = path if path.is_file() else programs.find(options.program)
    if folder and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        sys.exit(f"{folder}: the dump needs a new or empty folder")
    if options.step == "passes":
        return passes.compare(options.binary, program, folder)
    triton = not options.no_triton and (isinstance(program, Path) or program.triton)
    print(json.dumps(compiler.dump(program, folder, triton=triton), indent=1))
    return True


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/accuracy/run")
    steps = parser.add_subparsers(dest="step", required=True)
    compiling = steps.add_parser("compile", help="compile the cases that are not there yet")
    compiling.add_argument("names", nargs="*", help="compile these, even if they are there")
    dumping = steps.add_parser("dump", help="compile one case, keeping the result of every pass")
    comparing = steps.add_parser("passes", help="name the first pass that differs from XLA's")
    for step in (dumping, comparing):
        step.add_argument("program", help="the name of a case, or a file of StableHLO text")
    dumping.add_argument("folder", type=Path)
    dumping.add_argument("--no-triton", action="store_true", help="send every matmul to cuBLAS")
    comparing.add_argument("--dump", dest="folder", type=Path, help="a folder for XLA's dump")
    reporting = steps.add_parser("report", help="hold hbmfit's estimates against the compiler")
    planning = steps.add_parser("plans", help="carry out hbmfit's plans, and compile the results")
    timing = steps.add_parser("speed", help="time hbmfit's search beside the compiler")
    freezing = steps.add_parser("frozen", help="show that no estimate has changed")
    for step in (comparing, reporting, planning, timing, freezing):
        step.add_argument("binary", type=Path)
    freezing.add_argument("--outside", type=Path, help="the folder of outside programs")
    freezing.add_argument("--write", action="store_true", help="freeze the present estimates")
    planning.add_argument("names", nargs="*", help="default: every trial")
    planning.add_argument("--dump", type=Path, help="a folder for XLA's dumps")
    timing.add_argument("programs", nargs="*", type=Path, help="more to search on h100:64")
    for step in (compiling, reporting, planning):
        step.add_argument("--data", type=Path, default=DEFAULT_DATA)
    for step in (compiling, reporting):
        step.add_argument("--half", choices=store.HALVES, help="default: both")
    return parser.parse_args()


def main() -> bool:
    options = parse_arguments()
    if "binary" in options and not options.binary.is_file():
        sys.exit(f"{options.binary}: no such file")
    if "program" in options:
        return examine(options)
    if options.step == "frozen":
        lowered = DEFAULT_DATA.with_name("lowered")
        return frozen.check(options.binary, lowered, options.outside, write=options.write)
    if options.step == "plans":
        from . import plans

        return plans.check_plans(options.binary, options.data, options.names, options.dump)
    if options.step == "speed":
        from . import speed

        return speed.print_speeds(options.binary, options.programs)
    halves = [options.half] if options.half else list(store.HALVES)
    if options.step == "compile":
        return compile_missing(options.data, halves, options.names)
    return report.print_report(options.binary, options.data, halves)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
