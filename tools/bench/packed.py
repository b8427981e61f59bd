"""What the benchmarks of 4-bit weights under bf16 x share."""

from __future__ import annotations

from abc import abstractmethod
from functools import partial
from types import ModuleType
from typing import Any

import torch
from grouped import GroupedProblem
from library import Candidate, NotServedError
from problem import Case, Run

E2M1 = [sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]


class PackedProblem(GroupedProblem):
    """A case in bytes counts the weights as a checkpoint stores them, not as they are packed."""

    values: list[float] = E2M1
    """Of the 16 codes."""
    group: int
    options: dict[str, Any]
    """For pack_weights."""

    @classmethod
    def takes(cls, case: Case) -> bool:
        return case["split"] == "harmonic" or case["rows"] <= 1024

    @abstractmethod
    def random_scales(self, shape: tuple[int, ...]) -> torch.Tensor: ...

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        groups, n, k = self.shapes["w"]
        plain = self.inputs["w"]
        self.inputs["w"] = torch.randint(256, (groups, n, k // 2), dtype=torch.uint8, device="cuda")
        self.scales = self.random_scales((groups, n, k // self.group))
        if self.unit == "GB/s":
            self.work += self.inputs["w"].nbytes + self.scales.nbytes - plain.nbytes

    def reference(self, group: int) -> torch.Tensor:
        codes = self.inputs["w"][group]
        nibbles = torch.stack([codes & 15, codes >> 4], -1).flatten(1)
        scales = self.scales[group].float().repeat_interleave(self.group, 1)
        w = (scales.new_tensor(self.values)[nibbles.int()] * scales).bfloat16()
        return self.inputs["x"][self.sampled(group)].float() @ w.float().T

    def library(self, candidate: Candidate) -> Run:
        raise NotServedError("it is timed only with --package")

    def package(self, mk: ModuleType) -> Run:
        w = mk.pack_weights(self.inputs["w"], self.scales, **self.options)
        return partial(mk.grouped_gemm, self.inputs["x"], w, format=self.options["format"], **self.fields)
