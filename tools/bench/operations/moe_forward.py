from __future__ import annotations

from functools import partial
from types import ModuleType
from typing import Any

from experts import ExpertsProblem
from problem import Peers, Run


class Forward(ExpertsProblem):
    title = "Expert layers, forward"

    def package(self, mk: ModuleType) -> Run:
        return partial(self.layers(mk), *self.inputs)

    def peers(self) -> Peers:
        return {"torch": lambda: partial(self.layers(), *self.inputs)}

    def check(self, result: Any) -> None:
        self.check_sample("y", result, self.reference)
