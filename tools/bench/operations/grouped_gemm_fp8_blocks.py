from __future__ import annotations

from functools import partial
from types import ModuleType

import torch
from grouped import GroupedProblem
from library import Candidate, NotServedError
from problem import Case, Run, poisoned_again

BLOCK = 128


class GroupedGemmFp8Blocks(GroupedProblem):
    """x is quantised beforehand, and its scales have M contiguous, as DeepGEMM has them."""

    title = "Grouped GEMM, fp8 with block scales"
    dtype = torch.float8_e4m3fn

    @classmethod
    def takes(cls, case: Case) -> bool:
        return True

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        row_blocks, blocks = (-(-case[size] // BLOCK) for size in "nk")
        self.x_scale = (torch.rand(blocks, case["rows"], device="cuda") + 0.5).T
        self.w_scale = torch.rand(case["groups"], row_blocks, blocks, device="cuda") + 0.5
        self.fields |= {"x_scale": self.x_scale, "w_scale": self.w_scale}

    def reference(self, group: int) -> torch.Tensor:
        x, w = self.inputs["x"][self.sampled(group)], self.inputs["w"][group]
        x_scale = self.x_scale[self.sampled(group)].repeat_interleave(BLOCK, 1)[:, : x.shape[1]]
        w_scale = self.w_scale[group].repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)
        return (x.float() * x_scale) @ (w.float() * w_scale[: w.shape[0], : w.shape[1]]).T

    def library(self, candidate: Candidate) -> Run:
        if "MK_FORMAT_FP8_BLOCK" not in candidate.library.api.constants:
            raise NotServedError("the library has no block scales")
        out = poisoned_again(*self.shapes["y"], dtype=torch.bfloat16)
        fields = self.inputs | self.fields | {"y": out}
        fields["format"] = candidate.library.api.constants["MK_FORMAT_FP8_BLOCK"]
        return candidate.prepare("grouped_gemm", fields, result=out)

    def package(self, mk: ModuleType) -> Run:
        return partial(mk.grouped_gemm, **self.inputs, **self.fields, format="fp8_block")
