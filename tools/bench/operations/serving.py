from __future__ import annotations

from functools import partial
from itertools import accumulate
from types import ModuleType
from typing import Any

import peers
from kv_cache import CACHE_KEYS, CacheProblem
from library import Candidate
from problem import Case, Peers, Run, indices, poisoned_again


class Serving(CacheProblem):
    """A server's step: chunks of prefill and decoding requests, together in one forward call."""

    title = "Mixed batches, in one call"
    workloads = "serving"
    keys = CACHE_KEYS | {"requests"}
    unit = "us"

    def __init__(self, case: Case) -> None:
        requests = [(new, keys) for count, new, keys in case["requests"] for _ in range(count)]
        super().__init__(case, [new for new, _ in requests], [keys for _, keys in requests])
        self.cu_seqlens_q = indices([0, *accumulate(self.new_tokens)])
        self.shared_prefix = indices([case["shared_prefix"]]) if "shared_prefix" in case else None

    def options(self) -> dict[str, Any]:
        return super().options() | {"cu_seqlens_q": self.cu_seqlens_q, "shared_prefix": self.shared_prefix}

    def library(self, candidate: Candidate) -> Run:
        out = poisoned_again(*self.q.shape[:-1], self.v_dim, dtype=self.q.dtype)
        fields = {"q": self.q, "k": self.k, "v": self.v, "out": out} | self.options()
        return candidate.prepare("attention_forward", fields, out)

    def package(self, mk: ModuleType) -> Run:
        return partial(mk.attention, self.q, self.k, self.v, max_seqlen_q=max(self.new_tokens), **self.options())

    def peers(self) -> Peers:
        fa3 = partial(self.fa3, self.q, cu_seqlens_q=self.cu_seqlens_q, max_seqlen_q=max(self.new_tokens))
        return dict.fromkeys(peers.installed("fa3"), fa3)
