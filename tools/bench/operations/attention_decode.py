from __future__ import annotations

from functools import partial
from types import ModuleType

import peers
from kv_cache import CACHE_KEYS, CacheProblem
from library import Candidate
from problem import Case, Peers, Run, poisoned_again


class AttentionDecode(CacheProblem):
    """The last `tokens` tokens of each sequence. Lengths are on the device."""

    title = "Decode"
    workloads = "decode"
    keys = CACHE_KEYS | {"batch", "seq", "lengths", "tokens", "split_size", "format"}
    unit = "GB/s"

    def __init__(self, case: Case) -> None:
        lengths = case["lengths"] if "lengths" in case else [case["seq"]] * case["batch"]
        super().__init__(case, [case.get("tokens", 1)] * len(lengths), lengths)
        self.batched_q = self.q.unflatten(0, (len(lengths), -1))
        self.split_size: int = case.get("split_size", 0)
        self.work = self.bytes_in_use

    def library(self, candidate: Candidate) -> Run:
        out = poisoned_again(*self.batched_q.shape[:-1], self.v_dim, dtype=self.q.dtype)
        attention = {"q": self.batched_q, "k": self.k, "v": self.v, "out": out} | self.options() | self.format_fields()
        return candidate.prepare("attention_decode", {"attention": attention, "split_size": self.split_size}, out)

    def package(self, mk: ModuleType) -> Run:
        decode = partial(mk.decode, page_table=self.page_table, split_size=self.split_size, **self.formats())
        return partial(decode, self.batched_q, self.k, self.v, self.seqlens)

    def sdpa(self, peer: str) -> Run:
        return partial(peers.sdpa, peer, self.batched_q, self.k, self.v)

    def peers(self) -> Peers:
        if self.v_in_k or self.k.dtype != self.q.dtype:
            return {}
        is_plain = self.page_table is None and len(set(self.lengths)) == 1 and self.new_tokens[0] == 1
        in_pytorch: Peers = {name: partial(self.sdpa, name) for name in peers.SDPA_BACKENDS if is_plain}
        return in_pytorch | {name: partial(self.fa3, self.batched_q) for name in peers.installed("fa3")}
