"""Checks Moonkiln and its peers on each case, then times them in turn and prints the ratios."""

from __future__ import annotations

import argparse
import importlib
import json
import pkgutil
import sys
from dataclasses import asdict
from pathlib import Path

import operations
import report
import results
from options import make_parser, matches, select_candidates
from problem import COMMON_KEYS, Problem
from supervisor import Supervisor
from worker import Job, Settings

HERE = Path(__file__).resolve().parent


def parse_arguments() -> argparse.Namespace:
    parser = make_parser("bench", __doc__)
    parser.add_argument("workloads", nargs="?", type=Path, default=HERE / "workloads.json", help="the cases")
    parser.add_argument("output", nargs="?", type=Path, help="a JSON file for the results")
    parser.add_argument("--rounds", type=int, default=5, help="rounds whose median counts (default: 5)")
    parser.add_argument("--sustained-rounds", type=int, default=1, help="the same, in cases with seconds (default: 1)")
    parser.add_argument("--timeout", type=float, default=10, help="seconds before a library counts as hung")
    parser.add_argument("--no-check", action="store_true", help="time wrong results too, for experiments")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.sustained_rounds) < 1:
        parser.error("there must be at least 1 round")
    return arguments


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
    for job in jobs:
        if unknown := job.case.keys() - job.problem.keys - COMMON_KEYS:
            raise ValueError(f"{job.operation} does not know {', '.join(sorted(unknown))}, in case {job.case['name']}")
    return jobs


def main() -> int:
    arguments = parse_arguments()
    try:
        jobs, candidates = select_jobs(arguments), select_candidates(arguments)
    except (OSError, ValueError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2

    settings = Settings(
        candidates, arguments.peer, arguments.rounds, arguments.sustained_rounds, not arguments.no_check
    )
    method = {"workloads": arguments.workloads.stem, "rounds": settings.rounds, "checked": settings.check}
    supervisor = Supervisor(jobs, settings, arguments.timeout)
    rows: list[results.Row] = []
    for row in supervisor.rows():
        if not rows:
            print(", ".join(f"{key} {value}" for key, value in supervisor.machine.items()))
        report.print_row(row)
        rows.append(row)
        if arguments.output:  # after each case, so that a kill loses little
            results.save(arguments.output, supervisor.machine, **method, speed=[asdict(each) for each in rows])
    report.print_means(rows)
    if not settings.check:
        print("Results were NOT checked.")
    return 1 if any(row.has_failure() for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
