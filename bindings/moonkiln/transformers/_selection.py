"""Serves the models whose indexer lists, for each query, the keys or blocks of keys that it attends to.

A listed key may still be hidden by the mask."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

import moonkiln.torch as mk
from moonkiln.transformers._visibility import MOST_DECODED_TOKENS, NO_WINDOW, Visibility

TILE_ROWS = 16  # sparse attention fills a tile with the heads of one token and one list


@dataclass
class Selection:
    lists: Tensor  # [B, groups of heads, Sq, N]; a negative entry lists nothing
    block_size: int

    def put_in_mask(self, q: Tensor, k: Tensor, seen: Visibility) -> Visibility:
        keys, groups = k.shape[1], self.lists.shape[1]
        blocks = -(-keys // self.block_size)
        is_listed = q.new_zeros((*self.lists.shape[:-1], blocks + 1), dtype=torch.bool)
        is_listed = is_listed.scatter(-1, torch.where(self.lists < 0, blocks, self.lists).long(), True)
        is_listed = is_listed.repeat_interleave(self.block_size, -1)[..., :keys]
        is_listed = is_listed if groups == 1 else is_listed.repeat_interleave(q.shape[2] // groups, 1)
        mask = q.new_zeros(1) if seen.mask is None else seen.mask[..., :keys].to(q.device)
        lowest = torch.finfo(mask.dtype).min
        # Left padding can leave a real token nothing to see. Eager attention then takes the mean of all values, and so
        # does the lowest logit; but backward cannot recover those weights from the LSE, so in training it gives 0.
        hidden = -torch.inf if torch.is_grad_enabled() else lowest
        return replace(seen, mask=torch.where(is_listed & (mask > lowest), mask, hidden))

    def suits_lists(self, q: Tensor, k: Tensor, seen: Visibility, options: Mapping[str, Any]) -> bool:
        """Whether sparse attention can serve the call, and with less work than dense attention under a mask."""
        (_, queries, heads, _), (_, keys, kv_heads, _) = q.shape, k.shape
        if set(options) - {"scale", "sinks"} or seen.window != NO_WINDOW or self.lists.shape[1] not in (1, kv_heads):
            return False
        waste = queries if queries <= MOST_DECODED_TOKENS else -(-TILE_ROWS * kv_heads // heads)
        return waste * self.lists.shape[-1] * self.block_size < keys

    def without_hidden(self, mask: Tensor, keys: int) -> Selection:
        """As lists of single keys."""
        within = torch.arange(self.block_size, device=self.lists.device)
        listed = (self.lists[..., None] * self.block_size + within).flatten(-2)
        added = mask.expand(*listed.shape[:-1], mask.shape[-1]).gather(-1, listed.clamp(0, keys - 1))
        is_hidden = added <= torch.finfo(added.dtype).min
        torch._assert_async((is_hidden | (added == 0)).all(), "Moonkiln cannot add a bias to the keys of a list")
        return Selection(listed.masked_fill(is_hidden | (listed >= keys), -1), 1)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, seen: Visibility, options: dict[str, Any]) -> Tensor:
        shown = self if seen.mask is None else self.without_hidden(seen.mask.to(q.device), k.shape[1])
        lists = shown.lists[:, 0] if shown.lists.shape[1] == 1 else shown.lists.transpose(1, 2)
        if seen.lengths is None:
            options = {"causal": seen.causal, **options}
        else:
            positions = seen.lengths.to(q.device)[:, None] + torch.arange(-q.shape[1], 0, device=q.device)
            options = {"positions": positions.int(), **options}
        return mk.sparse_attention(q, k, v, lists.int(), block_size=shown.block_size, **options)


def selection_in(module: Any, keywords: Mapping[str, Any]) -> Selection | None:
    keys, blocks = keywords.get("indices"), keywords.get("block_indices")
    if keys is None and blocks is None:
        return None
    if blocks is None and keys is not None and keys.dim() == 3:
        return Selection(keys[:, None], 1)
    block_size = getattr(getattr(module, "indexer", None), "block_size", None)
    if keys is None and blocks is not None and blocks.dim() == 4 and block_size:
        return Selection(blocks, block_size)
    raise ValueError(
        "Moonkiln takes either `indices` as [B, Sq, N], or `block_indices` as [B, Hk, Sq, N] from a layer whose "
        "indexer has a block_size"
    )
