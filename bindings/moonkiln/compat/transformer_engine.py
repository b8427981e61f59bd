"""The thd_* functions of transformer_engine_torch."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from moonkiln._thd import Update
from moonkiln.torch import thd


def _check_lse(lse: Tensor, packed: bool) -> None:
    if lse.dim() != (2 if packed else 3):
        raise ValueError(f"lse has {lse.dim()} axes; it must be [H, S] with lse_packed, and [B, H, S] without")


def _bytes(tensor: Tensor) -> Tensor:
    """Copies take any dtype, and Moonkiln's one-byte dtype can stand for all of them."""
    return tensor.view(torch.float8_e4m3fn)


def _rows(tensor: Tensor) -> Tensor:
    return _bytes(tensor.view(tensor.shape[0], 1, math.prod(tensor.shape[1:])))


def _all_rows(tensor: Tensor, total_tokens: int) -> Tensor:
    if tensor.shape[0] != total_tokens:
        raise ValueError(f"inp has {tensor.shape[0]} rows; it must have total_tokens, {total_tokens}")
    return _rows(tensor.contiguous())


def thd_read_half_tensor(tensor: Tensor, cu_seqlens: Tensor, half_idx: int) -> Tensor:
    return thd.read_half(_bytes(tensor.contiguous()), cu_seqlens, half_idx).view(tensor.dtype)


@torch.no_grad()
def thd_second_half_lse_correction(lse: Tensor, lse_per_step: Tensor, cu_seqlens: Tensor, lse_packed: bool) -> None:
    _check_lse(lse, lse_packed)
    thd.correct_second_half_lse(lse, lse_per_step, cu_seqlens)


@torch.no_grad()
def thd_read_second_half_lse(
    lse: Tensor, cu_seqlens: Tensor, lse_packed: bool, second_half_lse_seqlen: int | None = None
) -> Tensor:
    _check_lse(lse, lse_packed)
    return thd.read_second_half_lse(lse, cu_seqlens, second_half_lse_seqlen)


@torch.no_grad()
def thd_out_correction(
    out: Tensor,
    out_per_step: Tensor,
    lse: Tensor,
    lse_per_step: Tensor,
    cu_seqlens: Tensor,
    only_second_half: bool,
    lse_packed: bool,
) -> None:
    _check_lse(lse, lse_packed)
    thd.correct_out(out, out_per_step, lse, lse_per_step, cu_seqlens, only_second_half)


@torch.no_grad()
def thd_grad_correction(
    grad: Tensor, grad_per_step: Tensor, cu_seqlens: Tensor, first_half: Update, second_half: Update
) -> None:
    thd.correct_grad(grad, grad_per_step, cu_seqlens, first_half, second_half)


def thd_get_partitioned_indices(cu_seqlens: Tensor, total_tokens: int, world_size: int, rank: int) -> Tensor:
    return thd.partition(cu_seqlens, total_tokens, world_size, rank)


def thd_sequence_order_to_cp_rank_order(inp: Tensor, cu_seqlens: Tensor, cp_size: int, total_tokens: int) -> Tensor:
    return thd.to_rank_order(_all_rows(inp, total_tokens), cu_seqlens, cp_size).view(inp.dtype).view(inp.shape)


def thd_cp_rank_order_to_sequence_order(inp: Tensor, cu_seqlens: Tensor, cp_size: int, total_tokens: int) -> Tensor:
    return thd.to_sequence_order(_all_rows(inp, total_tokens), cu_seqlens, cp_size).view(inp.dtype).view(inp.shape)


@torch.no_grad()
def thd_copy_valid_tokens_from_per_split_to_rank_local(
    out: Tensor, inp: Tensor, cu_seqlens_padded: Tensor, cu_seqlens: Tensor
) -> None:
    if (out.dtype, out.shape) != (inp.dtype, inp.shape):
        raise ValueError(f"out is {out.dtype} {list(out.shape)}; it must be like inp, {inp.dtype} {list(inp.shape)}")
    thd.copy_valid(_rows(out), _rows(inp.contiguous()), cu_seqlens_padded, cu_seqlens)
