"""The packed-sequence helpers. Bytes count what an op must read and write, each once."""

from __future__ import annotations

from typing import Any

import torch
from library import Candidate
from problem import DTYPES, Case, Problem, Run, WrongResultError, normal

RANKS = 4


def random_lengths(sequences: int, tokens: int, multiple: int) -> torch.Tensor:
    cuts = torch.randint(tokens // multiple + 1, (sequences + 1,), device="cuda").sort().values
    cuts[0], cuts[-1] = 0, tokens // multiple
    return cuts.diff() * multiple


def summed(lengths: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()


class Thd(Problem):
    """Each method named after an op sets up its fields, `expected` and `work`."""

    title = "THD helpers"
    workloads = "thd"
    keys = {"op", "sequences", "tokens", "heads", "dim", "dtype", "padded"}
    unit = "GB/s"

    def __init__(self, case: Case) -> None:
        self.op: str = case["op"]
        self.tokens: int = case["tokens"]
        self.heads: int = case.get("heads", 0)
        self.dim: int = case.get("dim", 0)
        self.dtype = DTYPES[case.get("dtype", "bf16")]
        self.padded: bool = case.get("padded", False)
        self.multiple = 2 * RANKS if self.op in ("partition", "to_rank_order", "to_sequence_order") else 2
        if self.padded:  # from three quarters of the room to all of it
            self.room = self.tokens // case["sequences"] // 2 * 2
            self.lengths = 2 * torch.randint(
                self.room * 3 // 8, self.room // 2 + 1, (case["sequences"],), device="cuda"
            )
        else:
            self.lengths = random_lengths(case["sequences"], self.tokens, self.multiple)
        self.fields: dict[str, Any] = {"cu_seqlens": summed(self.lengths)}
        self.constants = {"op": self.op}
        self.expected: dict[str, torch.Tensor] = {}
        getattr(self, self.op)()

    def rows(self, tokens: int, dtype: torch.dtype | None = None) -> torch.Tensor:
        return normal(tokens, self.heads, self.dim, dtype=dtype or self.dtype)

    def lse(self, pieces: int = 1) -> torch.Tensor:
        if self.padded:
            return normal(len(self.lengths), self.heads, self.room // pieces, dtype=torch.float32)
        return normal(self.heads, self.tokens // pieces, dtype=torch.float32)

    def rows_from(self, firsts: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
        """Runs of consecutive rows, one after another."""
        shifts = (firsts - summed(counts)[:-1]).repeat_interleave(counts)
        return shifts + torch.arange(len(shifts), device="cuda")

    def second_halves(self) -> torch.Tensor:
        return self.rows_from(summed(self.lengths)[:-1] + self.lengths // 2, self.lengths // 2)

    def rows_of_rank(self, rank: int) -> torch.Tensor:
        chunks, starts = self.lengths // (2 * RANKS), summed(self.lengths)[:-1]
        firsts = torch.stack((starts + rank * chunks, starts + (2 * RANKS - 1 - rank) * chunks), 1)
        return self.rows_from(firsts.flatten(), chunks.repeat_interleave(2))

    def lse_places(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """Indices for the second halves of a whole LSE, and for the same entries of a half LSE."""
        if not self.padded:
            return (slice(None), self.second_halves()), (slice(None), slice(None))
        halves = self.lengths // 2
        sequences = torch.arange(len(halves), device="cuda").repeat_interleave(halves)
        whole, half = self.rows_from(halves, halves), self.rows_from(0 * halves, halves)
        return (sequences, slice(None), whole), (sequences, slice(None), half)

    def read_half(self) -> None:
        source = self.rows(self.tokens)
        self.constants["part"] = "second_half"
        self.fields |= {"input": source, "out": self.rows(self.tokens // 2)}
        self.expected["out"] = source[self.second_halves()]
        self.work = source.nbytes

    def correct_second_half_lse(self) -> None:
        lse, step, (whole, half) = self.lse(), self.lse(2), self.lse_places()
        self.fields |= {"lse": lse, "input_lse": step}
        self.expected["lse"] = lse.clone()
        self.expected["lse"][whole] = lse[whole].logaddexp(step[half])
        self.work = 3 * step[half].nbytes

    def read_second_half_lse(self) -> None:
        source, result, (whole, half) = self.lse(), self.lse(2), self.lse_places()
        self.fields |= {"lse": result, "input_lse": source}
        self.expected["lse"] = torch.zeros_like(result)
        self.expected["lse"][half] = source[whole]
        self.work = result[half].nbytes + result.nbytes

    def correct_out(self) -> None:
        out, step, lse, rows = self.rows(self.tokens), self.rows(self.tokens // 2), self.lse(), self.second_halves()
        step_lse = lse[:, rows] - self.lse(2).abs()
        self.constants["part"] = "second_half"
        self.fields |= {"out": out, "input": step, "lse": lse, "input_lse": step_lse}
        term = step * (step_lse - lse[:, rows]).exp().T[:, :, None]
        self.expected["out"] = out.index_add(0, rows, term.to(self.dtype))
        self.work = 3 * step.nbytes + 2 * step_lse.nbytes

    def correct_grad(self) -> None:
        out, step = self.rows(self.tokens), self.rows(self.tokens // 2)
        self.constants["second_half"] = "add"
        self.fields |= {"out": out, "input": step}
        self.expected["out"] = out.index_add(0, self.second_halves(), step)
        self.work = 3 * step.nbytes

    def partition(self) -> None:
        self.expected["out"] = self.rows_of_rank(1).int()
        self.fields |= {"out": torch.zeros_like(self.expected["out"]), "ranks": RANKS, "rank": 1}
        self.work = self.expected["out"].nbytes

    def reorder(self, inverse: bool) -> None:
        source, order = self.rows(self.tokens), torch.cat([self.rows_of_rank(rank) for rank in range(RANKS)])
        self.fields |= {"input": source, "out": self.rows(self.tokens), "ranks": RANKS}
        self.expected["out"] = source[order.argsort() if inverse else order]
        self.work = 2 * source.nbytes

    def to_rank_order(self) -> None:
        self.reorder(inverse=False)

    def to_sequence_order(self) -> None:
        self.reorder(inverse=True)

    def copy_valid(self) -> None:
        out, source, used = self.rows(self.tokens), self.rows(self.tokens), (self.lengths - 1).clamp(0)
        rows = self.rows_from(summed(self.lengths)[:-1], used)
        self.fields |= {"out": out, "input": source, "seqlens": summed(used)}
        self.expected["out"] = out.index_copy(0, rows, source[rows])
        self.work = 2 * len(rows) * source[0].nbytes

    def accumulate(self) -> None:
        out, step = self.rows(self.tokens, torch.float32), self.rows(self.tokens)
        self.fields |= {"out": out, "prior": out, "input": step}
        self.expected["out"] = out + step
        self.work = 2 * out.nbytes + step.nbytes

    def fold(self) -> None:
        out, step, lse, step_lse = self.rows(self.tokens, torch.float32), self.rows(self.tokens), self.lse(), self.lse()
        self.fields |= {"out": out, "prior": out, "input": step, "lse": lse, "prior_lse": lse, "input_lse": step_lse}
        share = (step_lse - lse).sigmoid().T[:, :, None]
        self.expected = {"out": out.lerp(step.float(), share), "lse": lse.logaddexp(step_lse)}
        self.work = 2 * out.nbytes + step.nbytes + 3 * lse.nbytes

    def library(self, candidate: Candidate) -> Run:
        """Each candidate works on its own copy of the outputs, since most are also inputs."""
        copies = {id(self.fields[name]): self.fields[name].clone() for name in self.expected}
        fields = {name: copies.get(id(value), value) for name, value in self.fields.items()}
        known = candidate.library.api.constants
        fields |= {name: known[f"MK_THD_{value.upper()}"] for name, value in self.constants.items()}
        return candidate.prepare("thd", fields, result=fields)

    def check(self, result: dict[str, Any]) -> None:
        for name, expected in self.expected.items():
            rounds = name == "out" and self.op == "correct_out"
            bound = 1e-5 + (torch.finfo(self.dtype).eps * float(expected.abs().max()) if rounds else 0)
            error = float((result[name] - expected).abs().max())
            if not error <= bound:
                raise WrongResultError(f"{name} is off by {error:.3g}, over the bound of {bound:.2g}")
