from __future__ import annotations

from collections.abc import Callable

import torch
from grouped import GroupedProblem
from problem import Run


class GroupedGemmDx(GroupedProblem):
    output = "x"

    def reference(self, group: int) -> torch.Tensor:
        return self.inputs["y"][self.sampled(group)].float() @ self.inputs["w"][group].float()

    def peers(self) -> dict[str, Callable[[], Run]]:
        return self.torch_peer(self.inputs["y"], self.inputs["w"])
