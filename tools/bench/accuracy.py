"""Measures the RMS error of attention against fp64, for Moonkiln and its peers on the same inputs."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from library import Candidate, NotServedError
from options import make_parser, matches, select_candidates
from package import Package
from peers import SDPA_BACKENDS, sdpa
from problem import DTYPES, poisoned
from results import save
from worker import describe, machine

KEYS = 2048
CASES = [
    (128, "bf16", 1),
    (128, "bf16", 1.5),
    (128, "bf16", 2),
    (128, "bf16", 4),
    (64, "bf16", 2),
    (256, "bf16", 2),
    (128, "f16", 2),
]
"""The head dim, the dtype, and the deviation of q, k and v. That of the logits is its square."""

Results = dict[str, torch.Tensor]
Errors = dict[str, float]
Attend = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


def exact_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    grouped = q.unflatten(2, (k.shape[2], -1))
    scores = torch.einsum("bqhgd,bkhd->bhgqk", grouped, k) * q.shape[-1] ** -0.5
    if causal:
        hidden = torch.ones(scores.shape[-2:], dtype=torch.bool, device="cuda").triu(1)
        scores = scores.masked_fill(hidden, float("-inf"))
    return torch.einsum("bhgqk,bkhd->bqhgd", scores.softmax(-1), v).flatten(2, 3)


class Trial(ABC):
    """One case of one operation, in which every contender gets the same rounded inputs."""

    causal: bool
    query_shape: tuple[int, int, int]
    key_shape: tuple[int, int, int]

    def __init__(self, dim: int, dtype: torch.dtype, deviation: float) -> None:
        self.q, self.k, self.v = (
            (deviation * torch.randn(*shape, dim, device="cuda")).to(dtype)
            for shape in (self.query_shape, self.key_shape, self.key_shape)
        )
        self.dout = torch.randn(self.q.shape, device="cuda").to(dtype)
        self.exact = self.results_of(partial(exact_attention, causal=self.causal), torch.float64)

    @abstractmethod
    def results_of(self, attend: Attend, dtype: torch.dtype) -> Results: ...

    @abstractmethod
    def library(self, candidate: Candidate) -> Results: ...

    @abstractmethod
    def package(self, mk: ModuleType) -> Results: ...

    def moonkiln(self, candidate: Candidate | Package) -> Results:
        return self.package(candidate.functions) if isinstance(candidate, Package) else self.library(candidate)

    def peer(self, name: str) -> Results:
        return self.results_of(partial(sdpa, name, causal=self.causal), self.q.dtype)

    def errors(self, results: Results) -> Errors:
        """Each as a share of the exact result's own RMS."""
        return {name: float((results[name] - exact).norm() / exact.norm()) for name, exact in self.exact.items()}


class Training(Trial):
    """Forward and backward. The gradients start from the contender's own out and LSE."""

    causal = True
    query_shape = key_shape = (4, KEYS, 8)

    def results_of(self, attend: Attend, dtype: torch.dtype) -> Results:
        leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in (self.q, self.k, self.v)]
        out = attend(*leaves)
        dq, dk, dv = torch.autograd.grad(out, leaves, self.dout.to(dtype))
        return {"out": out.detach(), "dq": dq, "dk": dk, "dv": dv}

    def library(self, candidate: Candidate) -> Results:
        batch, tokens, heads = self.query_shape
        out, dq, dk, dv = (poisoned(*self.q.shape, dtype=self.q.dtype) for _ in range(4))
        lse = poisoned(batch, heads, tokens, dtype=torch.float32)
        forward = {"q": self.q, "k": self.k, "v": self.v, "out": out, "lse": lse, "causal": True}
        gradients = {"dq": dq, "dk": dk, "dv": dv}
        calls = {
            "attention_forward": forward,
            "attention_backward": {"forward": forward, "dout": self.dout} | gradients,
        }
        candidate.run_in_order(calls)
        return {"out": out} | gradients

    def package(self, mk: ModuleType) -> Results:
        return self.results_of(partial(mk.attention, causal=True), self.q.dtype)


class Decode(Trial):
    """One new token. The batch is large, so that the RMS is over enough rows."""

    causal = False
    query_shape, key_shape = (64, 1, 32), (64, KEYS, 4)

    def results_of(self, attend: Attend, dtype: torch.dtype) -> Results:
        return {"out": attend(self.q.to(dtype), self.k.to(dtype), self.v.to(dtype))}

    def library(self, candidate: Candidate) -> Results:
        out = poisoned(*self.q.shape, dtype=self.q.dtype)
        candidate.run_in_order({"attention_decode": {"attention": {"q": self.q, "k": self.k, "v": self.v, "out": out}}})
        return {"out": out}

    def package(self, mk: ModuleType) -> Results:
        return {"out": mk.decode(self.q, self.k, self.v, None)}


TRIALS: dict[str, type[Trial]] = {"attention": Training, "decode": Decode}


def measure(trial: Trial, contenders: Mapping[str, Callable[[], Results]]) -> Iterator[tuple[str, Errors]]:
    for name, compute in contenders.items():
        try:
            yield name, trial.errors(compute())
        except NotServedError:
            continue


def print_row(row: dict[str, Any]) -> None:
    print("{operation} {case}".format(**row))
    width = max(map(len, row["peers"] | row["moonkiln"]), default=0)
    for name, errors in row["peers"].items():
        print(f"  {name:{width}}", *(f"{result} {error:.3e}{'':8}" for result, error in errors.items()))
    for name, errors in row["moonkiln"].items():
        least = {result: min((peer[result] for peer in row["peers"].values()), default=torch.nan) for result in errors}
        print(f"  {name:{width}}", *(f"{key} {error:.3e} {error / least[key]:5.3f} x" for key, error in errors.items()))


def main() -> int:
    parser = make_parser("accuracy", __doc__)
    parser.add_argument("output", nargs="?", type=Path, help="a JSON file for the results")
    arguments = parser.parse_args()
    try:
        candidates = select_candidates(arguments)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    cases = {f"d{dim}-{dtype}-std{deviation:g}": (dim, DTYPES[dtype], deviation) for dim, dtype, deviation in CASES}
    chosen = [
        (op, case) for op in TRIALS for case in cases if matches(op, arguments.op) and matches(case, arguments.case)
    ]
    if not chosen:
        parser.error(f"nothing matches --op ({', '.join(TRIALS)}) and --case ({', '.join(cases)})")

    print("RMS error over the RMS of the fp64 result, and its ratio to that of the most exact peer")
    rows, failed = [], False
    for operation, case in chosen:
        torch.manual_seed(0)
        trial = TRIALS[operation](*cases[case])
        peers = {name: partial(trial.peer, name) for name in SDPA_BACKENDS if matches(name, arguments.peer)}
        ours = {candidate.name: partial(trial.moonkiln, candidate) for candidate in candidates}
        try:
            measured = {"peers": dict(measure(trial, peers)), "moonkiln": dict(measure(trial, ours))}
        except (RuntimeError, ValueError) as error:
            print(f"{operation} {case}  FAILED: {describe(error)}")
            failed = True
            continue
        rows.append({"operation": operation, "case": case} | measured)
        print_row(rows[-1])
    if arguments.output:
        save(arguments.output, machine(), accuracy=rows)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
