"""Dense and sparse multi-head latent attention under the names that FlashMLA gives them.

As there, the LSE leaves out attn_sink, and is +inf for a row that sees no key."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from moonkiln.torch import attention, sparse_attention

__all__ = ["FlashMLASchedMeta", "flash_mla_sparse_fwd", "flash_mla_with_kvcache", "get_mla_metadata"]

_LATENT_DIM = 512
_FORMAT_OF_ROW_BYTES = {656: "mla_v32", 584: "mla_v4", 528: "mla_v41"}


class FlashMLASchedMeta:
    """Holds nothing: every call balances its own work."""


def get_mla_metadata(*_: Any, **__: Any) -> tuple[FlashMLASchedMeta, None]:
    return FlashMLASchedMeta(), None


def _check_v_dim(name: str, v_dim: int) -> None:
    if v_dim != _LATENT_DIM:
        raise ValueError(f"{name} is {v_dim}; it must be {_LATENT_DIM}")


def _upstream_lse(lse: Tensor) -> Tensor:
    return torch.nan_to_num(lse.contiguous(), nan=math.nan, posinf=math.inf, neginf=math.inf)


def _format_of(k_cache: Tensor) -> str:
    if k_cache.element_size() != 1 or k_cache.shape[-1] not in _FORMAT_OF_ROW_BYTES:
        legal = ", ".join(map(str, _FORMAT_OF_ROW_BYTES))
        raise ValueError(f"k_cache has rows of {k_cache.shape[-1]} {k_cache.dtype}; an fp8 cache has {legal} bytes")
    return _FORMAT_OF_ROW_BYTES[k_cache.shape[-1]]


def flash_mla_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    block_table: Tensor | None,
    cache_seqlens: Tensor | None,
    head_dim_v: int,
    tile_scheduler_metadata: Any = None,
    num_splits: Any = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    is_fp8_kvcache: bool = False,
    indices: Tensor | None = None,
    attn_sink: Tensor | None = None,
    extra_k_cache: Tensor | None = None,
    extra_indices_in_kvcache: Tensor | None = None,
    topk_length: Tensor | None = None,
    extra_topk_length: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Gives out [B, Sq, H, 512] and the LSE [B, H, Sq]. `indices` [B, Sq, topk] count through all the cache's rows,
    and take the place of block_table and cache_seqlens. The metadata and num_splits are only about speed."""
    _check_v_dim("head_dim_v", head_dim_v)
    if indices is None:
        sparse_only = {"is_fp8_kvcache": is_fp8_kvcache or None, "attn_sink": attn_sink, "topk_length": topk_length}
        sparse_only |= {"extra_k_cache": extra_k_cache, "extra_indices_in_kvcache": extra_indices_in_kvcache}
        sparse_only |= {"extra_topk_length": extra_topk_length}
        if given := [name for name, value in sparse_only.items() if value is not None]:
            raise ValueError(f"{given[0]} needs indices")
        if block_table is None or cache_seqlens is None:
            raise ValueError("without indices, block_table and cache_seqlens are needed")
        keys: dict[str, Any] = {"page_table": block_table, "seqlens_k": cache_seqlens}
        out, lse = attention(q, k_cache, None, **keys, scale=softmax_scale, causal=causal, return_lse=True)
        return out, _upstream_lse(lse)
    if causal:
        raise ValueError("causal does not go with indices; leave the later keys out of the lists")

    def stored(cache: Tensor) -> Tensor:
        return cache.view(torch.uint8) if is_fp8_kvcache else cache

    def by_token(lengths: Tensor | None) -> Tensor | None:
        return None if lengths is None else lengths[:, None].expand(q.shape[:2]).flatten()

    out, lse = sparse_attention(
        q.flatten(0, 1),
        stored(k_cache),
        None,
        indices.flatten(0, 1),
        scale=softmax_scale,
        sinks=attn_sink,
        lengths=by_token(topk_length),
        extra_k=None if extra_k_cache is None else stored(extra_k_cache),
        extra_indices=None if extra_indices_in_kvcache is None else extra_indices_in_kvcache.flatten(0, 1),
        extra_lengths=by_token(extra_topk_length),
        k_format=_format_of(k_cache) if is_fp8_kvcache else None,
        return_lse=True,
        lse_without_sinks=True,
    )
    return out.unflatten(0, q.shape[:2]), _upstream_lse(lse.unflatten(1, q.shape[:2]).transpose(0, 1))


def flash_mla_sparse_fwd(
    q: Tensor,
    kv: Tensor,
    indices: Tensor,
    sm_scale: float,
    d_v: int = _LATENT_DIM,
    attn_sink: Tensor | None = None,
    topk_length: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """For q [T, H, D], kv [rows, 1, D] and indices [T, 1, topk]. Gives out, the largest logits [T, H] and the LSE."""
    _check_v_dim("d_v", d_v)
    out, lse, max_logits = sparse_attention(
        q,
        kv,
        None,
        indices,
        scale=sm_scale,
        sinks=attn_sink,
        lengths=topk_length,
        return_lse=True,
        lse_without_sinks=True,
        return_max_logits=True,
    )
    return out, max_logits.mT.contiguous(), _upstream_lse(lse.mT)
