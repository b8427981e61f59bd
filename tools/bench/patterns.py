"""Attention under a pattern, a soft cap, ALiBi or dropout."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any

import peers
import torch
from attention import SHAPE_KEYS, AttentionInputs
from library import NotServedError
from problem import Case, Expected, WrongResultError
from reference import count_to

PATTERN_KEYS = SHAPE_KEYS - {"lengths"} | {"kind", "form", "ends", "prefix", "width", "radius", "density"}
SOFTCAP = 50.0
DROPOUT = 0.1
BLOCK = 128

Mask = tuple[torch.Tensor, dict[str, Any]]
"""Whether a query sees a key, and the arguments of a Pattern that says the same."""


def documents(case: Case, query: torch.Tensor, key: torch.Tensor) -> Mask:
    doc = torch.bucketize(key, torch.tensor(case["ends"], device="cuda"), right=True).int()
    return (key <= query) & (doc[query] == doc[key]), {"visible": "j <= i && doc[i] == doc[j]", "doc": doc}


def prefix(case: Case, query: torch.Tensor, key: torch.Tensor) -> Mask:
    return (key <= query) | (key < case["prefix"]), {"visible": "j <= i || j < prefix", "prefix": case["prefix"]}


def neighbourhood(case: Case, query: torch.Tensor, key: torch.Tensor) -> Mask:
    width, radius = case["width"], case["radius"]
    visible = f"abs(i / {width} - j / {width}) <= radius && abs(i % {width} - j % {width}) <= radius"
    rows, columns = query // width - key // width, query % width - key % width
    return (rows.abs() <= radius) & (columns.abs() <= radius), {"visible": visible, "radius": radius}


def blocks(case: Case, query: torch.Tensor, key: torch.Tensor) -> Mask:
    """It has no pattern, only lists."""
    count = -(-case["seq"] // BLOCK)
    chosen = (torch.rand(count, count, device="cuda") < case["density"]).fill_diagonal_(True)
    return chosen[query // BLOCK, key // BLOCK], {}


MASKS = {mask.__name__: mask for mask in (documents, prefix, neighbourhood, blocks)}
"""The other kinds are causal."""


def check_dropped(expected: Expected, whole: torch.Tensor) -> None:
    """Each contender draws its own mask. So the result must be that without dropout, plus noise of the right size."""
    norms = expected.exact.norm(dim=-1, keepdim=True)
    norms = norms.clamp(min=norms.median())  # or the few rows with few keys would decide
    got, exact = ((each / norms).flatten() for each in (expected.sample(whole), expected.exact))
    gain = float(got @ exact / (exact @ exact))
    noise = float((got - exact).square().sum() / (exact @ exact)) / (DROPOUT / (1 - DROPOUT))
    if not (whole.isfinite().all() and abs(gain - 1) < 0.05 and 0.5 < noise < 2):
        raise WrongResultError(f"{expected.name} has {gain:.3f} x the mean of dropout, and {noise:.2f} x its variance")


class PatternInputs(AttentionInputs):
    def __init__(self, case: Case) -> None:
        kind = case["kind"]
        super().__init__(case | {"causal": kind not in MASKS})
        self.softcap = SOFTCAP if kind == "softcap" else 0.0
        self.slopes = 2 ** (-8 * (count_to(self.heads) + 1) / self.heads) if kind == "alibi" else None
        self.dropout = DROPOUT if kind == "dropout" else 0.0
        self.is_seen = None
        self.pattern: dict[str, Any] = {}
        if kind in MASKS:
            self.is_seen, self.pattern = MASKS[kind](case, count_to(self.longest)[:, None], count_to(self.longest))
        elif kind == "softcap":
            self.pattern = {"score": "cap * tanh(s / cap)", "cap": SOFTCAP}
        elif kind == "alibi":
            self.pattern = {"score": "s - slope[h] * abs(p - j)", "slope": self.slopes}
        self.form = case.get("form", "pattern" if kind in MASKS else "built-in")
        if self.form not in ("pattern", "built-in"):
            raise ValueError(f"form is {self.form}; it must be pattern or built-in")
        self.features: dict[str, Any] | None = None

    def logits(self, scores: torch.Tensor, head: torch.Tensor, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
        if self.softcap:
            scores = self.softcap * (scores / self.softcap).tanh()
        if self.slopes is not None:
            scores = scores - self.slopes[head] * (query - key).abs()
        if self.is_seen is not None:
            scores = scores.masked_fill(~self.is_seen[query, key], float("-inf"))
        return super().logits(scores, head, query, key)

    def visible_pairs(self, length: int) -> int:
        return super().visible_pairs(length) if self.is_seen is None else int(self.is_seen.sum())

    def built_in(self) -> dict[str, Any]:
        if self.dropout:
            return {"dropout": self.dropout}
        mask = None if self.is_seen is None else torch.where(self.is_seen, 0, float("-inf")).to(self.dtype)[None, None]
        return {"softcap": self.softcap, "alibi_slopes": self.slopes, "mask": mask}

    def as_pattern(self, mk: ModuleType) -> dict[str, Any]:
        moonkiln = importlib.import_module("moonkiln")
        if self.pattern or self.is_seen is None:
            pattern = moonkiln.Pattern(**self.pattern)
            lists = None if self.is_seen is None else mk.block_mask(self.q, self.k, pattern=pattern)
            return {"pattern": pattern, "block_mask": lists}
        chosen = self.is_seen[None, None, ::BLOCK, ::BLOCK].int()
        counts, indices = chosen.sum(-1).int(), chosen.argsort(dim=-1, descending=True, stable=True).int()
        return {"block_mask": moonkiln.BlockMask(torch.zeros_like(counts), indices, counts, indices)}

    def descriptor_fields(self) -> dict[str, Any]:
        if self.form == "pattern" or self.dropout:
            raise NotServedError("it is timed only with --package")
        return super().descriptor_fields() | self.built_in()

    def run_package(self, mk: ModuleType, *qkv: torch.Tensor, **more: Any) -> torch.Tensor:
        if self.features is None:  # the first call is not timed, so neither is the making of a block mask
            self.features = self.as_pattern(mk) if self.form == "pattern" else self.built_in()
        return super().run_package(mk, *qkv, **self.features, **more)

    def peer_names(self) -> list[str]:
        """FlexAttention takes longer to compile than the whole benchmark to run, so its figures are estimates."""
        return ["cudnn", "fa2"] if self.dropout else []

    def run_peer(self, name: str, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return peers.sdpa(name, q, k, v, self.causal, self.dropout)
