"""What the grouped GEMM benchmarks share: groups, inputs, the check, and PyTorch's kernels."""

from __future__ import annotations

from functools import partial
from itertools import accumulate
from types import ModuleType
from typing import Any

import torch
from library import Candidate
from problem import Case, Expected, Peers, Problem, Run, indices, normal, poisoned_again

FEW_ROWS = 64
"""With fewer than this in the average group, a case is scored in bytes."""
SAMPLE_STEP = 7
"""The reference covers every seventh row of a result, which meets every position in a tile."""


def group_sizes(case: Case) -> list[int]:
    groups, rows = case["groups"], case["rows"]
    shares = [1 / (i + 1) if case["split"] == "harmonic" else 1.0 for i in range(groups)]
    sizes = [int(rows * share / sum(shares)) for share in shares]
    sizes[0] += rows - sum(sizes)
    return sizes


class GroupedProblem(Problem):
    """y = x w^T in bf16. Subclasses change the dtype or the form."""

    workloads = "grouped_gemm"
    keys = {"groups", "rows", "n", "k", "split"}
    dtype = torch.bfloat16
    output = "y"

    @classmethod
    def takes(cls, case: Case) -> bool:
        """Sustained cases are costly, so a form has to ask for them."""
        return "seconds" not in case

    def __init__(self, case: Case) -> None:
        groups, m, n, k = case["groups"], case["rows"], case["n"], case["k"]
        ends = list(accumulate(group_sizes(case)))
        self.spans = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
        self.offsets = indices(ends)
        self.shapes = {"x": (m, k), "w": (groups, n, k), "y": (m, n)}
        self.inputs = {
            name: normal(*shape, dtype=self.dtype) for name, shape in self.shapes.items() if name != self.output
        }
        self.fields: dict[str, Any] = {"offsets": self.offsets}
        if m < FEW_ROWS * groups:
            self.unit, self.work = "GB/s", (m * k + groups * n * k) * self.dtype.itemsize + m * n * 2
            self.streamed = () if self.output == "w" else ("w",)
        else:
            self.unit, self.work = "TFLOP/s", 2 * m * n * k
        self.expected: Expected | None = None

    def sampled(self, group: int) -> slice:
        """The group's rows that the reference covers."""
        span = self.spans[group]
        return slice(span.start + -span.start % SAMPLE_STEP, span.stop, SAMPLE_STEP)

    def reference(self, group: int) -> torch.Tensor:
        return self.inputs["x"][self.sampled(group)].float() @ self.inputs["w"][group].float().T

    @staticmethod
    def sample(result: torch.Tensor) -> torch.Tensor:
        return result[::SAMPLE_STEP]

    def twin(self, exact: torch.Tensor) -> torch.Tensor:
        return exact.bfloat16()

    def check(self, result: torch.Tensor) -> None:
        if self.expected is None:
            exact = torch.cat([self.reference(group) for group in range(len(self.spans))])
            self.expected = Expected(self.output, exact, self.twin(exact), self.sample)
        self.expected.check(result)

    def library(self, candidate: Candidate) -> Run:
        out = poisoned_again(*self.shapes[self.output], dtype=torch.bfloat16)
        form = candidate.library.api.constants["MK_GEMM_" + {"y": "FORWARD", "x": "DX", "w": "DW"}[self.output]]
        fields = self.inputs | self.fields | {self.output: out, "form": form}
        return candidate.prepare("grouped_gemm", fields, result=out)

    def package(self, mk: ModuleType) -> Run:
        if self.output == "y":
            return partial(mk.grouped_gemm, self.inputs["x"], self.inputs["w"], **self.fields)
        leaf = normal(*self.shapes[self.output], dtype=self.dtype).requires_grad_()
        operands = self.inputs | {self.output: leaf}
        y = mk.grouped_gemm(operands["x"], operands["w"], **self.fields)
        return lambda: torch.autograd.grad(y, leaf, self.inputs["y"], retain_graph=True)[0]

    def torch_peer(self, a: torch.Tensor, b: torch.Tensor) -> Peers:
        return {"torch": lambda: partial(torch._grouped_mm, a, b, self.offsets)}


class ScaledProblem(GroupedProblem):
    """The same in e4m3, with a scale for each row of x and of w."""

    dtype = torch.float8_e4m3fn
    fast_accum: bool
    peer_name: str

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.x_scale = torch.rand(case["rows"], device="cuda") + 0.5
        self.w_scale = torch.rand(case["groups"], case["n"], device="cuda") + 0.5
        self.fields |= {"x_scale": self.x_scale, "w_scale": self.w_scale, "fast_accum": self.fast_accum}

    def reference(self, group: int) -> torch.Tensor:
        return super().reference(group) * self.x_scale[self.sampled(group), None] * self.w_scale[group]

    def peers(self) -> Peers:
        arguments = (self.inputs["x"], self.inputs["w"].mT, self.x_scale, self.w_scale, self.offsets)
        run = partial(torch._scaled_grouped_mm, *arguments, out_dtype=torch.bfloat16, use_fast_accum=self.fast_accum)
        return {self.peer_name: lambda: run}
