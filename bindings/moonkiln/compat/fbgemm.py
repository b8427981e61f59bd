"""The attention and grouped GEMM calls of FBGEMM and MSLK, which include those that xformers makes."""

from __future__ import annotations

import math
import operator
from typing import Any

import torch
from torch import Tensor

import moonkiln.torch as mk
from moonkiln.torch._ops import PYTORCH

_SMALLEST_SPLIT, _SPLIT_STEP = 256, 128


def _key_lengths(
    k: Tensor, cu_seqlens_k: Tensor | None, seqlen_kv: Tensor | None, page_table: Tensor | None, seqlen_k: int | None
) -> Tensor | None:
    if page_table is None or cu_seqlens_k is not None or seqlen_kv is not None:
        return seqlen_kv
    if seqlen_k is None or not 0 <= seqlen_k <= page_table.shape[-1] * k.shape[1]:
        raise ValueError(f"seqlen_k is {seqlen_k}; with page_table it must be a length that the table covers")
    return page_table.new_full(page_table.shape[:1], seqlen_k)


def _cutlass_blackwell_fmha_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seq_len_q: int | None = None,
    max_seq_len_k: int | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    seqlen_kv: Tensor | None = None,
    page_table: Tensor | None = None,
    seqlen_k: int | None = None,
    window_left: int = -1,
    window_right: int = -1,
    bottom_right: bool = True,
) -> tuple[Tensor, Tensor]:
    out, lse = mk.attention(
        q,
        k,
        v,
        causal=causal,
        window=(window_left, window_right),
        scale=softmax_scale,
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_k=cu_seqlens_k,
        seqlens_k=_key_lengths(k, cu_seqlens_k, seqlen_kv, page_table, seqlen_k),
        page_table=page_table,
        top_left=not bottom_right,
        return_lse=True,
    )
    return out, lse[None] if q.dim() == 3 else lse


def _cutlass_blackwell_fmha_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seq_len_q: int | None = None,
    max_seq_len_k: int | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_left: int = -1,
    window_right: int = -1,
    bottom_right: bool = True,
    deterministic: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    lse = softmax_lse.squeeze(0) if q.dim() == softmax_lse.dim() == 3 else softmax_lse
    arrays = {"dout": dout, "out": out, "lse": lse, "q": q, "k": k, "v": v}
    options = {"causal": causal, "window_left": window_left, "window_right": window_right, "scale": softmax_scale}
    options |= {"top_left": not bottom_right, "deterministic": deterministic or PYTORCH.is_deterministic()}
    dq, dk, dv = PYTORCH.run(
        "attention_backward", {**arrays, "cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}, options
    )
    return dq, dk, dv


def fmha_fwd(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seq_len_q: int | None = None,
    max_seq_len_k: int | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    seqlen_kv: Tensor | None = None,
    page_table: Tensor | None = None,
    seqlen_k: int | None = None,
    window_size_left: int = -1,
    window_size_right: int = -1,
    bottom_right: bool = True,
) -> tuple[Tensor, Tensor]:
    sequences, cache = (cu_seqlens_q, cu_seqlens_k, max_seq_len_q, max_seq_len_k), (seqlen_kv, page_table, seqlen_k)
    window = (window_size_left, window_size_right, bottom_right)
    return _cutlass_blackwell_fmha_forward(query, key, value, *sequences, softmax_scale, causal, *cache, *window)


def fmha_bwd(
    dOutput: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    softmax_lse: Tensor,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seq_len_q: int | None = None,
    max_seq_len_k: int | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size_left: int = -1,
    window_size_right: int = -1,
    bottom_right: bool = True,
    deterministic: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    tensors = (dOutput, query, key, value, output, softmax_lse)
    sequences = (cu_seqlens_q, cu_seqlens_k, max_seq_len_q, max_seq_len_k)
    window = (window_size_left, window_size_right, bottom_right)
    return _cutlass_blackwell_fmha_backward(*tensors, *sequences, softmax_scale, causal, *window, deterministic)


def cutlass_blackwell_fmha_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seq_len_q: int | None = None,
    max_seq_len_k: int | None = None,
    seqlen_kv: Tensor | None = None,
    page_table: Tensor | None = None,
    seqlen_k: int | None = None,
    window_size: tuple[int, int] = (-1, -1),
    bottom_right: bool = True,
    deterministic: bool = False,
) -> Tensor:
    """Differentiable. One token for each sequence goes to decode, and comes back merged, in q's shape."""
    lengths = _key_lengths(k, cu_seqlens_k, seqlen_kv, page_table, seqlen_k)
    shared: dict[str, Any] = {"causal": causal, "window": window_size, "scale": softmax_scale, "page_table": page_table}
    shared |= {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    if q.dim() == 4 and q.shape[1] == 1 and bottom_right and not deterministic:
        return mk.decode(q, k, v, lengths, **shared)
    return mk.attention(q, k, v, seqlens_k=lengths, top_left=not bottom_right, deterministic=deterministic, **shared)


def cutlass_blackwell_fmha_custom_op(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seq_len_q: int | None = None,
    max_seq_len_k: int | None = None,
    seqlen_kv: Tensor | None = None,
    page_table: Tensor | None = None,
    seqlen_k: int = -1,
    window_size_left: int = -1,
    window_size_right: int = -1,
    bottom_right: bool = True,
) -> Tensor:
    sequences, cache = (cu_seqlens_q, cu_seqlens_k, max_seq_len_q, max_seq_len_k), (seqlen_kv, page_table, seqlen_k)
    window = (window_size_left, window_size_right, bottom_right)
    return fmha_fwd(q, k, v, *sequences, softmax_scale, causal, *cache, *window)[0]


def _decode(q: Tensor, k: Tensor, v: Tensor, seqlen_kv: Tensor, size: int, **options: Any) -> tuple[Tensor, Tensor]:
    """out [B, H, n, D] and lse [B, n, H]; with a size of 0, n is 1."""
    if q.dim() != 4 or q.shape[1] != 1:
        raise ValueError(f"q is {list(q.shape)}; decode takes one token for each sequence, as [B, 1, H, D]")
    if options["window"][1] > 0:
        raise ValueError(f"window_right is {options['window'][1]}; in decode it must be 0 or -1")
    out, lse = mk.decode(q, k, v, seqlen_kv, split_size=size, unmerged=size > 0, return_lse=True, **options)
    if size == 0:
        out, lse = out[None], lse[None]
    return out[:, :, 0].permute(1, 2, 0, 3).contiguous(), lse[..., 0].transpose(0, 1).contiguous()


def fmha_gen_fwd(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    seqlen_kv: Tensor,
    batch_idx: Tensor | None = None,
    kernel_type: int = 0,
    window_left: int = -1,
    window_right: int = -1,
    split_k_size: int = 1024,
) -> tuple[Tensor, Tensor]:
    """The splits are left unmerged, and in f32, if split_k_size is positive."""
    window = (window_left, window_right)
    return _decode(query, key, value, seqlen_kv, max(split_k_size, 0), batch_idx=batch_idx, window=window)


def cutlass_blackwell_fmha_decode_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    seqlen_kv: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seq_len_q: int | None = None,
    max_seq_len_k: int | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_left: int = -1,
    window_right: int = -1,
    bottom_right: bool = True,
    split_k_size: int = 0,
    use_heuristic: bool = True,
) -> tuple[Tensor, Tensor]:
    """out [B, 1, H, n, D] and lse [B, n, H, 1]. Without a split_k_size, Moonkiln splits as it sees fit and returns one
    merged split, which xformers can reshape to q's shape."""
    if seqlen_kv is None:
        raise ValueError("decode needs seqlen_kv")
    size = operator.index(split_k_size)
    size = -(-max(size, _SMALLEST_SPLIT) // _SPLIT_STEP) * _SPLIT_STEP if size > 0 else 0
    if k.dim() == 3 and (cu_seqlens_k is None or size):  # the number of splits follows from the size of a slot
        if not q.shape[0] or k.shape[0] % q.shape[0]:
            raise ValueError(f"k has {k.shape[0]} rows; they must make {q.shape[0]} equal slots, one for each sequence")
        k, v = (tensor.unflatten(0, (q.shape[0], -1)) for tensor in (k, v))
    options = {"scale": softmax_scale, "cu_seqlens_k": cu_seqlens_k if k.dim() == 3 else None}
    out, lse = _decode(
        q[:, None] if q.dim() == 3 else q, k, v, seqlen_kv, size, window=(window_left, window_right), **options
    )
    return out[:, None], lse[..., None]


def get_splitk_heuristic(
    batch: int, seqlen_kv: int, kv_heads: int = 1, tile_n: int = 256, sm_count: int | None = None
) -> int:
    """A split_k_size that gives each SM about one split, or 0 for no splitting."""
    if sm_count is None:
        sm_count = torch.cuda.get_device_properties(torch.cuda.current_device()).multi_processor_count
    splits = max(1, max(1, sm_count // batch) // kv_heads)
    size = max(1, -(-(seqlen_kv // splits) // tile_n)) * tile_n
    return size if size < seqlen_kv else 0


def _grouped_gemm(
    x: Tensor, w: Tensor, m_sizes: Tensor, output: Tensor | None, indices: Tensor | None, **options: Any
) -> Tensor:
    groups = m_sizes.shape[0]
    if w.dim() != 2 or not groups or w.shape[0] % groups:
        raise ValueError(f"w is {list(w.shape)}; it must be [G * N, K], and m_sizes has {groups} groups")
    if (output is None) != (indices is None):
        raise ValueError("_output_tensor and _scatter_add_indices must come together")
    w, rows = w.unflatten(0, (groups, w.shape[0] // groups)), None if indices is None else indices.int()
    if "w_scale" in options:
        options["w_scale"] = options["w_scale"].reshape(w.shape[:2])
    y = mk.grouped_gemm(x, w, sizes=m_sizes.int(), add_to=output, rows=rows, **options)
    return y.bfloat16() if output is None else y


def grouped_gemm(
    x: Tensor,
    w: Tensor,
    m_sizes: Tensor,
    use_fast_accum: bool = True,
    *,
    bias: Tensor | None = None,
    token_weights: Tensor | None = None,
    _use_warp_specialization: bool = True,
    _output_tensor: Tensor | None = None,
    _scatter_add_indices: Tensor | None = None,
) -> Tensor:
    """MSLK's bias and token_weights go by keyword."""
    if not isinstance(use_fast_accum, bool):
        raise TypeError("the fourth argument is use_fast_accum; give bias and token_weights by keyword")
    options = {"bias": bias, "token_weights": None if token_weights is None else token_weights.float()}
    return _grouped_gemm(x, w, m_sizes, _output_tensor, _scatter_add_indices, **options)


def grouped_gemm_fp8_rowwise(
    x: Tensor,
    w: Tensor,
    m_sizes: Tensor,
    x_scale: Tensor,
    w_scale: Tensor,
    use_fast_accum: bool = True,
    *,
    _use_warp_specialization: bool = True,
    _output_tensor: Tensor | None = None,
    _scatter_add_indices: Tensor | None = None,
) -> Tensor:
    options = {"x_scale": x_scale, "w_scale": w_scale, "fast_accum": use_fast_accum}
    return _grouped_gemm(x, w, m_sizes, _output_tensor, _scatter_add_indices, **options)


def grouped_gemm_dgrad(
    x: Tensor, w: Tensor, m_sizes: Tensor, out: Tensor | None = None, num_sms: int | None = None
) -> Tensor:
    """x [M, K] by w [G, N, K], which is the transposed view of the layer's weights. num_sms is only about speed."""
    if out is None:
        return mk.grouped_gemm(x, w, sizes=m_sizes)
    shape = (*x.shape[:1], *w.shape[1:2])
    if not out.is_contiguous() or out.numel() < math.prod(shape):
        raise ValueError(f"out is {list(out.shape)}; it must be contiguous, with room for {list(shape)}")
    y = out.view(-1)[: math.prod(shape)].view(shape)
    return PYTORCH.run("grouped_gemm_into", {"y": y, "x": x, "w": w, "sizes": m_sizes}, {})[0]


def grouped_gemm_wgrad(
    x: Tensor,
    w: Tensor,
    m_sizes: Tensor,
    output: Tensor | None = None,
    output_accum: bool = False,
    num_sms: int | None = None,
) -> Tensor:
    """x^T w over each group's rows of x [M, N] and w [M, K]. num_sms is only about speed."""
    arrays = {"y": x, "x": w, "sizes": m_sizes}
    if output is not None:
        return PYTORCH.run("grouped_gemm_dw_into", {"w": output, **arrays}, {"add": output_accum})[0]
    if output_accum:
        raise ValueError("output_accum needs output")
    return PYTORCH.run("grouped_gemm_dw", arrays, {})[0]
