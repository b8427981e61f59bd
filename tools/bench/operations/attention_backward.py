from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import torch
from attention import AttentionInputs
from library import Candidate
from problem import Case, Expected, Problem, Run, normal, poisoned

NAMES = ("dq", "dk", "dv")


def block_gradients(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, dout: torch.Tensor, hidden: torch.Tensor | None
) -> tuple[torch.Tensor, ...]:
    """dq, dk and dv of [heads, tokens, dim], with every step in the inputs' dtype."""
    scale = q.shape[-1] ** -0.5
    scores = (q * scale) @ k.mT
    if hidden is not None:
        scores.masked_fill_(hidden, float("-inf"))
    weights = scores.softmax(-1)
    delta = ((weights @ v) * dout).sum(-1, keepdim=True)
    ds = (dout @ v.mT).sub_(delta).mul_(weights)
    return ds @ k * scale, ds.mT @ q * scale, weights.mT @ dout


class AttentionBackward(Problem):
    workloads = "attention"
    unit = "TFLOP/s"
    in_graph = False
    deterministic = False

    @classmethod
    def takes(cls, case: Case) -> bool:
        return case.get("dtype", "bf16") in ("bf16", "f16")

    def __init__(self, case: Case) -> None:
        self.inputs = AttentionInputs(case)
        self.tensors = (self.inputs.q, self.inputs.k, self.inputs.v)
        self.dout = normal(*self.inputs.out_shape, dtype=self.inputs.dtype)
        self.work = 2.5 * self.inputs.forward_flops()
        # All of the reference would take far longer than the timing, so it covers the first and last KV head.
        self.checked_kv_heads = torch.tensor(sorted({0, self.inputs.kv_heads - 1}), device="cuda")
        group = self.inputs.heads // self.inputs.kv_heads
        self.checked_heads = (self.checked_kv_heads[:, None] * group + torch.arange(group, device="cuda")).flatten()
        self.expected = [
            Expected(*parts)
            for parts in zip(NAMES, self.reference(torch.float32), self.reference(self.inputs.dtype), strict=True)
        ]

    def reference(self, dtype: torch.dtype) -> list[torch.Tensor]:
        """dq, dk and dv of the checked heads, as [tokens, heads, dim]."""
        inputs = self.inputs
        shape = (inputs.starts[-1], inputs.heads)
        dq, dk, dv = (torch.empty(*shape, tensor.shape[-1], device="cuda") for tensor in self.tensors)
        for tokens, heads, hidden in inputs.blocks(self.checked_heads):
            q, k, v, dout = (inputs.block_of(tensor, tokens, heads).to(dtype) for tensor in (*self.tensors, self.dout))
            for whole, part in zip((dq, dk, dv), block_gradients(q, k, v, dout, hidden), strict=True):
                whole[tokens, heads] = part.transpose(0, 1).float()
        groups = (whole[:, self.checked_heads].unflatten(1, (len(self.checked_kv_heads), -1)) for whole in (dk, dv))
        return [dq[:, self.checked_heads], *(group.sum(2).to(dtype) for group in groups)]

    def moonkiln(self, candidate: Candidate) -> Run:
        inputs = self.inputs
        *batch, tokens, heads, _ = inputs.out_shape
        out, lse = poisoned(*inputs.out_shape, dtype=inputs.dtype), poisoned(*batch, heads, tokens, dtype=torch.float32)
        forward = inputs.moonkiln_fields() | {"out": out, "lse": lse}
        Candidate(candidate.name, candidate.library).prepare("attention_forward", forward, result=None)()
        gradients = [poisoned(*tensor.shape, dtype=inputs.dtype) for tensor in self.tensors]
        fields = {"forward": forward, "dout": self.dout, "deterministic": self.deterministic}
        return candidate.prepare("attention_backward", fields | dict(zip(NAMES, gradients, strict=True)), gradients)

    def peer(self, name: str) -> Run:
        leaves = [tensor.detach().requires_grad_() for tensor in self.tensors]
        return partial(torch.autograd.grad, self.inputs.run_peer(name, *leaves), leaves, self.dout, retain_graph=True)

    def peers(self) -> dict[str, Callable[[], Run]]:
        return {name: partial(self.peer, name) for name in self.inputs.peer_names()}

    def check(self, result: Sequence[torch.Tensor]) -> None:
        checked = (self.checked_heads, self.checked_kv_heads, self.checked_kv_heads)
        for expected, gradient, heads in zip(self.expected, result, checked, strict=True):
            expected.check(gradient.flatten(0, -3)[:, heads])
