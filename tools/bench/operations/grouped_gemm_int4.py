from __future__ import annotations

import torch
from packed import PackedProblem


class GroupedGemmInt4(PackedProblem):
    title = "Grouped GEMM, int4 weights"
    values = [float(code - 8) for code in range(16)]
    group = 128
    options = {"format": "int4", "group_size": group}

    def random_scales(self, shape: tuple[int, ...]) -> torch.Tensor:
        return (torch.rand(shape, device="cuda") + 0.5).bfloat16()
