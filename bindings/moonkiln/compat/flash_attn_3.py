"""Moonkiln under the names of FlashAttention-3, the module flash_attn_interface.

A function that has **forks also takes the keywords that vLLM and SGLang add. pack_gqa, sm_margin and
scheduler_metadata only tune upstream's speed, and so does num_splits, except that 1 makes a call on a cache batch
invariant."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import Tensor

import moonkiln.torch as mk
from moonkiln._operations import check_out
from moonkiln.compat import _flash
from moonkiln.compat._modules import stand_in
from moonkiln.compat._padding import aligned

__all__ = [
    "flash_attn_combine",
    "flash_attn_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "get_scheduler_metadata",
    "install",
]


def install() -> None:
    """From now on, `import flash_attn_interface` gives these functions."""
    names = ("flash_attn_interface", "flash_attn_3", "flash_attn_3.flash_attn_interface")
    stand_in("flash-attn-3", "3.0.0", dict.fromkeys(names, sys.modules[__name__]))


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
    *,
    s_aux: Tensor | None = None,
    **forks: Any,
) -> Any:
    """q is [B, Sq, H, D], and k and v [B, Sk, Hk, D]. Gives out, or (out, lse) with return_attn_probs."""
    options = _flash.logits(softmax_scale, causal, window_size, softcap)
    options |= {"qv": qv, "q_scale": q_descale, "k_scale": k_descale, "v_scale": v_descale, "chunk": attention_chunk}
    options |= {"sinks": s_aux, "deterministic": deterministic, "return_lse": return_attn_probs}
    return _flash.attend(q, k, v, _flash.with_forks(options, forks))


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
    *,
    s_aux: Tensor | None = None,
    **forks: Any,
) -> Any:
    """As flash_attn_func, with q packed as [T, H, D], and k and v packed or paged."""
    options = _flash.logits(softmax_scale, causal, window_size, softcap)
    options |= {"qv": qv, "q_scale": q_descale, "k_scale": k_descale, "v_scale": v_descale, "chunk": attention_chunk}
    options |= {"sinks": s_aux, "deterministic": deterministic, "return_lse": return_attn_probs}
    options |= {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    options = _flash.with_forks(options | {"seqlens_q": seqused_q, "seqlens_k": seqused_k}, forks)
    options["is_unsplit"] = num_splits == 1 and ("page_table" in options or "fa_version" in forks)  # only engines'
    return _flash.attend(q, k, v, options)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    deterministic: bool = False,
    num_heads_q: int | None = None,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    """qkv is [B, S, 3, H, D], or [B, S, H + 2 Hk, D] with num_heads_q."""
    if qkv.dim() == 5 and qkv.shape[2] == 3:
        q, k, v = qkv.unbind(2)
    elif qkv.dim() == 4 and num_heads_q is not None and qkv.shape[2] - num_heads_q in range(2, qkv.shape[2], 2):
        q, k, v = qkv.tensor_split([num_heads_q, (qkv.shape[2] + num_heads_q) // 2], 2)
    else:
        raise ValueError(f"qkv is {list(qkv.shape)}; it must be [B, S, 3, H, D], or [B, S, num_heads_q + 2 Hk, D]")
    rest = softmax_scale, causal, None, q_descale, k_descale, v_descale, window_size, attention_chunk, softcap
    return flash_attn_func(q, k, v, *rest, deterministic=deterministic, return_attn_probs=return_attn_probs)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    qv: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    page_table: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    max_seqlen_q: int | None = None,
    rotary_seqlens: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    scheduler_metadata: Tensor | None = None,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
    return_softmax_lse: bool = False,
    *,
    s_aux: Tensor | None = None,
    **forks: Any,
) -> Any:
    """Appends k and v after cache_seqlens rows, rotating k and q, and attends. It has no gradient.

    Gives out, or with return_softmax_lse (out, lse) and two empty tensors in place of upstream's buffers."""
    options = _flash.logits(softmax_scale, causal, window_size, softcap)
    options |= {"qv": qv, "q_scale": q_descale, "k_scale": k_descale, "v_scale": v_descale, "chunk": attention_chunk}
    options |= {"batch_idx": cache_batch_idx, "page_table": page_table, "cu_seqlens_q": cu_seqlens_q, "sinks": s_aux}
    options = _flash.with_forks(options | {"is_unsplit": num_splits == 1, "return_lse": return_softmax_lse}, forks)
    rotation = {"cos": rotary_cos, "sin": rotary_sin, "interleaved": rotary_interleaved}
    rotation["rotary_positions"] = rotary_seqlens
    results = _flash.attend_to_cache(
        q, (k_cache, v_cache), (k, v), cache_seqlens, cache_leftpad, rotation, options, cu_seqlens_k_new
    )
    return (*results, results[1].new_empty(0), results[1].new_empty(0)) if return_softmax_lse else results


def flash_attn_combine(
    out_partial: Tensor, lse_partial: Tensor, out: Tensor | None = None, out_dtype: torch.dtype | None = None
) -> tuple[Tensor, Tensor]:
    """Merges [splits, B, S, H, D] and [splits, B, S, H] into (out, lse), which lack the first axis."""
    merged, lse = mk.merge(aligned(out_partial), lse_partial.mT)
    merged = merged[..., : out_partial.shape[-1]].to(out_dtype or out_partial.dtype)
    if out is not None:
        check_out(out, merged)
    return merged if out is None else out.copy_(merged), lse.mT


def get_scheduler_metadata(
    batch_size: int,
    max_seqlen_q: int,
    max_seqlen_k: int,
    num_heads_q: int,
    num_heads_kv: int,
    headdim: int,
    cache_seqlens: Tensor,
    qkv_dtype: torch.dtype = torch.bfloat16,
    headdim_v: int | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    page_size: int | None = None,
    max_seqlen_k_new: int = 0,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    has_softcap: bool = False,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> Tensor:
    """An empty tensor: each call makes its own schedule, on the device."""
    return cache_seqlens.new_empty(0, dtype=torch.int32)
