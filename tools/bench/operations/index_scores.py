from __future__ import annotations

from functools import partial
from types import ModuleType

import torch
from indexing import SHORT_SUMS, IndexerProblem
from library import Candidate
from problem import Case, Run, WrongResultError, poisoned_again


class IndexScores(IndexerProblem):
    title = "Indexer, scores"

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.width = case["keys"]
        if "page" in case:
            self.unit, self.work = "GB/s", case["batch"] * case["keys"] * (case["dim"] + 4) + 4 * self.pairs
        else:
            self.unit, self.work = "TFLOP/s", 2 * self.pairs * case["heads"] * case["dim"]

    def library(self, candidate: Candidate) -> Run:
        scores = poisoned_again(*self.shape, self.width, dtype=torch.float32)
        return candidate.prepare("indexer", self.inputs | {"scores": scores}, scores)

    def package(self, mk: ModuleType) -> Run:
        return partial(mk.index_scores, **self.inputs)

    def check(self, result: torch.Tensor) -> None:
        exact = self.exact_scores()
        close = result[-1, self.sampled].isclose(exact, rtol=0, atol=SHORT_SUMS * float(exact.max()))
        if result.isnan().any() or not close.all():
            raise WrongResultError(f"{int((~close).sum())} of {close.numel()} sampled scores are wrong, or one is NaN")
