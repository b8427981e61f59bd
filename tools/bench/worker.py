"""The process that uses the GPU: for each case it checks every contender, then times those that were right."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import partial
from multiprocessing.connection import Connection

import timing
import torch
from library import Candidate, NotServedError
from problem import UNITS, Case, Problem, Run
from results import Entry, Row


@dataclass
class Job:
    operation: str
    problem: type[Problem]
    case: Case
    barred: dict[str, str] = field(default_factory=dict)
    """Contenders that crashed or hung an earlier worker, and how."""


@dataclass
class Settings:
    candidates: list[Candidate]
    peers: list[str]
    rounds: int
    check: bool


@dataclass
class Running:
    """Tells the supervisor whom to blame if nothing more is heard. No contender means the case's own set-up."""

    contender: str | None
    is_peer: bool = True


def describe(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


class Contest:
    """All contenders on one case."""

    def __init__(self, job: Job, settings: Settings, supervisor: Connection) -> None:
        self.job, self.settings, self.supervisor = job, settings, supervisor
        self.row = Row(job.operation, job.case["name"])
        self.runs: dict[str, Run] = {}

    @contextmanager
    def turn_of(self, name: str) -> Iterator[None]:
        """An error in the block ends only this contender."""
        entry = self.row.entries[name]
        self.supervisor.send(Running(name, entry.is_peer))
        try:
            yield
        except NotServedError as reason:
            entry.skipped = str(reason)
        except Exception as error:
            entry.failed = describe(error)
            self.runs.pop(name, None)
        torch.cuda.synchronize()  # raises if the context is lost, and the supervisor starts another worker

    def enter(self, problem: Problem, name: str, set_up: Callable[[], Run], is_peer: bool) -> None:
        self.row.entries[name] = Entry(is_peer, failed=self.job.barred.get(name))
        if name in self.job.barred:
            return
        with self.turn_of(name):
            run = set_up()
            result = run()
            torch.cuda.synchronize()
            if self.settings.check:
                problem.check(result)
            self.runs[name] = run

    def make_bursts(self, in_graph: bool) -> dict[str, timing.Burst]:
        first_times, bursts = [], {}
        for name, run in list(self.runs.items()):
            with self.turn_of(name):
                first_times.append(timing.seconds_taken(run))
        calls = timing.calls_in_graph(min(first_times, default=1)) if in_graph else timing.LOOP_CALLS
        for name, run in list(self.runs.items()):
            with self.turn_of(name):
                bursts[name] = timing.Burst(run, calls, in_graph)
        return bursts

    def time(self, problem: Problem) -> None:
        bursts = self.make_bursts(problem.in_graph)
        samples: dict[str, list[float]] = {name: [] for name in bursts}
        for _ in range(self.settings.rounds):
            for name in list(self.runs):
                with self.turn_of(name):
                    samples[name].append(bursts[name].seconds_per_call())
        for name in self.runs:
            seconds, entry = statistics.median(samples[name]), self.row.entries[name]
            entry.microseconds = seconds * 1e6
            entry.rate = problem.work / seconds / UNITS[problem.unit]
            entry.spread = max(samples[name]) / min(samples[name]) - 1

    def hold(self) -> Row:
        self.supervisor.send(Running(None))
        torch.manual_seed(0)
        problem = self.job.problem(self.job.case)
        self.row.unit = problem.unit
        torch.cuda.synchronize()
        for candidate in self.settings.candidates:
            candidate.last_kernel = None
            self.enter(problem, candidate.name, partial(problem.moonkiln, candidate), is_peer=False)
            self.row.entries[candidate.name].kernel = candidate.last_kernel
        for name, set_up in problem.peers().items():
            if any(fnmatch(name, pattern) for pattern in self.settings.peers):
                self.enter(problem, name, set_up, is_peer=True)
        self.time(problem)
        self.supervisor.send(Running(None))
        return self.row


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
    except Exception as error:
        supervisor.send(describe(error))
