"""The process that uses the GPU: for each case it checks every contender, then times those that were right."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection

import recorded
import timing
import torch
import yardsticks
from library import Candidate, NotServedError
from options import matches
from package import Package
from problem import Case, Problem, Run
from results import Entry, Row

STANDS_IN_FOR = {"fa2": "cudnn"}
"""A peer that is always the slower of two runs only where the other does not, unless it is asked for."""
RECORDED_ON = (9, 0)
"""Scaling cannot carry a figure to another generation of GPU."""


@dataclass
class Job:
    operation: str
    problem: type[Problem]
    case: Case
    barred: dict[str, str] = field(default_factory=dict)
    """Contenders that crashed or hung an earlier worker, and how."""


@dataclass
class Settings:
    candidates: list[Candidate | Package]
    peers: list[str]
    rounds: int
    sustained_rounds: int
    check: bool


@dataclass
class Running:
    """Tells the supervisor whom to blame if nothing more is heard. No contender means the case's own set-up."""

    contender: str | None
    may_compile: bool = True


def describe(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def set_up_peer(name: str, problem: Problem) -> Run:
    return problem.peers()[name]()


class Contest:
    """All contenders on one case."""

    def __init__(self, job: Job, settings: Settings, supervisor: Connection) -> None:
        self.job, self.settings, self.supervisor = job, settings, supervisor
        self.row = Row(job.operation, job.case["name"], job.problem.title)
        self.runs: dict[str, Run] = {}
        self.layers: list[Problem] = []

    @contextmanager
    def turn_of(self, name: str) -> Iterator[None]:
        """An error in the block ends only this contender."""
        entry = self.row.entries[name]
        self.supervisor.send(Running(name, may_compile=entry.is_peer or name == Package.name))
        try:
            yield
        except NotServedError as reason:
            entry.skipped = str(reason)
        except Exception as error:
            entry.failed = describe(error)
            self.runs.pop(name, None)
        torch.cuda.synchronize()  # raises if the context is lost, and the supervisor starts another worker

    def enter(self, problem: Problem, name: str, set_up: Callable[[Problem], Run], is_peer: bool) -> None:
        self.row.entries[name] = Entry(is_peer, failed=self.job.barred.get(name))
        if name in self.job.barred:
            return
        with self.turn_of(name):
            run = timing.in_turn([set_up(layer) for layer in self.layers])
            result = run()
            torch.cuda.synchronize()
            if self.settings.check:
                problem.check(result)
            self.runs[name] = timing.after_tiny_kernel(run) if self.job.case.get("between") else run

    def make_bursts(self, in_graph: bool) -> dict[str, timing.Burst]:
        first_times, bursts = [], {}
        for name, run in list(self.runs.items()):
            with self.turn_of(name):
                first_times.append(timing.seconds_taken(run))
        calls = timing.calls_in_graph(min(first_times, default=1)) if in_graph else timing.LOOP_CALLS
        for name, run in list(self.runs.items()):
            with self.turn_of(name):
                bursts[name] = timing.Burst(run, calls, in_graph, self.job.case.get("seconds", 0))
        return bursts

    def time(self, problem: Problem) -> None:
        bursts = self.make_bursts(problem.in_graph)
        samples: dict[str, list[float]] = {name: [] for name in bursts}
        for _ in range(self.settings.sustained_rounds if self.job.case.get("seconds") else self.settings.rounds):
            for name in list(self.runs):
                with self.turn_of(name):
                    samples[name].append(bursts[name].seconds_per_call())
        for name in self.runs:
            seconds, entry = statistics.median(samples[name]), self.row.entries[name]
            entry.microseconds = seconds * 1e6
            entry.figure = timing.figure_of(seconds, problem.work, problem.unit)
            entry.spread = max(samples[name]) / min(samples[name]) - 1

    def enter_candidate(self, problem: Problem, candidate: Candidate | Package) -> None:
        if isinstance(candidate, Package):
            return self.enter(problem, candidate.name, lambda layer: candidate.prepare(layer.package), is_peer=False)
        candidate.last_kernel = None
        self.enter(problem, candidate.name, lambda layer: layer.library(candidate), is_peer=False)
        self.row.entries[candidate.name].kernel = candidate.last_kernel

    def enter_peers(self, problem: Problem) -> None:
        for name in problem.peers():
            is_needless = not self.settings.peers and STANDS_IN_FOR.get(name) in self.runs
            if matches(name, self.settings.peers) and not is_needless:
                self.enter(problem, name, partial(set_up_peer, name), is_peer=True)

    def estimate_absent_peers(self, problem: Problem) -> None:
        row = self.row
        if row.figures(of_peers=False) and torch.cuda.get_device_capability() == RECORDED_ON:
            measured = row.figures(of_peers=True)
            row.estimates = recorded.estimates(row.operation, row.case, row.unit, measured, yardsticks.measure)
        for name in problem.anchors_only:
            row.entries.pop(name, None)
            row.estimates.pop(name, None)

    def hold(self) -> Row:
        self.supervisor.send(Running(None))
        torch.manual_seed(0)
        problem = self.job.problem(self.job.case)
        self.row.unit, self.row.mode = problem.unit, problem.mode
        self.layers = problem.layers(timing.MOST_CALLS)
        torch.cuda.synchronize()
        for candidate in self.settings.candidates:
            self.enter_candidate(problem, candidate)
        if self.runs:
            self.enter_peers(problem)
            self.time(problem)
        self.supervisor.send(Running(None))
        self.estimate_absent_peers(problem)
        return self.row


def make_room() -> None:
    """The allocator keeps the memory of old graphs, and cannot give it back in the middle of a capture."""
    free, total = torch.cuda.mem_get_info()
    if free < total / 2:
        torch.cuda.empty_cache()


def machine() -> dict[str, str]:
    return {
        "gpu": torch.cuda.get_device_name(),
        "torch": str(torch.__version__),
        "cuda": str(torch.version.cuda),
        "cudnn": str(torch.backends.cudnn.version()),
    }


def work(jobs: list[Job], settings: Settings, supervisor: Connection) -> None:
    """Sends the machine's description, then a Row for each job in order; or, as a string, the error that ended it."""
    try:
        supervisor.send(machine())
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
        for job in jobs:
            supervisor.send(Contest(job, settings, supervisor).hold())
            make_room()
    except Exception as error:
        supervisor.send(describe(error))
