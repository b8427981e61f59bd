from __future__ import annotations

import torch
from grouped import GroupedProblem
from problem import Peers


class GroupedGemmDx(GroupedProblem):
    title = "Grouped GEMM, gradient of x"
    output = "x"

    def reference(self, group: int) -> torch.Tensor:
        return self.inputs["y"][self.sampled(group)].float() @ self.inputs["w"][group].float()

    def peers(self) -> Peers:
        return self.torch_peer(self.inputs["y"], self.inputs["w"])
