"""Turns a model's mask into what the kernels take, once for all its layers."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import masking_utils

MOST_DECODED_TOKENS = 16
MaskFunction = Callable[..., Any]


@dataclass
class Packing:
    """The tokens of a [B, S] batch that count, end to end."""

    rows: tuple[Tensor, Tensor]  # their two indices
    cu_seqlens: Tensor


@dataclass
class Visibility:
    """Stands in for a [B, 1, Sq, Sk] mask, which Transformers then passes on untouched."""

    shape: tuple[int, int, int, int]
    causal: bool
    window_left: int = -1
    queries: Packing | None = None
    keys: Packing | None = None
    # When decoding, the cache is not repacked:
    lengths: Tensor | None = None
    padding: Tensor | None = None  # additive
    ndim: int = 4


def additive(mask: Tensor) -> Tensor:
    return torch.where(mask, 0.0, -math.inf).bfloat16() if mask.dtype == torch.bool else mask


def parts_of(function: MaskFunction) -> dict[str, MaskFunction]:
    """The functions that and_masks has joined, under the names of those that made them."""
    if function is masking_utils.causal_mask_function:
        return {"causal_mask_function": function}
    if function is masking_utils.bidirectional_mask_function:
        return {"bidirectional_mask_function": function}
    name = function.__qualname__.partition(".")[0] if function.__module__ == masking_utils.__name__ else "unknown"
    closure = [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
    if name != "and_masks" or len(closure) != 1:
        return {name: function}
    parts = [part for each in closure[0] for part in parts_of(each).items()]
    return dict(parts) if len(dict(parts)) == len(parts) else {"unknown": function}


def pack(is_real: Tensor) -> Packing:
    cu_seqlens = torch.nn.functional.pad(is_real.sum(1).cumsum(0), (1, 0))
    batch, position = is_real.nonzero(as_tuple=True)
    return Packing((batch, position), cu_seqlens.int())


def pack_documents(same_document: MaskFunction, batch: int, length: int, device: Any) -> Packing:
    sequences, positions = torch.arange(batch, device=device)[:, None], torch.arange(1, length, device=device)[None]
    continues = same_document(sequences, 0, positions, positions - 1)
    starts = torch.nn.functional.pad(~continues, (1, 0), value=True).flatten().nonzero()[:, 0]
    rows = pack(torch.ones(batch, length, dtype=torch.bool, device=device)).rows
    return Packing(rows, torch.nn.functional.pad(starts, (0, 1), value=batch * length).int())


def has_holes(is_real: Tensor) -> bool:
    return bool((torch.nn.functional.pad(is_real, (1, 1)).diff().sum(1) > 2).any())


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: Any = 0,
    kv_offset: int = 0,
    mask_function: MaskFunction = masking_utils.causal_mask_function,
    attention_mask: Any = None,
    **options: Any,
) -> Visibility | Tensor | None:
    """Padding, sliding windows and packed documents become lengths. Any other pattern becomes a mask tensor."""
    if isinstance(attention_mask, Visibility):
        return attention_mask

    def as_tensor() -> Tensor | None:
        never_skip = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
        sizes = (batch_size, q_length, kv_length, q_offset, kv_offset)
        return additive(masking_utils.sdpa_mask(*sizes, mask_function, attention_mask, **options | never_skip))

    is_decoding = q_length <= MOST_DECODED_TOKENS and not torch.is_grad_enabled()
    if is_decoding and torch.compiler.is_compiling() and mask_function is not masking_utils.causal_mask_function:
        return as_tensor()  # it is small, and looking into the function would break the graph
    device, parts = options.get("device"), parts_of(mask_function)
    causal = parts.pop("causal_mask_function", None) is not None
    window = options.get("local_size") if causal and "sliding_window_overlay" in parts else None
    same_document = parts.pop("packed_sequence_mask_function", None)
    if set(parts) - {"bidirectional_mask_function", "sliding_window_overlay" if window else None}:
        return as_tensor()
    seen = Visibility((batch_size, 1, q_length, kv_length), causal, window - 1 if window else -1)
    if same_document:
        seen.queries = seen.keys = pack_documents(same_document, batch_size, q_length, device)
        return seen

    is_real = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
    is_real = None if is_real is None else is_real[:, kv_offset : kv_offset + kv_length]
    end = q_offset - kv_offset + q_length if causal else kv_length  # a static cache has room past it
    if is_decoding:  # nothing here waits for the GPU
        seen.lengths = torch.zeros(batch_size, dtype=torch.int32, device=device) + end
        seen.padding = None if is_real is None else additive(is_real)[:, None, None]
        return seen

    end = int(end)
    if not (q_length if causal else 0) <= end <= kv_length:
        return as_tensor()
    if end == kv_length and (is_real is None or is_real.all()):
        return seen
    is_real = torch.ones(batch_size, end, dtype=torch.bool, device=device) if is_real is None else is_real[:, :end]
    if window and has_holes(is_real):  # packing would bring keys into the window
        return as_tensor()
    seen.keys = pack(is_real)
    seen.queries = pack(is_real[:, end - q_length :]) if causal else None
    return seen
