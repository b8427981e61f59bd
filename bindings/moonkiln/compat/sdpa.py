"""Moonkiln under the name of PyTorch's scaled_dot_product_attention."""

from __future__ import annotations

import math
import os
from typing import Any

import torch
from torch import Tensor

from moonkiln.compat._heads import attend
from moonkiln.torch._dtensor import is_distributed
from moonkiln.torch._ops import PYTORCH

__all__ = ["install", "scaled_dot_product_attention"]

_WIDEST = 512  # head dim


def install() -> None:
    """From now on, torch.nn.functional.scaled_dot_product_attention runs on Moonkiln the calls that it has kernels for,
    and leaves the others, such as those in f32 or on the CPU, to PyTorch."""
    torch.nn.functional.scaled_dot_product_attention = _on_either


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """query is [..., H, Sq, D], and key and value [..., Hk, Sk, D]; the leading axes and the mask's broadcast."""
    if any(tensor.is_nested for tensor in (query, key, value)):
        raise ValueError("nested tensors are not supported; moonkiln.torch.attention takes cu_seqlens_q")
    if min(query.dim(), key.dim(), value.dim()) < 2:
        raise ValueError("query, key and value must have at least 2 axes")
    options: dict[str, Any] = {"dropout": dropout_p, "scale": scale, "causal": is_causal, "top_left": is_causal}
    if _is_causal_bias(attn_mask):
        options |= {"causal": True, "top_left": is_causal or attn_mask.variant.name == "UPPER_LEFT"}
        attn_mask = None
    if scale is not None and scale < 0:
        query, options["scale"] = -query, -scale

    rank = max(query.dim(), key.dim(), value.dim())
    q, k, v = (tensor[(None,) * (max(rank, 4) - tensor.dim())] for tensor in (query, key, value))
    batch = torch.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])
    heads, kv_heads = _head_counts(q.shape[-3], k.shape[-3], v.shape[-3], enable_gqa)
    q, k, v = _batched(q, batch, heads), _batched(k, batch, kv_heads), _batched(v, batch, kv_heads)
    if attn_mask is not None:
        options["mask"] = _batched_mask(attn_mask, (*batch, heads, q.shape[1], k.shape[1]))

    # As in PyTorch, the result is contiguous if the query is. Where heads can pass for sequences, that takes no copy.
    shape = (*batch, heads, q.shape[1], v.shape[3])[-rank:]
    is_flat = all(each.transpose(1, 2).is_contiguous() and not is_distributed(each) for each in (q, k, v))
    if heads == kv_heads and attn_mask is None and is_flat:
        q, k, v = (each.transpose(1, 2).flatten(0, 1).unsqueeze(2) for each in (q, k, v))
    out = attend(q, k, v, is_cache=not PYTORCH.records_gradient(q, k, v, attn_mask), **options).transpose(1, 2)
    return (out.contiguous() if query.is_contiguous() else out).reshape(shape)


def _is_causal_bias(mask: Any) -> bool:
    return type(mask).__name__ == "CausalBias"  # importing its module takes seconds


def _head_counts(of_q: int, of_k: int, of_v: int, enable_gqa: bool) -> tuple[int, int]:
    heads = of_q if enable_gqa else max(of_q, of_k, of_v)
    if any(not count or (heads % count if enable_gqa else count not in (1, heads)) for count in (of_q, of_k, of_v)):
        rule = "the last two must divide the first" if enable_gqa else "without enable_gqa they must be equal, or 1"
        raise ValueError(f"query, key and value have {of_q}, {of_k} and {of_v} heads; {rule}")
    return heads, of_k if of_k == of_v else heads


def _batched(tensor: Tensor, batch: tuple[int, ...], heads: int) -> Tensor:
    """As [B, S, H, D]."""
    if tensor.shape[-3] not in (1, heads):
        tensor = tensor.repeat_interleave(heads // tensor.shape[-3], -3)
    if tensor.shape[:-2] != (*batch, heads):
        tensor = tensor.expand(*batch, heads, -1, -1)
    return tensor.flatten(0, -4).transpose(1, 2)


def _batched_mask(mask: Tensor, scores: tuple[int, ...]) -> Tensor:
    """As [B, H, Sq, Sk], any of them 1."""
    sizes = zip(reversed(mask.shape), reversed(scores), strict=False)
    if mask.dim() > len(scores) or any(size not in (1, whole) for size, whole in sizes):
        raise ValueError(f"attn_mask is {list(mask.shape)}; it must broadcast to {list(scores)}")
    mask = mask[(None,) * (len(scores) - mask.dim())]
    if mask.dtype == torch.bool:  # which is converted, so what repeats is taken once
        mask = mask[tuple(slice(None if stride else 1) for stride in mask.stride())]
    if math.prod(mask.shape[:-3]) > 1:
        mask = mask.expand(*scores[:-3], -1, -1, -1)
    return mask.flatten(0, -4)


def _is_served(query: Tensor, key: Tensor, value: Tensor, dropout: float) -> bool:
    device = query.device.type
    if device != "cuda" and not (device == "cpu" and os.getenv("MOONKILN_EMULATE")):
        return False
    if any(tensor.is_nested or tensor.dim() < 2 or not tensor.numel() for tensor in (query, key, value)):
        return False
    is_cast = torch.is_autocast_enabled(device) and query.dtype == torch.float32
    has_16_bits = is_cast or query.dtype in (torch.float16, torch.bfloat16)
    return has_16_bits and max(query.shape[-1], value.shape[-1]) <= _WIDEST and dropout < 1


def _on_either(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    if _is_served(query, key, value, dropout_p):
        return scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, **options)
    if _is_causal_bias(attn_mask):  # it knows PyTorch's function only by the name that is now ours
        attn_mask = attn_mask._materialize(query.device)
    return torch._C._nn.scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, **options)
