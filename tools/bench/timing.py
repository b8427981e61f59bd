"""Times one contender's turn."""

from __future__ import annotations

import itertools
import time

import torch
from problem import Run

PAUSE_SECONDS = 0.02
BURST_SECONDS = 0.004
FEWEST_CALLS, MOST_CALLS, LOOP_CALLS = 3, 64, 4
SCALE_OF_UNIT = {"TFLOP/s": 1e12, "GB/s": 1e9}


def seconds_taken(run: Run, repeats: int = 1) -> float:
    """GPU time of one `run`, after an untimed one that also hides the host's launch time."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    run()
    start.record()
    for _ in range(repeats):
        run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / repeats


def figure_of(seconds: float, work: float, unit: str) -> float:
    return seconds * 1e6 if unit == "us" else work / seconds / SCALE_OF_UNIT[unit]


def calls_in_graph(call_seconds: float) -> int:
    return max(FEWEST_CALLS, min(MOST_CALLS, round(BURST_SECONDS / call_seconds)))


def in_turn(runs: list[Run]) -> Run:
    turns = itertools.cycle(runs)
    return lambda: next(turns)()


def after_tiny_kernel(run: Run) -> Run:
    """As in a model, where a call cannot start while the one before it ends."""
    counter = torch.zeros(1, device="cuda")

    def both() -> object:
        counter.add_(1)
        return run()

    return both


class Burst:
    """Several calls in a row, as a CUDA graph or a plain loop. It is repeated for `sustained_seconds`, if any."""

    def __init__(self, run: Run, calls: int, in_graph: bool, sustained_seconds: float = 0) -> None:
        self.run, self.calls = run, calls
        self.graph = self.captured() if in_graph else None
        self.repeats = max(1, round(sustained_seconds / seconds_taken(self.launch))) if sustained_seconds else 1

    def loop(self) -> None:
        for _ in range(self.calls):
            self.run()

    def captured(self) -> torch.cuda.CUDAGraph:
        # torch.cuda.graph() would also collect garbage and empty the allocator, which costs more than the timing.
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        try:
            self.loop()
        finally:
            graph.capture_end()
        return graph

    def launch(self) -> None:
        (self.graph.replay if self.graph else self.loop)()

    def seconds_per_call(self) -> float:
        time.sleep(PAUSE_SECONDS)
        return seconds_taken(self.launch, self.repeats) / self.calls
