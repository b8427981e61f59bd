from __future__ import annotations

from functools import partial
from types import ModuleType
from typing import Any

import torch
from attention import ATTENTION_KEYS, AttentionInputs
from library import Candidate
from problem import Case, Peers, Problem, Run, indices, poisoned
from reference import expected_out


class AttentionForward(Problem):
    title = "Attention forward"
    workloads = "attention"
    keys = ATTENTION_KEYS | {"page", "fast_fp8"}
    unit = "TFLOP/s"
    make_inputs = AttentionInputs

    def __init__(self, case: Case) -> None:
        self.inputs = inputs = self.make_inputs(case)
        self.work = inputs.flops()
        self.expected = expected_out(inputs.sequences(), inputs.logits)
        self.k, self.v = inputs.k, inputs.v
        self.options: dict[str, Any] = {}
        if case.get("fast_fp8", inputs.is_fp8):
            self.mode, self.options["fast_fp8"] = "fast_fp8", True
        if "page" in case:
            self.scatter_to_pages(case["page"])

    def scatter_to_pages(self, page: int) -> None:
        batch, length = self.k.shape[:2]
        order = torch.randperm(batch * length // page, device="cuda")
        self.k, self.v = (dense.flatten(0, 1).unflatten(0, (-1, page))[order] for dense in (self.k, self.v))
        self.options |= {"page_table": order.argsort().int().view(batch, -1), "seqlens_k": indices([length] * batch)}

    def library(self, candidate: Candidate) -> Run:
        out = poisoned(*self.inputs.out_shape, dtype=self.inputs.out_dtype)
        fields = self.inputs.descriptor_fields() | self.options | {"k": self.k, "v": self.v, "out": out}
        return candidate.prepare("attention_forward", fields, result=out)

    def package(self, mk: ModuleType) -> Run:
        return partial(self.inputs.run_package, mk, self.inputs.q, self.k, self.v, **self.options)

    def peer(self, name: str) -> Run:
        return partial(self.inputs.run_peer, name, self.inputs.q, self.k, self.v)

    def peers(self) -> Peers:
        names = [] if "page_table" in self.options else self.inputs.peer_names()
        return {name: partial(self.peer, name) for name in names}

    def check(self, result: torch.Tensor) -> None:
        self.expected.check(result)
