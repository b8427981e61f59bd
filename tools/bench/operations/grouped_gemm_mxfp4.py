from __future__ import annotations

import torch
from packed import PackedProblem


class GroupedGemmMxfp4(PackedProblem):
    title = "Grouped GEMM, mxfp4 weights"
    group = 32
    options = {"format": "mxfp4"}

    def random_scales(self, shape: tuple[int, ...]) -> torch.Tensor:
        return torch.randint(120, 124, shape, dtype=torch.uint8, device="cuda").view(torch.float8_e8m0fnu)
