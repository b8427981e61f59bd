from __future__ import annotations

from collections.abc import Callable

import torch
from grouped import GroupedProblem
from problem import Run, poisoned


class GroupedGemm(GroupedProblem):
    def cublas_loop(self) -> Run:
        """One call for each group, with sizes that the host knows."""
        x, w, y = self.inputs["x"], self.inputs["w"], poisoned(*self.shapes["y"], dtype=self.dtype)

        def run() -> torch.Tensor:
            for group, span in enumerate(self.spans):
                torch.mm(x[span], w[group].T, out=y[span])
            return y

        return run

    def peers(self) -> dict[str, Callable[[], Run]]:
        return self.torch_peer(self.inputs["x"], self.inputs["w"].mT) | {"cublas-loop": self.cublas_loop}
