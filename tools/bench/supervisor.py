"""Keeps a run going. A faulting kernel ruins its process's CUDA context and a hung one never returns, so the GPU work
is done in a child, which is replaced when that happens. The child is forked, to import PyTorch only once.
"""

from __future__ import annotations

import multiprocessing
from collections import Counter
from collections.abc import Iterator
from multiprocessing.connection import Connection

from results import Row
from worker import Job, Running, Settings, work

COMPILE_SECONDS = 120  # peers, references and the package may load or compile code on first use
CRASHES_ALLOWED = 3


class WorkerLostError(Exception):
    pass


class Supervisor:
    def __init__(self, jobs: list[Job], settings: Settings, timeout: float) -> None:
        self.jobs, self.settings, self.timeout = list(jobs), settings, timeout
        self.machine: dict[str, str] = {}
        self.running = Running(None)
        self.crashes: Counter[str] = Counter()

    def rows(self) -> Iterator[Row]:
        context = multiprocessing.get_context("fork")
        while self.jobs:
            ours, theirs = context.Pipe(duplex=False)
            worker = context.Process(target=work, args=(self.jobs, self.settings, theirs))
            worker.start()
            theirs.close()
            try:
                yield from self.listen(ours)
            except WorkerLostError as reason:
                yield from self.blame(str(reason))
            finally:
                worker.kill()
                worker.join()

    def listen(self, worker: Connection) -> Iterator[Row]:
        self.running = Running(None)
        while self.jobs:
            seconds = COMPILE_SECONDS if self.running.may_compile else self.timeout
            if not worker.poll(seconds):
                raise WorkerLostError(f"no answer in {seconds:g} s")
            try:
                message = worker.recv()
            except EOFError:
                raise WorkerLostError("the process crashed") from None
            if isinstance(message, Running):
                self.running = message
            elif isinstance(message, Row):
                self.jobs.pop(0)
                yield message
            elif isinstance(message, dict):
                self.machine = message
            else:
                raise WorkerLostError(message)

    def blame(self, reason: str) -> Iterator[Row]:
        """Arranges for the next worker to go on without whatever ended this one."""
        contender = self.running.contender
        if not self.machine:
            raise SystemExit(f"bench: cannot use the GPU: {reason}")
        if contender is None or contender in self.jobs[0].barred:
            job = self.jobs.pop(0)
            yield Row(job.operation, job.case["name"], job.problem.title, failed=reason)
            return
        self.jobs[0].barred[contender] = reason
        self.crashes[contender] += 1
        if self.crashes[contender] >= CRASHES_ALLOWED:
            for job in self.jobs[1:]:
                job.barred[contender] = f"not run after {CRASHES_ALLOWED} crashes"
