from __future__ import annotations

from functools import partial
from typing import Any

import torch
from experts import MANY_TOKENS, ExpertsProblem, Layer
from problem import Case, Run, normal


class Step(ExpertsProblem):
    """Forward, and the gradients of x and of all three weights."""

    title = "Expert layers, a training step"

    @classmethod
    def takes(cls, case: Case) -> bool:
        return case["tokens"] >= MANY_TOKENS

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.dy = normal(*self.inputs["x"].shape, dtype=torch.bfloat16)
        for tensor in self.inputs.values():
            tensor.requires_grad_()

    @torch.enable_grad()
    def step(self, layer: Layer) -> torch.Tensor:
        inputs = list(self.inputs.values())
        return torch.autograd.grad(layer(*inputs), inputs, self.dy)[0]

    def run_of(self, layer: Layer) -> Run:
        return partial(self.step, layer)

    @torch.enable_grad()
    def reference_dx(self, x: torch.Tensor) -> torch.Tensor:
        return torch.autograd.grad(self.reference(x.requires_grad_()), x, self.dy[self.sampled].to(x.dtype))[0]

    def check(self, result: Any) -> None:
        self.check_sample("dx", result, self.reference_dx)
