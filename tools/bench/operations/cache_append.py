from __future__ import annotations

from functools import partial
from types import ModuleType
from typing import Any

import torch
from kv_cache import shuffled_page_table
from library import Candidate
from problem import Case, Expected, Problem, Run, indices, normal, poisoned


def rotated(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat((first * cos - second * sin, first * sin + second * cos), -1)


class CacheAppend(Problem):
    """Packed prompts, as one projection leaves q, k and v, go into empty pages. Reads and writes both count."""

    title = "Cache append"
    workloads = "cache_append"
    keys = {"batch", "seq", "heads", "kv_heads", "dim", "page"}
    unit = "GB/s"

    def __init__(self, case: Case) -> None:
        batch, seq, dim, kv_heads = case["batch"], case["seq"], case["dim"], case["kv_heads"]
        qkv = normal(batch * seq, case["heads"] + 2 * kv_heads, dim, dtype=torch.bfloat16)
        q, k, v = qkv.split([case["heads"], kv_heads, kv_heads], 1)
        self.table, pages = shuffled_page_table([seq] * batch, case["page"], 0)
        self.cache_shape, self.seq, self.work = (pages, case["page"], kv_heads, dim), seq, 2 * qkv.nbytes
        angles = normal(seq, dim // 2, dtype=torch.float32)
        self.inputs = {"q": q, "k": k, "v": v, "cos": angles.cos(), "sin": angles.sin(), "page_table": self.table}
        self.inputs |= {"positions": indices([0] * batch), "cu_seqlens": indices([*range(0, len(qkv) + 1, seq)])}

        def last_sequence(dtype: torch.dtype) -> torch.Tensor:
            cos, sin = (self.inputs[name][:, None].to(dtype) for name in ("cos", "sin"))
            return torch.cat([*(rotated(x[-seq:].to(dtype), cos, sin) for x in (q, k)), v[-seq:].to(dtype)], 1)

        self.expected = Expected("qkv", last_sequence(torch.float32), last_sequence(torch.bfloat16))

    def caches(self) -> dict[str, torch.Tensor]:
        return {name: poisoned(*self.cache_shape, dtype=torch.bfloat16) for name in ("k_cache", "v_cache")}

    def library(self, candidate: Candidate) -> Run:
        results = self.caches() | {"q_out": poisoned(*self.inputs["q"].shape, dtype=torch.bfloat16)}
        return candidate.prepare("cache_append", self.inputs | results, tuple(results.values()))

    def package(self, mk: ModuleType) -> Run:
        return partial(mk.cache_append, **self.inputs, **self.caches())

    def check(self, result: Any) -> None:
        *caches, q = result
        stored = [cache[self.table[-1]].flatten(0, 1)[: self.seq] for cache in caches]
        self.expected.check(torch.cat([q[-self.seq :], *stored], 1))
