"""What a module in operations/ provides. It defines one subclass of `Problem`, which takes the module's name."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from library import Candidate

Case = dict[str, Any]
Run = Callable[[], Any]
"""Puts one call on the current stream and returns its result."""

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32, "e4m3": torch.float8_e4m3fn}
UNITS = {"TFLOP/s": 1e12, "GB/s": 1e9}


class WrongResultError(Exception):
    pass


class Problem(ABC):
    """One case of one operation: its inputs on the GPU, and the ways to run it."""

    workloads: str
    """The key of its cases in workloads.json. Cases under the module's own name are its too."""
    unit: str
    work: float
    """FLOPs or bytes in one call."""
    in_graph: bool = True
    """False: time a plain loop of calls."""

    @classmethod
    def takes(cls, case: Case) -> bool:
        """Whether a case under its key is one for this operation."""
        return True

    @abstractmethod
    def __init__(self, case: Case) -> None: ...

    @abstractmethod
    def moonkiln(self, candidate: Candidate) -> Run: ...

    @abstractmethod
    def peers(self) -> dict[str, Callable[[], Run]]:
        """The peers that can run this case. Each is set up only when called, so that its failure is its own."""

    @abstractmethod
    def check(self, result: Any) -> None:
        """Raises WrongResultError unless `result`, from a contender's first call, is right."""


def normal(*shape: int, dtype: torch.dtype) -> torch.Tensor:
    drawn_as = dtype if dtype.itemsize > 1 else torch.bfloat16
    return torch.randn(shape, dtype=drawn_as, device="cuda").to(dtype)


def poisoned(*shape: int, dtype: torch.dtype) -> torch.Tensor:
    """An output buffer in which whatever is left unwritten fails the check."""
    return torch.full(shape, float("nan"), dtype=dtype, device="cuda")


class Expected:
    """An fp32 result. The bound is twice the error of `twin`, the same mathematics in the input dtype."""

    def __init__(self, name: str, exact: torch.Tensor, twin: torch.Tensor) -> None:
        self.name = name
        self.exact = exact
        self.bound = 2 * float((twin.float() - exact).abs().max()) + 1e-4

    def check(self, got: torch.Tensor) -> None:
        got = got.float().reshape(self.exact.shape)
        wrong = ~((got - self.exact).abs() <= self.bound)
        if wrong.any():
            at = tuple(wrong.nonzero()[0].tolist())
            raise WrongResultError(
                f"{self.name}{list(at)} is {float(got[at]):.5g}, expected {float(self.exact[at]):.5g} "
                f"within {self.bound:.2g}; {int(wrong.sum())} of {wrong.numel()} are wrong"
            )
