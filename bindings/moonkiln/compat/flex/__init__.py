"""PyTorch's flex_attention, with its own score_mod and BlockMask."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import flex_attention as upstream

import moonkiln
import moonkiln.torch as mk
from moonkiln.compat._padding import aligned
from moonkiln.compat.flex._tracing import pattern_of

__all__ = ["flex_attention"]

LISTED_BLOCK_STEP = 128  # the kernels walk lists only of blocks that are multiples of this
UNBOUNDED_BLOCK = 1 << 30  # the block size of a mask for any lengths


def is_listed(counts: Tensor, indices: Tensor, columns: int) -> Tensor:
    """[B, H, rows, columns], from one pair of lists."""
    counts_in = (torch.arange(indices.shape[-1], device=indices.device) < counts[..., None]) & (indices >= 0)
    places = torch.where(counts_in, indices.clamp(max=columns), columns).long()
    return places.new_zeros(*places.shape[:-1], columns + 1, dtype=torch.bool).scatter(-1, places, True)[..., :columns]


def with_lists_inside(block_mask: upstream.BlockMask) -> Callable[..., Any]:
    """A mask_mod that also says all that the lists do."""
    (height, width), inner = block_mask.BLOCK_SIZE, block_mask.mask_mod
    columns = -(-block_mask.seq_lengths[1] // width)
    table = is_listed(block_mask.kv_num_blocks, block_mask.kv_indices, columns).byte()
    if block_mask.full_kv_num_blocks is not None:
        table = table + 2 * is_listed(block_mask.full_kv_num_blocks, block_mask.full_kv_indices, columns).byte()

    def mask_mod(b: Any, h: Any, i: Any, j: Any) -> Any:
        state = table[0 if table.shape[0] == 1 else b, 0 if table.shape[1] == 1 else h, i // height, j // width]
        return state + inner(b, h, i, j) > 1

    return mask_mod


def lists_and_mod(block_mask: upstream.BlockMask, shape: tuple[int, ...]) -> tuple[moonkiln.BlockMask | None, Any]:
    if not isinstance(block_mask, upstream.BlockMask):
        raise ValueError(f"block_mask is of type {type(block_mask).__name__}; it must be FlexAttention's BlockMask")
    height, width = block_mask.BLOCK_SIZE
    if height == width == UNBOUNDED_BLOCK:
        return None, block_mask.mask_mod
    made_for = (*block_mask.kv_num_blocks.shape[:-1], *block_mask.seq_lengths)
    if made_for[2:] != shape[2:] or made_for[0] not in (1, shape[0]) or made_for[1] not in (1, shape[1]):
        raise ValueError(f"block_mask was made for {list(made_for)}, but [B, H, Sq, Sk] is {list(shape)}")
    if height % LISTED_BLOCK_STEP or width % LISTED_BLOCK_STEP:
        return None, with_lists_inside(block_mask)
    partial = block_mask.kv_num_blocks, block_mask.kv_indices
    full = block_mask.full_kv_num_blocks, block_mask.full_kv_indices
    return moonkiln.BlockMask(*partial, *full, block_size=(height, width)), block_mask.mask_mod


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Any] | None = None,
    block_mask: upstream.BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Mapping[str, Any] | None = None,
    *,
    return_aux: upstream.AuxRequest | None = None,
) -> Any:
    """Takes and gives [B, H, S, D]. kernel_options tune PyTorch's kernels and change no result, so none applies."""
    if not query.dim() == key.dim() == value.dim() == 4:
        raise ValueError("query, key and value must each be [B, H, S, D]")
    if query.shape[1] != key.shape[1] and not enable_gqa:
        raise ValueError(f"query has {query.shape[1]} heads and key has {key.shape[1]}, which needs enable_gqa=True")
    if return_aux is not None and return_lse:
        raise ValueError("return_lse does not go with return_aux; ask for AuxRequest(lse=True)")
    if return_aux is not None and return_aux.max_scores:
        raise ValueError("return_aux asks for max_scores, which Moonkiln does not keep")
    shape = (*query.shape[:3], key.shape[2])
    lists, mask_mod = (None, None) if block_mask is None else lists_and_mod(block_mask, shape)
    if key.shape[0] == value.shape[0] == 1:
        key, value = key.expand(shape[0], -1, -1, -1), value.expand(shape[0], -1, -1, -1)
    wants_lse = return_lse or (return_aux is not None and return_aux.lse)
    results = mk.attention(
        *[aligned(tensor.transpose(1, 2)) for tensor in (query, key, value)],
        scale=query.shape[-1] ** -0.5 if scale is None else scale,
        pattern=pattern_of(score_mod, mask_mod, query),
        block_mask=lists,
        return_lse=wants_lse,
    )
    out, lse = results if wants_lse else (results, None)
    out = out[..., : value.shape[-1]].transpose(1, 2)
    if return_aux is not None:
        return out, upstream.AuxOutput(lse=lse)
    return (out, lse) if return_lse else out
