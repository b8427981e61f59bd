"""Moonkiln under the names of FlashAttention-2, the package flash_attn.

A function that has **forks also takes the keywords that vLLM and SGLang add."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import Tensor

from moonkiln.compat import _flash
from moonkiln.compat._modules import installed_folders, stand_in
from moonkiln.compat.flash_attn import bert_padding, rotary

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
    "install",
]


def install() -> None:
    """From now on, `import flash_attn` gives these functions. If that package is installed, its other modules stay."""
    this = sys.modules[__name__]
    helpers = {"flash_attn.bert_padding": bert_padding, "flash_attn.layers": None, "flash_attn.layers.rotary": rotary}
    modules = {"flash_attn": this, "flash_attn.flash_attn_interface": this}
    stand_in("flash-attn", "2.8.4", modules if installed_folders("flash_attn") else modules | helpers)


def _attend(q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any], return_attn_probs: bool) -> Any:
    if not return_attn_probs:
        return _flash.attend(q, k, v, options)
    out, lse = _flash.attend(q, k, v, options | {"return_lse": True})
    return out, lse, None if options["dropout"] else q.new_empty(0)  # S_dmask is in the layout of upstream's tiles


def _unbound(name: str, tensor: Tensor, count: int) -> tuple[Tensor, ...]:
    if tensor.shape[-3:-2] != (count,):
        raise ValueError(f"{name} is {list(tensor.shape)}; its third axis from the end must have size {count}")
    return tensor.unbind(-3)


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    s_aux: Tensor | None = None,
    **forks: Any,
) -> Any:
    """q is [B, Sq, H, D], and k and v [B, Sk, Hk, D]. Gives out, or (out, lse, S_dmask) with return_attn_probs."""
    options = _flash.logits(softmax_scale, causal, window_size, softcap)
    options |= {"dropout": dropout_p, "alibi_slopes": alibi_slopes, "deterministic": deterministic, "sinks": s_aux}
    return _attend(q, k, v, _flash.with_forks(options, forks), return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
    *,
    s_aux: Tensor | None = None,
    num_splits: int = 0,
    **forks: Any,
) -> Any:
    """As flash_attn_func, with q packed as [T, H, D], and k and v packed or paged."""
    options = _flash.logits(softmax_scale, causal, window_size, softcap)
    options |= {"dropout": dropout_p, "alibi_slopes": alibi_slopes, "deterministic": deterministic, "sinks": s_aux}
    options |= {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k, "page_table": block_table}
    options["is_unsplit"] = num_splits == 1
    return _attend(q, k, v, _flash.with_forks(options, forks), return_attn_probs)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """qkv is [B, S, 3, H, D]."""
    q, k, v = _unbound("qkv", qkv, 3)
    rest = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs
    return flash_attn_func(q, k, v, *rest)


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """kv is [B, Sk, 2, Hk, D]."""
    k, v = _unbound("kv", kv, 2)
    rest = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs
    return flash_attn_func(q, k, v, *rest)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """qkv is [T, 3, H, D]."""
    q, k, v = _unbound("qkv", qkv, 3)
    rest = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs
    return flash_attn_varlen_func(q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *rest)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """kv is [Tk, 2, Hk, D]."""
    k, v = _unbound("kv", kv, 2)
    rest = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs
    return flash_attn_varlen_func(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, *rest)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
    *,
    s_aux: Tensor | None = None,
    **forks: Any,
) -> Any:
    """Appends k and v after cache_seqlens rows, rotating k and q, and attends. Gives out or (out, lse), no gradient."""
    if block_table is not None and cache_seqlens is not None:
        _check_capacity(cache_seqlens, 0 if k is None else k.shape[1], _flash.capacity(k_cache, block_table))
    options = _flash.logits(softmax_scale, causal, window_size, softcap)
    options |= {"batch_idx": cache_batch_idx, "page_table": block_table, "alibi_slopes": alibi_slopes, "sinks": s_aux}
    options |= {"is_unsplit": num_splits == 1, "return_lse": return_softmax_lse}
    rotation = {"cos": rotary_cos, "sin": rotary_sin, "interleaved": rotary_interleaved}
    options = _flash.with_forks(options, forks)
    return _flash.attend_to_cache(q, (k_cache, v_cache), (k, v), cache_seqlens, cache_leftpad, rotation, options)


def _check_capacity(lengths: int | Tensor, new: int, capacity: int) -> None:
    """Upstream waits for the GPU to check this too. A graph cannot."""
    if isinstance(lengths, Tensor):
        if torch.compiler.is_compiling() or (lengths.is_cuda and torch.cuda.is_current_stream_capturing()):
            return
        lengths = max(lengths.tolist(), default=0)
    if lengths + new > capacity:
        raise RuntimeError(f"a sequence has {lengths + new} keys, but block_table has room for {capacity}")
