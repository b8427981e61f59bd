from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from attention import AttentionInputs
from library import Candidate
from problem import Case, Problem, Run, poisoned


class AttentionForward(Problem):
    workloads = "attention"
    unit = "TFLOP/s"

    def __init__(self, case: Case) -> None:
        self.inputs = AttentionInputs(case)
        self.work = self.inputs.forward_flops()
        self.in_graph = not self.inputs.packed
        self.expected = self.inputs.expected_out()

    def moonkiln(self, candidate: Candidate) -> Run:
        out = poisoned(*self.inputs.out_shape, dtype=self.inputs.out_dtype)
        fields = self.inputs.moonkiln_fields() | {"out": out}
        return candidate.prepare("attention_forward", fields, result=out)

    def peer(self, name: str) -> Run:
        return partial(self.inputs.run_peer, name, self.inputs.q, self.inputs.k, self.inputs.v)

    def peers(self) -> dict[str, Callable[[], Run]]:
        return {name: partial(self.peer, name) for name in self.inputs.peer_names()}

    def check(self, result: torch.Tensor) -> None:
        self.expected.check(result)
