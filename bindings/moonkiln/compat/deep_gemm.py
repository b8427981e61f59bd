"""DeepGEMM's products over groups of rows, its dense fp8 product, and its indexer's logits."""

from __future__ import annotations

import torch
from torch import Tensor

import moonkiln.torch as mk
from moonkiln.torch._ops import PYTORCH

Scaled = tuple[Tensor, Tensor]
Recipe = tuple[int, int, int] | None

_ALIGNMENT = 128
_RECIPE = (1, 128, 128)


def get_mk_alignment_for_contiguous_layout() -> int:
    return _ALIGNMENT


get_m_alignment_for_contiguous_layout = get_mk_alignment_for_contiguous_layout


def get_mn_major_tma_aligned_tensor(sf: Tensor) -> Tensor:
    """Scales may have any strides here; these are the quickest."""
    return sf.mT.contiguous().mT


def per_token_cast_to_fp8(x: Tensor, use_ue8m0: bool) -> Scaled:
    return mk.quantize(x, power_of_two=use_ue8m0)


def _operands(a: Scaled, b: Scaled, recipe: Recipe) -> dict[str, Tensor]:
    if recipe is not None and tuple(recipe) != _RECIPE:
        raise ValueError(f"recipe is {recipe}; it must be {_RECIPE}")
    return {"x": a[0], "x_scale": a[1], "w": b[0], "w_scale": b[1]}


def _offsets(m_indices: Tensor, rows: int, groups: int) -> Tensor:
    """As in DeepGEMM, a block of 128 rows belongs to the group of its first, or to none if that is negative."""
    if m_indices.shape != (rows,):
        raise ValueError(f"m_indices has shape {list(m_indices.shape)}; it must be [{rows}]")
    owners = torch.nn.functional.pad(m_indices[::_ALIGNMENT], (1, 0), value=-1)  # after no blocks, one, two...
    in_order = (owners < 0) | (owners == owners.cummax(0).values)
    torch._assert_async((in_order & (owners < groups)).all(), "m_indices must name b's groups, in rising order")
    ids, counts = (torch.arange(size, device=owners.device, dtype=torch.int32) for size in (groups, owners.shape[0]))
    blocks = (((owners >= 0) & (owners <= ids[:, None])) * counts).amax(1)
    return (blocks * _ALIGNMENT).clamp(max=rows)


def _contiguous(operands: dict[str, Tensor], d: Tensor, m_indices: Tensor, format: str) -> None:
    offsets = _offsets(m_indices, d.shape[0], len(operands["w"]))
    PYTORCH.run("quantized_gemm_into", {"y": d, "offsets": offsets, **operands}, {"format": format})


def _masked(operands: dict[str, Tensor], d: Tensor, masked_m: Tensor, format: str) -> None:
    x = operands["x"]
    if x.dim() != 3 or d.dim() != 3 or d.shape[:2] != x.shape[:2]:
        raise ValueError(f"a is {list(x.shape)} and d {list(d.shape)}; they must be [G, M, K] and [G, M, N]")
    rows: dict[str, Tensor] = {name: operands[name].flatten(0, 1) for name in ("x", "x_scale") if name in operands}
    arrays = {"y": d.view(rows["x"].shape[0], d.shape[2]), "sizes": masked_m, **operands, **rows}
    PYTORCH.run("quantized_gemm_into", arrays, {"format": format, "capacity": x.shape[1]})


# expected_m and compiled_dims only guide DeepGEMM's choice of kernel. Scales are used as they are given, which is what
# it does on Hopper whatever disable_ue8m0_cast says.


def m_grouped_fp8_gemm_nt_contiguous(
    a: Scaled,
    b: Scaled,
    d: Tensor,
    m_indices: Tensor,
    recipe: Recipe = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
) -> None:
    _contiguous(_operands(a, b, recipe), d, m_indices, "fp8_block")


def m_grouped_fp8_gemm_nt_masked(
    a: Scaled,
    b: Scaled,
    d: Tensor,
    masked_m: Tensor,
    expected_m: int,
    recipe: Recipe = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
) -> None:
    _masked(_operands(a, b, recipe), d, masked_m, "fp8_block")


fp8_m_grouped_gemm_nt_masked = m_grouped_fp8_gemm_nt_masked


def m_grouped_bf16_gemm_nt_contiguous(
    a: Tensor, b: Tensor, d: Tensor, m_indices: Tensor, compiled_dims: str = "nk"
) -> None:
    _contiguous({"x": a, "w": b}, d, m_indices, "plain")


def m_grouped_bf16_gemm_nt_masked(
    a: Tensor, b: Tensor, d: Tensor, masked_m: Tensor, expected_m: int, compiled_dims: str = "nk"
) -> None:
    _masked({"x": a, "w": b}, d, masked_m, "plain")


def fp8_gemm_nt(
    a: Scaled,
    b: Scaled,
    d: Tensor,
    c: Tensor | None = None,
    recipe: Recipe = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
) -> None:
    if c is not None:
        raise ValueError("c is given, but Moonkiln's fp8_gemm_nt adds to nothing")
    operands = _operands(a, (b[0][None], b[1][None]), recipe)
    PYTORCH.run("quantized_gemm_into", {"y": d, **operands}, {"format": "fp8_block"})


# Logits outside a query's range are always -inf, which is one of the things that clean_logits=False allows.


def fp8_mqa_logits(
    q: Tensor,
    kv: Scaled,
    weights: Tensor,
    cu_seq_len_k_start: Tensor,
    cu_seq_len_k_end: Tensor,
    clean_logits: bool = True,
    max_seqlen_k: int = 0,
) -> Tensor:
    if max_seqlen_k:
        raise ValueError(f"max_seqlen_k is {max_seqlen_k}, but Moonkiln's logits have a column for every key")
    return mk.index_scores(q, kv[0], weights, k_scale=kv[1], start=cu_seq_len_k_start, end=cu_seq_len_k_end)


def get_num_sms() -> int:
    return torch.cuda.get_device_properties(torch.cuda.current_device()).multi_processor_count


def get_paged_mqa_logits_metadata(context_lens: Tensor, block_kv: int, num_sms: int) -> Tensor:
    """Has DeepGEMM's shape, for engines that copy it into a buffer. The kernel makes its own schedule."""
    return context_lens.new_zeros((num_sms + 1, 2))


def fp8_paged_mqa_logits(
    q: Tensor,
    kv_cache: Tensor,
    weights: Tensor,
    context_lens: Tensor,
    block_table: Tensor,
    schedule_meta: Tensor | None,
    max_context_len: int,
    clean_logits: bool = False,
) -> Tensor:
    """context_lens has an end for each query, or one for each sequence, which is then that of its last query."""
    if q.dim() != 4 or weights.shape != (q.shape[0] * q.shape[1], q.shape[2]):
        raise ValueError(f"q is {list(q.shape)} and weights {list(weights.shape)}; they must be [B, S, H, D], [B S, H]")
    end = context_lens[:, None] if context_lens.dim() == 1 else context_lens
    if context_lens.dim() == 1 and q.shape[1] != 1:
        end = end + torch.arange(1 - q.shape[1], 1, dtype=end.dtype, device=end.device)
    weights = weights.unflatten(0, q.shape[:2])
    return mk.index_scores(q, kv_cache, weights, end=end, page_table=block_table, width=max_context_len).flatten(0, 1)
