"""Keeps apart the documents of a flattened batch, which a layer learns of from its keywords and not from its mask."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers.utils.import_utils import is_tracing

from moonkiln.transformers._keywords import warn_once
from moonkiln.transformers._visibility import Visibility, additive, pack, require, row_bounds

KEYWORDS = ("cu_seq_lens_q", "cu_seq_lens_k", "seq_idx", "position_ids")
TOO_MANY = "the batch has too many documents for Moonkiln to find in a graph; pass cu_seq_lens_q and cu_seq_lens_k"
IGNORED = (
    "position_ids start again, but this model's mask does not follow them, so the documents see each other, as in "
    "eager attention; to keep them apart, pass cu_seq_lens_q and cu_seq_lens_k"
)
ON_A_CACHE = "Moonkiln keeps documents apart only in a whole batch, not in a static cache or on top of a cache"
SELECTS_ACROSS = (
    "this model selects keys across documents unless its mask parts them, so Moonkiln needs position_ids, "
    "use_cache=False and no attention_mask for a flattened batch"
)


def bounds_of(is_start: Tensor) -> Tensor:
    return pad(is_start.flatten(), (0, 1), value=True).nonzero()[:, 0]


def bounds_in_a_graph(is_start: Tensor) -> Tensor:
    """A fixed number, the last ones empty. Each costs the backward pass a tile of workspace, hence the limit."""
    tokens = is_start.numel()
    most = is_start.shape[0] + 64 + tokens // 128
    require(is_start.sum() <= most, TOO_MANY)
    starts = torch.where(is_start.flatten(), torch.arange(tokens, device=is_start.device), tokens)
    return pad(starts.sort().values[:most], (0, 1), value=tokens)


def starts_in(seen: Visibility, seq_idx: Tensor | None, position_ids: Tensor | None) -> Tensor | None:
    """[B, S]: where seq_idx changes or, as for FlashAttention, where a real token goes back to the lowest position."""
    batch, _, length, _ = seen.shape
    marks = position_ids if seq_idx is None else seq_idx
    if marks is None or marks.dim() != 2 or marks.shape[0] not in (1, batch) or marks.shape[1] != length:
        return None  # such as an image's positions, which have two coordinates
    marks, is_real = marks.expand(batch, length), torch.ones_like(marks, dtype=torch.bool)
    if seq_idx is not None:
        return pad(marks.diff() != 0, (1, 0))
    if seen.is_real is not None:
        first = 0 if seen.first_query is None else seen.first_query
        is_real = seen.is_real[:, torch.arange(length, device=seen.is_real.device) + first].to(marks.device)
    marks = torch.where(is_real, marks, marks.max() + 1)
    is_lowest = is_real & (marks == marks.amin(1, keepdim=True))
    return is_lowest & ((is_lowest.cumsum(1) > 1) | (marks == 0) & (is_real.cumsum(1) > 1))


def with_bounds(seen: Visibility, query_bounds: Tensor, key_bounds: Tensor) -> Visibility:
    batch, _, queries, keys = seen.shape
    device = query_bounds.device
    if seen.mask is not None or seen.lengths is not None:
        of_query, of_key = (
            torch.bucketize(torch.arange(batch * length, device=device), bounds, right=True).view(batch, 1, length)
            for length, bounds in ((queries, query_bounds), (keys, key_bounds))
        )
        is_same = of_query[..., None] == of_key[:, :, None]
        mask = additive(is_same) if seen.mask is None else torch.where(is_same, seen.mask.to(device), -math.inf)
        return replace(seen, mask=mask)

    def packed(is_real: Tensor | None, length: int, bounds: Tensor) -> Any:
        known = row_bounds(batch, length, device) if seen.bounds is None else seen.bounds.to(device)
        return pack(None if is_real is None else is_real.to(device), torch.cat([known, bounds[1:-1]]).sort().values)

    is_real_query = None if seen.queries is None else seen.is_real
    return replace(
        seen, queries=packed(is_real_query, queries, query_bounds), keys=packed(seen.is_real, keys, key_bounds)
    )


def split_by_bounds(seen: Visibility, cu_q: Tensor | None, cu_k: Tensor | None) -> Visibility:
    batch, _, queries, keys = seen.shape
    if cu_q is None or cu_k is None or cu_q.shape != cu_k.shape:
        raise ValueError("Moonkiln needs both cu_seq_lens_q and cu_seq_lens_k, and of one length")
    if queries != keys and not seen.hides_nothing:
        raise ValueError("Moonkiln takes cu_seq_lens_q for a whole flattened batch, not on top of a cache")
    for name, bounds, length in (("cu_seq_lens_q", cu_q, queries), ("cu_seq_lens_k", cu_k, keys)):
        covers = (bounds[0] == 0) & (bounds[-1] <= batch * length) & (bounds.diff() >= 0).all()
        if seen.is_real is None:
            covers &= bounds[-1] == batch * length
        else:
            beyond = torch.arange(batch * length, device=bounds.device) >= bounds[-1]
            covers &= ~(beyond & seen.is_real.flatten().to(bounds.device)).any()
        require(covers, f"Moonkiln needs {name} to rise from 0 and to cover every token of the flattened batch")
    return with_bounds(seen, cu_q.long(), cu_k.long())


def split(seen: Visibility, is_sparse: bool, *given: Tensor | None) -> Visibility:
    batch, _, queries, keys = seen.shape
    selects_across = is_sparse and (seen.mask is None or not seen.knows_positions)
    cu_q, cu_k, seq_idx, position_ids = given
    if cu_q is not None or cu_k is not None:
        if selects_across and (cu_q is None or (batch, len(cu_q)) != (1, 2)):
            raise ValueError(SELECTS_ACROSS)
        return seen if selects_across else split_by_bounds(seen, cu_q, cu_k)
    is_on_cache = queries != keys and seen.first_query is not None
    is_start = starts_in(seen, seq_idx, position_ids) if queries > 1 and (queries == keys or is_on_cache) else None
    if is_start is None or not (is_tracing(is_start) or is_start.any()):
        return seen
    if seen.ignores_positions and seq_idx is None:
        if not is_tracing(is_start):
            warn_once(IGNORED)
        return seen
    if is_on_cache or selects_across:
        require(~is_start.any(), ON_A_CACHE if is_on_cache else SELECTS_ACROSS)
        return seen
    is_start = pad(is_start[:, 1:], (1, 0), value=True)
    bounds = bounds_in_a_graph(is_start) if is_tracing(is_start) else bounds_of(is_start)
    return with_bounds(seen, bounds, bounds)


def split_into_documents(seen: Visibility, keywords: Mapping[str, Any], is_sparse: bool) -> Visibility:
    """Every layer gets the same tensors, so only the first waits for the GPU."""
    given = [keywords.get(name) for name in KEYWORDS]
    if seen.knows_positions:
        given[-1] = None
    if torch.compiler.is_compiling():
        return split(seen, is_sparse, *given)
    inputs = [is_sparse, *given]
    if seen.last_split is None or any(a is not b for a, b in zip(inputs, seen.last_split[0], strict=True)):
        result = split(seen, is_sparse, *given)
        seen.last_split = inputs, None if result is seen else result  # a cycle would keep its tensors alive
    return seen.last_split[1] or seen
