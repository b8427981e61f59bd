from __future__ import annotations

from functools import partial
from types import ModuleType

import peers
from delta_rule import DeltaProblem, exact_rule
from library import Candidate
from problem import Case, Peers, Run, poisoned_again


class GatedDelta(DeltaProblem):
    title = "Gated delta rule"

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.expected = exact_rule(*self.sampled_inputs())

    def library(self, candidate: Candidate) -> Run:
        out, state = (
            poisoned_again(*self.inputs[name].shape, dtype=self.inputs[name].dtype) for name in ("v", "state")
        )
        fields = self.inputs | {"out": out, "final_state": state, "normalize": True}
        return candidate.prepare("gated_delta_decode" if self.decodes else "gated_delta", fields, (out, state))

    def package(self, mk: ModuleType) -> Run:
        return partial(self.run_package, mk, *self.inputs.values())

    def peers(self) -> Peers:
        return {name: lambda: partial(self.run_fla, *self.inputs.values()) for name in peers.installed("fla")}
