from __future__ import annotations

from typing import NamedTuple

import peers
import torch
from grouped import GroupedProblem
from problem import Case, Peers, Run, poisoned_again

DEEPGEMM_ALIGNMENT = 128


class Padded(NamedTuple):
    """A result in which only `rows` count."""

    y: torch.Tensor
    rows: torch.Tensor


class GroupedGemm(GroupedProblem):
    title = "Grouped GEMM, bf16"

    @classmethod
    def takes(cls, case: Case) -> bool:
        return True

    def cublas_loop(self) -> Run:
        """One call for each group, with sizes that the host knows."""
        x, w, y = self.inputs["x"], self.inputs["w"], poisoned_again(*self.shapes["y"], dtype=self.dtype)

        def run() -> torch.Tensor:
            for group, span in enumerate(self.spans):
                torch.mm(x[span], w[group].T, out=y[span])
            return y

        return run

    def deepgemm(self) -> Run:
        """Its contiguous layout pads each group, which is not timed. A row's group is -1 in the padding."""
        layout = []
        for group, span in enumerate(self.spans):
            size = span.stop - span.start
            layout += [group] * size + [-1] * (-size % DEEPGEMM_ALIGNMENT)
        groups = torch.tensor(layout, dtype=torch.int32, device="cuda")
        rows, (_, n, k) = groups >= 0, self.shapes["w"]
        x, y = self.inputs["x"].new_zeros(len(layout), k), poisoned_again(len(layout), n, dtype=self.dtype)
        x[rows] = self.inputs["x"]

        def run() -> Padded:
            peers.module_of("deepgemm").m_grouped_bf16_gemm_nt_contiguous(x, self.inputs["w"], y, groups)
            return Padded(y, rows)

        return run

    def peers(self) -> Peers:
        in_pytorch = self.torch_peer(self.inputs["x"], self.inputs["w"].mT) | {"cublas-loop": self.cublas_loop}
        return in_pytorch | dict.fromkeys(peers.installed("deepgemm"), self.deepgemm)

    def check(self, result: torch.Tensor | Padded) -> None:
        super().check(result.y[result.rows] if isinstance(result, Padded) else result)
