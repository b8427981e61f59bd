from __future__ import annotations

from functools import partial
from types import ModuleType
from typing import Any

import torch
from kv_cache import CACHE_KEYS, CacheProblem
from library import Candidate
from problem import DTYPES, Case, Run, poisoned_again
from reference import causal_logits, count_to, expected_out

MOST_DECODED = 16


class CacheAttention(CacheProblem):
    """As ggml calls attention: the cache may have a `format`, q and out may be f32, and a `mask` tensor may stand for
    causality. That also hides all but the last `visible` keys. A few `tokens` go to decode, and more to forward."""

    title = "Masks and quantised caches"
    workloads = "cache_attention"
    keys = CACHE_KEYS | {"batch", "seq", "tokens", "format", "q_dtype", "mask", "visible"}
    unit = "us"

    def __init__(self, case: Case) -> None:
        batch, seq, tokens = case["batch"], case["seq"], case.get("tokens", 1)
        super().__init__(case, [tokens] * batch, [seq] * batch)
        self.q = self.q.to(self.values[0].dtype)
        self.batched_q = self.q.unflatten(0, (batch, tokens)).to(DTYPES.get(case.get("q_dtype", ""), self.q.dtype))
        self.decodes = tokens <= MOST_DECODED
        first = seq - case.get("visible", seq)
        if first and not case.get("mask"):
            raise ValueError("visible needs mask")

        def logits(scores: torch.Tensor, head: torch.Tensor, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
            return causal_logits(scores, head, query, key).masked_fill(key < first, float("-inf"))

        self.expected = expected_out(self.sequences(), logits)
        zeros = torch.zeros(1, 1, tokens, seq, dtype=torch.float16, device="cuda")
        mask = logits(zeros, zeros, count_to(seq)[-tokens:, None], count_to(seq))
        self.hiding: dict[str, Any] = {"mask": mask, "causal": False} if case.get("mask") else {"causal": True}

    def library(self, candidate: Candidate) -> Run:
        out = poisoned_again(*self.batched_q.shape, dtype=self.batched_q.dtype)
        fields = {"q": self.batched_q, "k": self.k, "v": self.v, "out": out} | self.options() | self.hiding
        fields |= self.format_fields()
        if self.decodes:
            return candidate.prepare("attention_decode", {"attention": fields}, out)
        return candidate.prepare("attention_forward", fields, out)

    def package(self, mk: ModuleType) -> Run:
        call, lengths = (mk.decode, "seqlens") if self.decodes else (mk.attention, "seqlens_k")
        options = {lengths: self.seqlens, "page_table": self.page_table} | self.hiding | self.formats()
        return partial(call, self.batched_q, self.k, self.v, **options)
