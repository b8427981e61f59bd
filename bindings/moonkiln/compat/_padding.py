"""Pads head dims to what the kernels take."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

FP8 = torch.float8_e4m3fn


def column_step(k: Tensor) -> int:
    return 16 if k.dtype == FP8 else 8


def aligned(tensor: Tensor, step: int = 8) -> Tensor:
    """With columns of zeros, up to a multiple of step."""
    missing = -tensor.shape[-1] % step
    if not missing:
        return tensor
    return pad(tensor.view(torch.uint8), (0, missing)).view(FP8) if tensor.dtype == FP8 else pad(tensor, (0, missing))
