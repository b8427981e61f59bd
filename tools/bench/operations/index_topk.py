from __future__ import annotations

from functools import partial
from types import ModuleType

import torch
from indexing import SHORT_SUMS, IndexerProblem
from library import Candidate
from problem import Run, WrongResultError


class IndexTopK(IndexerProblem):
    title = "Indexer, scores and selection"
    unit = "us"

    def library(self, candidate: Candidate) -> Run:
        lists = torch.full((*self.shape, self.top), -1, dtype=torch.int32, device="cuda")
        return candidate.prepare("indexer", self.inputs | {"indices": lists}, lists)

    def package(self, mk: ModuleType) -> Run:
        return partial(mk.index_topk, **self.inputs, top=self.top)

    def check(self, result: torch.Tensor) -> None:
        """Every query of a case has keys enough to fill its list."""
        if (result[..., 0] < 0).any() or (result.diff() <= 0).any():
            raise WrongResultError("a list is short, or out of order")
        exact = self.exact_scores()
        worst_listed = exact.gather(1, result[-1, self.sampled].long()).amin(1)
        if (worst_listed < exact.topk(self.top).values[:, -1] - SHORT_SUMS * exact.max()).any():
            raise WrongResultError("a list has a key that is not among the best")
