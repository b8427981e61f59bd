from __future__ import annotations

from collections.abc import Callable

import torch
from grouped import SAMPLE_STEP, GroupedProblem
from problem import Run


class GroupedGemmDw(GroupedProblem):
    output = "w"

    def reference(self, group: int) -> torch.Tensor:
        span = self.spans[group]
        return self.inputs["y"][span, ::SAMPLE_STEP].float().T @ self.inputs["x"][span].float()

    def sample(self, result: torch.Tensor) -> torch.Tensor:
        return result[:, ::SAMPLE_STEP]

    def peers(self) -> dict[str, Callable[[], Run]]:
        return self.torch_peer(self.inputs["y"].T, self.inputs["x"])
