from __future__ import annotations

from typing import Any

from experts import ExpertsProblem


class Forward(ExpertsProblem):
    title = "Expert layers, forward"

    def check(self, result: Any) -> None:
        self.check_sample("y", result, self.reference)
