from __future__ import annotations

from grouped import ScaledProblem


class GroupedGemmFp8Precise(ScaledProblem):
    title = "Grouped GEMM, fp8, default accumulation"
    fast_accum = False
    peer_name = "torch-precise"
