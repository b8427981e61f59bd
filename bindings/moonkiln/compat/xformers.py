"""Moonkiln under the name of xformers' memory_efficient_attention. The biases are xformers' own objects."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import torch
from torch import Tensor

from moonkiln.compat._heads import attend
from moonkiln.torch._ops import PYTORCH

__all__ = ["install", "memory_efficient_attention", "memory_efficient_attention_forward"]

# The biases that are served, by where their diagonal lies. A bias's lengths, window and pages are in its attributes.
_NOT_CAUSAL = """LocalAttentionFromBottomRightMask BlockDiagonalMask BlockDiagonalPaddedKeysMask
    BlockDiagonalLocalAttentionPaddedKeysMask BlockDiagonalGappyKeysMask PagedBlockDiagonalPaddedKeysMask"""
_TOP_LEFT = """LowerTriangularMask LowerTriangularMaskWithTensorBias BlockDiagonalCausalMask
    BlockDiagonalCausalLocalAttentionMask"""
_BOTTOM_RIGHT = """LowerTriangularFromBottomRightMask LowerTriangularFromBottomRightLocalAttentionMask
    BlockDiagonalCausalFromBottomRightMask BlockDiagonalCausalLocalAttentionFromBottomRightMask
    BlockDiagonalCausalWithOffsetPaddedKeysMask BlockDiagonalCausalLocalAttentionPaddedKeysMask
    BlockDiagonalCausalWithOffsetGappyKeysMask PagedBlockDiagonalCausalWithOffsetPaddedKeysMask"""
_DIAGONALS: dict[str, dict[str, Any]] = {
    **{name: {} for name in _NOT_CAUSAL.split()},
    **{name: {"causal": True, "top_left": True} for name in _TOP_LEFT.split()},
    **{name: {"causal": True} for name in _BOTTOM_RIGHT.split()},
}


def install() -> None:
    """From now on, these are the functions of xformers.ops and xformers.ops.fmha."""
    modules = importlib.import_module("xformers.ops"), sys.modules.get("xformers.ops.fmha")
    for module in filter(None, modules):
        for function in (memory_efficient_attention, memory_efficient_attention_forward):
            setattr(module, function.__name__, function)


def memory_efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Any = None,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    """The inputs are [B, S, D], [B, S, H, D] or [B, S, G, H, D]. op only picks among xformers' own kernels."""
    if not 3 <= query.dim() == key.dim() == value.dim() <= 5:
        raise ValueError("query, key and value must all have 3, 4 or 5 axes")
    if output_dtype not in (None, query.dtype):
        raise ValueError(f"output_dtype is {output_dtype}; only that of query is supported")
    if query.dim() > 3 and key.stride(-2) == value.stride(-2) == 0 and not (key.requires_grad or value.requires_grad):
        key, value = key[..., :1, :], value[..., :1, :]  # which is how xformers says that heads are shared
    q, k, v = (tensor.unsqueeze(2) if tensor.dim() == 3 else tensor.flatten(2, -2) for tensor in (query, key, value))
    if "Gappy" in type(attn_bias).__name__ and PYTORCH.records_gradient(q, k, v):  # its sequences may share keys
        raise ValueError(f"{type(attn_bias).__name__} has no gradient")
    options = _options_of(attn_bias, q.device)
    if "mask" in options:
        mask = options["mask"]
        options["mask"] = mask.unsqueeze(1) if query.dim() == mask.dim() == 3 else _with_one_head_axis(mask)
    if "cu_seqlens_q" in options:
        if q.shape[0] != 1:
            raise ValueError(f"query.shape[0] is {q.shape[0]}; with {type(attn_bias).__name__} it must be 1")
        q, k, v = q[0], k[0], v[0]
    if "page_table" in options:
        k, v = (tensor.unflatten(0, (-1, attn_bias.page_size)) for tensor in (k, v))
    return attend(q, k, v, dropout=p, scale=scale, **options).reshape(*query.shape[:-1], value.shape[-1])


@torch.no_grad()
def memory_efficient_attention_forward(*arguments: Any, **keywords: Any) -> Tensor:
    """As memory_efficient_attention, with no gradient."""
    return memory_efficient_attention(*arguments, **keywords)


def _with_one_head_axis(mask: Tensor) -> Tensor:
    return mask[(None,) * (4 - mask.dim())].flatten(1, -3)


def _options_of(bias: Any, device: torch.device) -> dict[str, Any]:
    kind = type(bias).__name__
    if kind not in _DIAGONALS:
        if bias is not None and not isinstance(bias, Tensor):
            raise ValueError(f"attn_bias is a {kind}, which is not supported")
        return {} if bias is None else {"mask": bias}
    options = dict(_DIAGONALS[kind])
    if kind == "LowerTriangularMaskWithTensorBias":
        options["mask"] = bias._bias if hasattr(bias, "_bias") else bias._subtensor
    if hasattr(bias, "_window_size"):
        options["window"] = (bias._window_size - 1, 0)
    if hasattr(bias, "window_left"):
        options["window"] = (bias.window_left, bias.window_right)
    if hasattr(bias, "q_seqinfo"):
        options["cu_seqlens_q"] = bias.q_seqinfo.seqstart.to(device)
        if hasattr(bias, "block_tables"):
            options["page_table"] = bias.block_tables.to(device)
        else:
            options["cu_seqlens_k"] = bias.k_seqinfo.seqstart.to(device)
        if hasattr(bias.k_seqinfo, "seqlen"):
            options["seqlens_k"] = bias.k_seqinfo.seqlen.to(device)
    return options
