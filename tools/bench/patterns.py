"""Attention under a mask tensor, a soft cap or ALiBi."""

from __future__ import annotations

from typing import Any

import torch
from attention import SHAPE_KEYS, AttentionInputs
from problem import Case
from reference import count_to

PATTERN_KEYS = SHAPE_KEYS - {"lengths"} | {"kind", "ends", "prefix", "width", "radius", "density"}
SOFTCAP = 50.0
BLOCK = 128


def documents(case: Case, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
    ends = torch.tensor(case["ends"], device="cuda")
    return (key <= query) & (torch.bucketize(query, ends, right=True) == torch.bucketize(key, ends, right=True))


def prefix(case: Case, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
    return (key <= query) | (key < case["prefix"])


def neighbourhood(case: Case, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
    width, radius = case["width"], case["radius"]
    return ((query // width - key // width).abs() <= radius) & ((query % width - key % width).abs() <= radius)


def blocks(case: Case, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
    count = -(-case["seq"] // BLOCK)
    chosen = (torch.rand(count, count, device="cuda") < case["density"]).fill_diagonal_(True)
    return chosen[query // BLOCK, key // BLOCK]


MASKS = {mask.__name__: mask for mask in (documents, prefix, neighbourhood, blocks)}
"""Whether a query sees a key. The other kinds are causal."""


class PatternInputs(AttentionInputs):
    def __init__(self, case: Case) -> None:
        kind = case["kind"]
        super().__init__(case | {"causal": kind not in MASKS})
        self.softcap = SOFTCAP if kind == "softcap" else 0.0
        self.slopes = 2 ** (-8 * (count_to(self.heads) + 1) / self.heads) if kind == "alibi" else None
        self.mask = None
        if kind in MASKS:
            positions = count_to(self.longest)
            visible = MASKS[kind](case, positions[:, None], positions)
            self.mask = torch.where(visible, 0, float("-inf")).to(self.dtype)[None, None]

    def logits(self, scores: torch.Tensor, head: torch.Tensor, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
        if self.softcap:
            scores = self.softcap * (scores / self.softcap).tanh()
        if self.slopes is not None:
            scores = scores - self.slopes[head] * (query - key).abs()
        if self.mask is not None:
            scores = scores + self.mask[0, 0, query, key]
        return super().logits(scores, head, query, key)

    def visible_pairs(self, length: int) -> int:
        return super().visible_pairs(length) if self.mask is None else int((self.mask == 0).sum())

    def options(self) -> dict[str, Any]:
        return super().options() | {"softcap": self.softcap, "alibi_slopes": self.slopes, "mask": self.mask}

    def peer_names(self) -> list[str]:
        """FlexAttention takes longer to compile than the whole benchmark to run, so its figures are estimates."""
        return []
