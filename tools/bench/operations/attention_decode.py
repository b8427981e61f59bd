from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial

import torch
from library import Candidate
from problem import DTYPES, Case, Expected, Problem, Run, normal, poisoned
from torch.nn.attention import SDPBackend, sdpa_kernel

ROTATION_BYTES = 200 << 20
"""Calls take turns at copies of the cache that together are this large, so that L2 never helps."""
MLA_V_DIM = 512

Cache = tuple[torch.Tensor, torch.Tensor]


class AttentionDecode(Problem):
    """The last `tokens` tokens of each sequence over a [batch, seq, kv_heads, dim] cache. Lengths are on the device."""

    workloads = "decode"
    unit = "GB/s"

    def __init__(self, case: Case) -> None:
        self.ragged = "lengths" in case
        self.lengths: list[int] = case["lengths"] if self.ragged else [case["seq"]] * case["batch"]
        self.page: int | None = case.get("page")
        self.split_size: int = case.get("split_size", 0)
        self.tokens: int = case.get("tokens", 1)
        batch, kv_heads, dim = len(self.lengths), case["kv_heads"], case["dim"]
        kv_dtype = DTYPES[case.get("kv_dtype", "bf16")]
        self.v_in_k = dim > MLA_V_DIM
        self.q = normal(batch, self.tokens, case["heads"], dim, dtype=torch.bfloat16)
        self.k = normal(batch, max(self.lengths), kv_heads, dim, dtype=kv_dtype)
        self.v = self.k[..., :MLA_V_DIM] if self.v_in_k else normal(*self.k.shape, dtype=kv_dtype)
        self.seqlens = torch.tensor(self.lengths, dtype=torch.int32, device="cuda")
        self.work = sum(self.lengths) * kv_heads * dim * kv_dtype.itemsize * (1 if self.v_in_k else 2)
        self.expected = Expected("out", self.reference(torch.float32), self.reference(torch.bfloat16))

        self.page_table = None
        if self.page:
            order = torch.randperm(batch * self.k.shape[1] // self.page, device="cuda")
            self.page_table, self.page_sources = order.int().view(batch, -1), order.argsort()
        self.caches = [self.copy_of_cache() for _ in range(-(-ROTATION_BYTES // int(self.work)))]

    def reference(self, dtype: torch.dtype) -> torch.Tensor:
        batch, capacity, kv_heads, dim = self.k.shape
        q = self.q.view(batch, self.tokens, kv_heads, -1, dim).float() * dim**-0.5
        scores = torch.einsum("bthgd,bshd->bthgs", q, self.k.float())
        ends = self.seqlens[:, None] - torch.arange(self.tokens - 1, -1, -1, device="cuda")
        hidden = torch.arange(capacity, device="cuda") >= ends[:, :, None, None, None]
        weights = scores.masked_fill_(hidden, float("-inf")).to(dtype).softmax(-1)
        return torch.einsum("bthgs,bshd->bthgd", weights, self.v.to(dtype)).flatten(2, 3)

    def stored(self, dense: torch.Tensor) -> torch.Tensor:
        if not self.page:
            return dense.clone()
        pages = dense.view(torch.uint8).flatten(0, 1).unflatten(0, (-1, self.page))
        return pages[self.page_sources].view(dense.dtype)

    def copy_of_cache(self) -> Cache:
        k = self.stored(self.k)
        return k, k[..., :MLA_V_DIM] if self.v_in_k else self.stored(self.v)

    def moonkiln(self, candidate: Candidate) -> Run:
        out = poisoned(*self.expected.exact.shape, dtype=self.q.dtype)
        common = {"q": self.q, "out": out, "seqlens_k": self.seqlens, "page_table": self.page_table, "causal": True}
        calls = [{"attention": common | {"k": k, "v": v}, "split_size": self.split_size} for k, v in self.caches]
        return in_turn([candidate.prepare("attention_decode", fields, result=out) for fields in calls])

    def sdpa(self, backend: SDPBackend, cache: Cache) -> torch.Tensor:
        q, k, v = (tensor.transpose(1, 2) for tensor in (self.q, *cache))
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True).transpose(1, 2)

    def peer(self, backend: SDPBackend) -> Run:
        return in_turn([partial(self.sdpa, backend, cache) for cache in self.caches])

    def peers(self) -> dict[str, Callable[[], Run]]:
        if self.ragged or self.page or self.tokens > 1 or self.k.dtype != self.q.dtype or self.v_in_k:
            return {}
        backends = {"cudnn": SDPBackend.CUDNN_ATTENTION, "fa2": SDPBackend.FLASH_ATTENTION}
        return {name: partial(self.peer, backend) for name, backend in backends.items()}

    def check(self, result: torch.Tensor) -> None:
        self.expected.check(result)


def in_turn(runs: list[Run]) -> Run:
    turns = itertools.cycle(runs)
    return lambda: next(turns)()
