"""Times contenders in turn, so that all of them meet the same clocks and temperature."""

from __future__ import annotations

import time

import torch
from problem import Run

PAUSE_SECONDS = 0.02
BURST_SECONDS = 0.004
FEWEST_CALLS, MOST_CALLS, LOOP_CALLS = 3, 16, 4


def seconds_taken(run: Run) -> float:
    """GPU time of one `run`, after an untimed one that also hides the host's launch time."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    run()
    start.record()
    run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def calls_in_graph(call_seconds: float) -> int:
    return max(FEWEST_CALLS, min(MOST_CALLS, round(BURST_SECONDS / call_seconds)))


class Burst:
    """Several calls in a row, as a CUDA graph or a plain loop."""

    def __init__(self, run: Run, calls: int, in_graph: bool) -> None:
        self.run = run
        self.calls = calls
        self.graph: torch.cuda.CUDAGraph | None = None
        if in_graph:
            # torch.cuda.graph() would also collect garbage and empty the allocator, which costs more than the timing.
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin()
            try:
                self.loop()
            finally:
                graph.capture_end()
            self.graph = graph

    def loop(self) -> None:
        for _ in range(self.calls):
            self.run()

    def seconds_per_call(self) -> float:
        time.sleep(PAUSE_SECONDS)
        return seconds_taken(self.graph.replay if self.graph else self.loop) / self.calls
