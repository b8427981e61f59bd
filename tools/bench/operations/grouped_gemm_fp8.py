from __future__ import annotations

import torch
from grouped import ScaledProblem
from problem import Case


class GroupedGemmFp8(ScaledProblem):
    title = "Grouped GEMM, fp8"
    mode = "fast_accum"
    fast_accum = True
    peer_name = "torch"

    @classmethod
    def takes(cls, case: Case) -> bool:
        return True

    def twin(self, exact: torch.Tensor) -> torch.Tensor:
        """Each of the tensor cores' steps of 32 products may drop what lies below the sum's 14th bit."""
        steps = self.shapes["x"][1] / 32
        return (exact * (1 - steps * 2**-14)).bfloat16()
