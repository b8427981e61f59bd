"""Serves the head dims that other libraries take and the kernels do not."""

from __future__ import annotations

from torch import Tensor
from torch.nn.functional import pad

HEAD_DIM_STEP = 8


def aligned(tensor: Tensor) -> Tensor:
    """With columns of zeros, if the kernels cannot take its head dim."""
    missing = -tensor.shape[-1] % HEAD_DIM_STEP
    return pad(tensor, (0, missing)) if missing else tensor
