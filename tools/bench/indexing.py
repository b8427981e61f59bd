"""What the benchmarks of the indexer share: inputs in e4m3, and the exact scores of some queries."""

from __future__ import annotations

from typing import Any

import torch
from problem import Case, Problem, normal
from torch import Tensor

SAMPLED_QUERIES = 16
SHORT_SUMS = 2**-9
"""Hopper sums e4m3 products in fewer bits, so a score may be off by this share of the largest."""


class IndexerProblem(Problem):
    """The queries are the last tokens of each sequence. With a page, they are decoded over shuffled pages."""

    workloads = "indexer"
    keys = {"batch", "queries", "keys", "heads", "dim", "top", "page"}

    def __init__(self, case: Case) -> None:
        batch, queries, keys, heads, dim = (case[key] for key in ("batch", "queries", "keys", "heads", "dim"))
        page, self.top = case.get("page", keys), case["top"]
        self.table = torch.randperm(batch * keys // page, device="cuda").int().view(batch, -1)
        self.inputs: dict[str, Any] = {
            "q": normal(batch, queries, heads, dim, dtype=torch.float8_e4m3fn),
            "k": normal(self.table.numel(), page, dim, dtype=torch.float8_e4m3fn),
            "weights": normal(batch, queries, heads, dtype=torch.float32),
            "k_scale": torch.rand(self.table.numel(), page, device="cuda") + 0.5,
            "end": torch.arange(keys - queries + 1, keys + 1, device="cuda").int().repeat(batch, 1),
        }
        if "page" in case:
            self.inputs["page_table"], self.streamed = self.table, ("k", "k_scale")
        else:
            self.table = self.table.sort(0).values
        self.pairs, self.shape = int(self.inputs["end"].sum()), (batch, queries)
        self.sampled = slice(None, None, max(queries // SAMPLED_QUERIES, 1))

    def exact_scores(self) -> Tensor:
        """Of the last sequence's sampled queries."""
        q, weights, end = (self.inputs[name][-1, self.sampled] for name in ("q", "weights", "end"))
        k, k_scale = (self.inputs[name].float()[self.table[-1]].flatten(0, 1) for name in ("k", "k_scale"))
        scores = ((q.float() @ k.T).relu() * weights[..., None]).sum(1) * k_scale
        return scores.masked_fill(torch.arange(len(k), device="cuda") >= end[:, None], -torch.inf)
