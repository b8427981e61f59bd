from __future__ import annotations

from types import ModuleType
from typing import Any

import torch
from kv_cache import CACHE_KEYS, CacheProblem
from library import Candidate
from problem import Case, Run, poisoned_again


class DecodeStep(CacheProblem):
    """A token for each sequence. With `append` it is first rotated, by no angle, and stored where it already is; so the
    same case without that shows what an append adds."""

    title = "Decode step"
    workloads = "decode_step"
    keys = CACHE_KEYS | {"batch", "seq", "append"}
    unit = "us"

    def __init__(self, case: Case) -> None:
        batch, seq = case["batch"], case["seq"]
        super().__init__(case, [1] * batch, [seq] * batch)
        self.appends, self.batched_q = case.get("append", False), self.q[:, None]
        k, v = (torch.stack([self.rows_of(cache, b)[-1:] for b in range(batch)]) for cache in self.values)
        angles = torch.zeros(seq, case["dim"] // 2, device="cuda")
        self.new: dict[str, Any] = {"q": self.batched_q, "k": k, "v": v, "cos": angles.cos(), "sin": angles.sin()}
        self.new |= {"positions": self.seqlens - 1, "page_table": self.page_table}

    def library(self, candidate: Candidate) -> Run:
        q, out = self.batched_q.clone(), poisoned_again(*self.batched_q.shape, dtype=self.q.dtype)
        attention = {"q": q, "k": self.k, "v": self.v, "out": out} | self.options()
        decode = candidate.prepare("attention_decode", {"attention": attention}, out)
        if not self.appends:
            return decode
        fields = self.new | {"k_cache": self.k, "v_cache": self.v, "q_out": q}
        append = candidate.unforced().prepare("cache_append", fields, None)
        return lambda: append() or decode()

    def package(self, mk: ModuleType) -> Run:
        def step() -> torch.Tensor:
            q = mk.cache_append(k_cache=self.k, v_cache=self.v, **self.new)[2] if self.appends else self.batched_q
            return mk.decode(q, self.k, self.v, self.seqlens, page_table=self.page_table)

        return step
