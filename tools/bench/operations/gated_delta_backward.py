from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType

import peers
import torch
from delta_rule import MOST_DECODED, DeltaProblem, exact_rule
from library import Candidate
from problem import Case, Peers, Run, normal, poisoned


class GatedDeltaBackward(DeltaProblem):
    title = "Gated delta rule, backward"
    in_graph = False

    @classmethod
    def takes(cls, case: Case) -> bool:
        return bool(case["seq"] > MOST_DECODED)

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.incoming = [normal(*self.inputs[name].shape, dtype=self.inputs[name].dtype) for name in ("v", "state")]
        leaves = [tensor.double().requires_grad_() for tensor in self.sampled_inputs()]
        incoming = [self.sample(tensor, index == 1).double() for index, tensor in enumerate(self.incoming)]
        with torch.enable_grad():
            self.expected = torch.autograd.grad(exact_rule(*leaves), leaves, incoming)

    def library(self, candidate: Candidate) -> Run:
        gradients = {f"d{name}": poisoned(*tensor.shape, dtype=tensor.dtype) for name, tensor in self.inputs.items()}
        dout, dfinal_state = self.incoming
        fields = {"forward": self.inputs | {"normalize": True}, "dout": dout, "dfinal_state": dfinal_state}
        return candidate.prepare("gated_delta_backward", fields | gradients, [*gradients.values()])

    def through_autograd(self, rule: Callable[..., Sequence[torch.Tensor]]) -> Run:
        leaves = [tensor.detach().requires_grad_() for tensor in self.inputs.values()]
        return partial(torch.autograd.grad, rule(*leaves), leaves, self.incoming, retain_graph=True)

    def package(self, mk: ModuleType) -> Run:
        return self.through_autograd(partial(self.run_package, mk))

    def peers(self) -> Peers:
        return {name: partial(self.through_autograd, self.run_fla) for name in peers.installed("fla")}
