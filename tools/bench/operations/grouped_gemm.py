from __future__ import annotations

from collections.abc import Callable

from grouped import GroupedProblem
from problem import Run


class GroupedGemm(GroupedProblem):
    def peers(self) -> dict[str, Callable[[], Run]]:
        return self.torch_peer(self.inputs["x"], self.inputs["w"].mT)
