from __future__ import annotations

import torch
from packed import PackedProblem


class GroupedGemmNvfp4(PackedProblem):
    title = "Grouped GEMM, nvfp4 weights"
    group = 16
    options = {"format": "nvfp4"}

    def random_scales(self, shape: tuple[int, ...]) -> torch.Tensor:
        return (torch.rand(shape, device="cuda") + 0.5).to(torch.float8_e4m3fn)
