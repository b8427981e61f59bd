from __future__ import annotations

import torch
from grouped import SAMPLE_STEP, GroupedProblem
from problem import Peers


class GroupedGemmDw(GroupedProblem):
    title = "Grouped GEMM, gradient of w"
    output = "w"

    def reference(self, group: int) -> torch.Tensor:
        span = self.spans[group]
        return self.inputs["y"][span, ::SAMPLE_STEP].float().T @ self.inputs["x"][span].float()

    @staticmethod
    def sample(result: torch.Tensor) -> torch.Tensor:
        return result[:, ::SAMPLE_STEP]

    def peers(self) -> Peers:
        return self.torch_peer(self.inputs["y"].T, self.inputs["x"])
