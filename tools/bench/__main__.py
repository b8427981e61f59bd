"""Checks Moonkiln and its peers on each case, then times them in turn and prints the ratios."""

from __future__ import annotations

import argparse
import importlib
import json
import pkgutil
import sys
from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path

import operations
import report
import table
from library import BEST, Candidate, Library
from problem import Problem
from results import FORMAT_VERSION, Row
from supervisor import Supervisor
from worker import Job, Settings

HERE = Path(__file__).resolve().parent


def comma_list(text: str) -> list[str]:
    return text.split(",")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench", description=__doc__, epilog="A LIST is separated by commas; names in it may use * and ?."
    )
    parser.add_argument("workloads", nargs="?", type=Path, default=HERE / "workloads.json", help="the cases")
    parser.add_argument("output", nargs="?", type=Path, help="a JSON file for the results")
    for flag, meaning in {
        "--library": "builds of a bundle to compare (default: the kit's libmoonkiln.so, or libtcgen05.so)",
        "--family": f"instruction families to force in turn; '{BEST}' leaves the choice to dispatch",
        "--kernel": "kernels to force in turn, each on the cases that it fits",
        "--op": "operations to run (default: all)",
        "--case": "cases to run (default: all)",
        "--peer": "peers to run (default: all), or 'none'",
    }.items():
        parser.add_argument(flag, type=comma_list, action="extend", default=[], metavar="LIST", help=meaning)
    parser.add_argument("--header", type=Path, help="the libraries' moonkiln.h (default: beside each, or in the kit)")
    parser.add_argument("--rounds", type=int, default=5, help="rounds whose median counts (default: 5)")
    parser.add_argument("--timeout", type=float, default=10, help="seconds before a candidate counts as hung")
    parser.add_argument("--no-check", action="store_true", help="time wrong results too, for experiments")
    parser.add_argument("--table", action="store_true", help="end with each case and its best peer, in Markdown")
    return parser.parse_args()


def matches(name: str, patterns: list[str]) -> bool:
    return not patterns or any(fnmatch(name, pattern) for pattern in patterns)


def problem_of(operation: str) -> type[Problem]:
    module = importlib.import_module(f"operations.{operation}")
    classes = (value for value in vars(module).values() if isinstance(value, type) and issubclass(value, Problem))
    return next(problem for problem in classes if problem.__module__ == module.__name__)


def select_jobs(arguments: argparse.Namespace) -> list[Job]:
    workloads = json.loads(arguments.workloads.read_text())
    jobs = []
    for module in pkgutil.iter_modules(operations.__path__):
        if matches(module.name, arguments.op):
            problem = problem_of(module.name)
            cases = [case for key in dict.fromkeys([problem.workloads, module.name]) for case in workloads.get(key, [])]
            chosen = (case for case in cases if problem.takes(case) and matches(case["name"], arguments.case))
            jobs += [Job(module.name, problem, case) for case in chosen]
    if not jobs:
        raise ValueError(f"no case in {arguments.workloads} matches --op and --case")
    return jobs


def select_candidates(arguments: argparse.Namespace) -> list[Candidate]:
    wants_tcgen05 = any("tcgen05" in name for name in arguments.family + arguments.kernel)
    in_kit = HERE.parent / ("libtcgen05.so" if wants_tcgen05 else "libmoonkiln.so")
    paths = [Path(path) for path in arguments.library] or [in_kit]
    stems_differ = len({path.stem for path in paths}) == len(paths)
    candidates = []
    for path in paths:
        name = path.stem.removeprefix("lib") if stems_differ else str(path)
        headers = (path.with_suffix(".h"), path.with_name("moonkiln.h"), HERE.parent / "moonkiln.h")
        try:
            library = Library(path, arguments.header or next(filter(Path.exists, headers), headers[1]))
        except OSError as error:
            print(f"bench: leaving out {path}: {error}", file=sys.stderr)
            continue
        for family in arguments.family or ([] if arguments.kernel else [BEST]):
            candidates.append(Candidate(name if family == BEST else f"{name}:{family}", library, family=family))
        for kernel in library.kernels:
            if arguments.kernel and matches(kernel, arguments.kernel):
                candidates.append(Candidate(f"{name}:{kernel}" if len(paths) > 1 else kernel, library, kernel=kernel))
    if not candidates:
        raise ValueError("no candidate to run")
    return candidates


def save(path: Path, machine: dict[str, str], settings: Settings, rows: list[Row]) -> None:
    results = {
        "version": FORMAT_VERSION,
        "machine": machine,
        "checked": settings.check,
        "rounds": settings.rounds,
        "rows": [asdict(row) for row in rows],
        "summary": report.summarise(rows),
    }
    path.write_text(json.dumps(results, indent=1) + "\n")


def main() -> int:
    arguments = parse_arguments()
    try:
        if arguments.rounds < 1:
            raise ValueError("--rounds must be at least 1")
        jobs = select_jobs(arguments)
        settings = Settings(
            select_candidates(arguments), arguments.peer or ["*"], arguments.rounds, not arguments.no_check
        )
    except (OSError, ValueError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2

    supervisor = Supervisor(jobs, settings, arguments.timeout)
    rows: list[Row] = []
    for row in supervisor.rows():
        if not rows:
            print(", ".join(f"{key} {value}" for key, value in supervisor.machine.items()))
        report.add_estimates(row)
        report.print_row(row)
        rows.append(row)
        if arguments.output:
            save(arguments.output, supervisor.machine, settings, rows)  # after each case, so a kill loses little
    report.print_summary(rows)
    if arguments.table:
        try:
            print("\n" + table.to_markdown(table.compare(rows)), end="")
        except ValueError as error:
            print(f"bench: {error}", file=sys.stderr)
            return 1
    if not settings.check:
        print("Results were NOT checked.")
    return 1 if any(row.has_failure() for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
