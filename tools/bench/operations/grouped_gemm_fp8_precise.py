from __future__ import annotations

from grouped import ScaledProblem


class GroupedGemmFp8Precise(ScaledProblem):
    fast_accum = False
    peer_name = "torch-precise"
