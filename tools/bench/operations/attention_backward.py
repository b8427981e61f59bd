from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType

import torch
from attention import ATTENTION_KEYS, AttentionInputs
from library import Candidate
from problem import Case, Peers, Problem, Run, normal, poisoned
from reference import expected_gradients


class AttentionBackward(Problem):
    title = "Attention backward"
    workloads = "attention"
    keys = ATTENTION_KEYS
    unit = "TFLOP/s"
    in_graph = False
    deterministic = False
    make_inputs = AttentionInputs

    @classmethod
    def takes(cls, case: Case) -> bool:
        return case.get("dtype", "bf16") in ("bf16", "f16") and not case.get("forward_only")

    def __init__(self, case: Case) -> None:
        self.inputs = inputs = self.make_inputs(case)
        self.tensors = (inputs.q, inputs.k, inputs.v)
        self.dout = normal(*inputs.out_shape, dtype=inputs.dtype)
        self.work = inputs.flops(backward=True)
        *_, last = inputs.sequences()
        start = inputs.starts[-2]
        self.expected = expected_gradients(last, self.dout.flatten(0, -3)[start:], start, inputs.logits)

    def library(self, candidate: Candidate) -> Run:
        inputs = self.inputs
        *batch, tokens, heads, _ = inputs.out_shape
        out, lse = poisoned(*inputs.out_shape, dtype=inputs.dtype), poisoned(*batch, heads, tokens, dtype=torch.float32)
        forward = inputs.descriptor_fields() | {"out": out, "lse": lse}
        candidate.unforced().prepare("attention_forward", forward, result=None)()
        dq, dk, dv = (poisoned(*tensor.shape, dtype=inputs.dtype) for tensor in self.tensors)
        fields = {"forward": forward, "dout": self.dout, "deterministic": self.deterministic}
        return candidate.prepare("attention_backward", fields | {"dq": dq, "dk": dk, "dv": dv}, result=(dq, dk, dv))

    def through_autograd(self, attend: Callable[..., torch.Tensor]) -> Run:
        leaves = [tensor.detach().requires_grad_() for tensor in self.tensors]
        return partial(torch.autograd.grad, attend(*leaves), leaves, self.dout, retain_graph=True)

    def package(self, mk: ModuleType) -> Run:
        return self.through_autograd(partial(self.inputs.run_package, mk, deterministic=self.deterministic))

    def peer_names(self) -> list[str]:
        return self.inputs.peer_names()

    def peers(self) -> Peers:
        return {name: partial(self.through_autograd, partial(self.inputs.run_peer, name)) for name in self.peer_names()}

    def check(self, result: Sequence[torch.Tensor]) -> None:
        for expected, gradient in zip(self.expected, result, strict=True):
            expected.check(gradient)
