"""Runs the benchmarks behind docs/performance.md, and rewrites that page's tables and plots.

Each section's raw results are saved as soon as it ends, and a section that fails does not stop the
others. A page only ever shows results from one machine. Run it while the machine is otherwise idle.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

from reporting import machine, page
from reporting.results import Result, ResultFolder
from reporting.runner import ROOT, ReportError, Runner, check_needs
from reporting.sections import SECTIONS

MANUAL_PAGE = ROOT / "docs/performance.md"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"default: all of {', '.join(SECTIONS)}")
    parser.add_argument("--bin", type=Path, default=ROOT / "build/bin", help="f8c's programs")
    parser.add_argument(
        "--results", type=Path, help="default: build/benchmarks, or its subfolder quick"
    )
    parser.add_argument(
        "--page",
        type=Path,
        default=MANUAL_PAGE,
        help="starts as a copy of docs/performance.md if missing; the plots go beside it",
    )
    parser.add_argument("--render-only", action="store_true", help="use only the saved results")
    parser.add_argument("--quick", action="store_true", help="toy sizes, as a smoke test")
    args = parser.parse_args()
    if unknown := [name for name in args.sections if name not in SECTIONS]:
        parser.error(f"expected sections among {', '.join(SECTIONS)}, but got '{unknown[0]}'")
    if args.render_only and args.sections:
        parser.error("--render-only uses every saved section, so it takes no section names")
    args.results = args.results or ROOT / "build/benchmarks" / ("quick" if args.quick else "")
    return args


def check_one_machine(args: argparse.Namespace, machines: dict[str, str]) -> None:
    """Raises unless the page could show the results of `machines`, which is keyed by section."""
    if not machines:
        raise ReportError(f"there are no saved results in {args.results}")
    is_in_manual = args.page.resolve().parent == MANUAL_PAGE.parent
    if is_in_manual and any(machine.TOY_SIZES in each for each in machines.values()):
        raise ReportError("results of --quick must stay out of docs/; give --page another folder")
    page.check_one_machine(args.page, machines)


def measure(names: list[str], here: str, args: argparse.Namespace) -> list[str]:
    """Runs those sections and saves their results. Returns the names of any that failed."""
    failed = []
    for name in names:
        print(f"== {name}", flush=True)
        began = time.monotonic()
        try:
            with tempfile.TemporaryDirectory() as scratch:
                runner = Runner(args.bin.resolve(), Path(scratch), args.quick)
                data = SECTIONS[name].measure(runner)
                ResultFolder(args.results).save(name, Result(here, data, runner.plots()))
        except (Exception, SystemExit):
            traceback.print_exc()
            failed.append(name)
        outcome = "FAILED after" if name in failed else "took"
        print(f"== {name} {outcome} {time.monotonic() - began:.0f} s", flush=True)
    return failed


def report(args: argparse.Namespace) -> None:
    if not args.page.exists():
        args.page.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(MANUAL_PAGE, args.page)
    folder, failed = ResultFolder(args.results), []

    if not args.render_only:
        # Some programs would choose a GPU if they saw one.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        names = list(dict.fromkeys(args.sections or SECTIONS))
        check_needs(args.bin, [SECTIONS[name] for name in names])
        here = machine.describe(args.bin, args.quick)
        saved = {name: each.machine for name, each in folder.load(SECTIONS).items()}
        check_one_machine(args, saved | dict.fromkeys(names, here))
        args.results.mkdir(parents=True, exist_ok=True)
        failed = measure(names, here, args)

    results = folder.load(SECTIONS)
    check_one_machine(args, {name: each.machine for name, each in results.items()})
    page.rewrite(args.page, results)
    print(f"Wrote to {args.page}: {', '.join(results)}")
    if failed:
        raise ReportError(f"these sections failed, and can be run again: {' '.join(failed)}")


if __name__ == "__main__":
    try:
        report(parse())
    except (ReportError, OSError) as error:
        sys.exit(f"error: {error}")
