"""How fast this card computes and reads, for scaling recorded figures where none of a case's peers can run."""

from __future__ import annotations

import statistics
from functools import cache, partial

import peers
import timing
import torch
from problem import Run, normal

ROUNDS = 5


def measured(run: Run, work: float, unit: str) -> float:
    burst = timing.Burst(run, timing.calls_in_graph(timing.seconds_taken(run)), in_graph=True)
    return timing.figure_of(statistics.median(burst.seconds_per_call() for _ in range(ROUNDS)), work, unit)


@cache
def cublas() -> float:
    size = 8192
    a, b = (normal(size, size, dtype=torch.bfloat16) for _ in range(2))
    return measured(partial(torch.mm, a, b.T), 2 * size**3, "TFLOP/s")


@cache
def read() -> float:
    """cuDNN's decode over a large cache, which is recorded within 1% of a plain read."""
    q = normal(16, 1, 32, 128, dtype=torch.bfloat16)
    k, v = (normal(16, 8192, 8, 128, dtype=torch.bfloat16) for _ in range(2))
    return measured(partial(peers.sdpa, "cudnn", q, k, v), k.nbytes + v.nbytes, "GB/s")


def measure(name: str) -> float:
    return {"cublas": cublas, "read": read}[name]()
