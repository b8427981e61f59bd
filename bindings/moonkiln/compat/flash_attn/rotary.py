"""apply_rotary_emb of flash_attn.layers.rotary, in plain PyTorch."""

from __future__ import annotations

import torch
from torch import Tensor

__all__ = ["apply_rotary_emb", "apply_rotary_emb_func"]


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """Rotates the first R columns of x, [B, S, H, D] or packed [T, H, D], by cos and sin [positions, R / 2], in f32."""
    positions = torch.arange(x.shape[-3], device=x.device)
    offsets = torch.as_tensor(seqlen_offsets, device=x.device)
    if cu_seqlens is None:
        positions = positions + offsets[..., None]
    else:
        positions = positions + (offsets - cu_seqlens[:-1])[torch.bucketize(positions, cu_seqlens[1:-1], right=True)]
    cos, sin = cos[positions].float().unsqueeze(-2), sin[positions].float().unsqueeze(-2)
    half = cos.shape[-1]
    pairs, axis = ((half, 2), -1) if interleaved else ((2, half), -2)
    first, second = x[..., : 2 * half].float().unflatten(-1, pairs).unbind(axis)
    rotated = torch.stack([first * cos - second * sin, first * sin + second * cos], axis).flatten(-2)
    result = torch.cat([rotated.to(x.dtype), x[..., 2 * half :]], -1)
    return x.copy_(result) if inplace else result


apply_rotary_emb_func = apply_rotary_emb
