from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from attention import AttentionInputs
from library import Candidate
from problem import Case, Problem, Run, poisoned


def scattered_pages(inputs: AttentionInputs, page_size: int) -> dict[str, torch.Tensor]:
    """The descriptor's fields for the same dense K and V, as pages in a random order."""
    batch, length = inputs.k.shape[:2]
    order = torch.randperm(batch * length // page_size, device="cuda")
    return {
        "k": inputs.k.flatten(0, 1).unflatten(0, (-1, page_size))[order],
        "v": inputs.v.flatten(0, 1).unflatten(0, (-1, page_size))[order],
        "page_table": order.argsort().int().view(batch, -1),
        "seqlens_k": torch.full((batch,), length, dtype=torch.int32, device="cuda"),
    }


class AttentionForward(Problem):
    workloads = "attention"
    unit = "TFLOP/s"

    def __init__(self, case: Case) -> None:
        self.inputs = AttentionInputs(case)
        self.work = self.inputs.forward_flops()
        self.in_graph = not self.inputs.packed
        self.expected = self.inputs.expected_out()
        self.fields = self.inputs.moonkiln_fields() | {"fast_fp8": case.get("fast_fp8", self.inputs.is_fp8)}
        if "page" in case:
            self.fields |= scattered_pages(self.inputs, case["page"])

    def moonkiln(self, candidate: Candidate) -> Run:
        out = poisoned(*self.inputs.out_shape, dtype=self.inputs.out_dtype)
        return candidate.prepare("attention_forward", self.fields | {"out": out}, result=out)

    def peer(self, name: str) -> Run:
        return partial(self.inputs.run_peer, name, self.inputs.q, self.inputs.k, self.inputs.v)

    def peers(self) -> dict[str, Callable[[], Run]]:
        names = [] if "page_table" in self.fields else self.inputs.peer_names()
        return {name: partial(self.peer, name) for name in names}

    def check(self, result: torch.Tensor) -> None:
        self.expected.check(result)
