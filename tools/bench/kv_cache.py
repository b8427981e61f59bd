"""Causal attention of each sequence's newest tokens over a KV cache: what decode, MLA and mixed batches share."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import peers
import torch
from cache_formats import random_rows
from problem import DTYPES, Case, Problem, Run, indices, normal
from reference import Sequence, causal_logits, expected_out

CACHE_KEYS = {"heads", "kv_heads", "dim", "kv_dtype", "page", "shared_prefix", "logit_std"}
MLA_DIM, MLA_V_DIM = 576, 512


def shuffled_page_table(lengths: list[int], page: int, shared_prefix: int) -> tuple[torch.Tensor, int]:
    """The table, and how many pages it names."""
    shared = shared_prefix // page
    own_counts = [-(-length // page) - shared for length in lengths]
    order = torch.randperm(shared + sum(own_counts), dtype=torch.int32)
    rows = [torch.cat((order[:shared], own)) for own in order[shared:].split(own_counts)]
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(device="cuda"), len(order)


class CacheProblem(Problem):
    """q is packed. The cache is [batch, seq, kv_heads, dim], or pages if the case has `page`."""

    def __init__(self, case: Case, new_tokens: list[int], lengths: list[int]) -> None:
        self.new_tokens, self.lengths, self.seqlens = new_tokens, lengths, indices(lengths)
        kv_heads, dim, shared_prefix = case["kv_heads"], case["dim"], case.get("shared_prefix", 0)
        kv_dtype = DTYPES[case.get("kv_dtype", "bf16")]
        self.q = normal(sum(new_tokens), case["heads"], dim, dtype=torch.bfloat16, deviation=case.get("logit_std", 1))

        self.page_table, rows = None, (len(lengths), max(lengths))
        if page := case.get("page"):
            self.page_table, pages = shuffled_page_table(lengths, page, shared_prefix)
            rows = (pages, page)
        elif shared_prefix:
            raise ValueError("shared_prefix needs page")

        self.v_in_k = dim == MLA_DIM
        keys_stored = sum(lengths) - shared_prefix * (len(lengths) - 1)
        self.format: str | None = case.get("format")
        if self.format:
            stored, values = zip(*(random_rows(self.format, *rows, kv_heads, dim) for _ in "kv"), strict=True)
        else:
            stored = values = tuple(normal(*rows, kv_heads, dim, dtype=kv_dtype) for _ in range(2 - self.v_in_k))
        self.bytes_in_use = keys_stored * sum(tensor[0, 0].nbytes for tensor in stored)
        self.inputs = dict(zip("kv", stored, strict=False))
        self.streamed = tuple(self.inputs)
        self.values = values if self.format else (self.k, self.v)
        self.v_dim = self.values[1].shape[-1]
        self.expected = expected_out(self.sequences(), causal_logits)

    @property
    def k(self) -> torch.Tensor:
        return self.inputs["k"]

    @property
    def v(self) -> torch.Tensor:
        return self.k[..., :MLA_V_DIM] if self.v_in_k else self.inputs["v"]

    def rows_of(self, cache: torch.Tensor, sequence: int) -> torch.Tensor:
        if self.page_table is None:
            return cache[sequence, : self.lengths[sequence]]
        pages = cache.view(torch.uint8)[self.page_table[sequence]].view(cache.dtype)
        return pages.flatten(0, 1)[: self.lengths[sequence]]

    def sequences(self) -> Iterator[Sequence]:
        for index, q in enumerate(self.q.split(self.new_tokens)):
            yield Sequence(q, *(self.rows_of(cache, index) for cache in self.values))

    def options(self) -> dict[str, Any]:
        """What the descriptor and mk.attention call by the same names."""
        return {"seqlens_k": self.seqlens, "page_table": self.page_table, "causal": True}

    def formats(self) -> dict[str, str]:
        return dict.fromkeys(("k_format", "v_format"), self.format) if self.format else {}

    def format_fields(self) -> dict[str, str]:
        return {key: f"MK_CACHE_{name.upper()}" for key, name in self.formats().items()}

    def fa3(self, q: torch.Tensor, **more: Any) -> Run:
        attend = peers.module_of("fa3").flash_attn_with_kvcache
        options = {"cache_seqlens": self.seqlens, "page_table": self.page_table, "causal": True} | more
        return partial(attend, q, self.k, self.v, **options)

    def check(self, result: torch.Tensor) -> None:
        self.expected.check(result)
