"""What a module in operations/ provides. It defines one subclass of `Problem`, which takes the module's name."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from types import ModuleType
from typing import Any

import torch
from library import Candidate, NotServedError

Case = dict[str, Any]
Run = Callable[[], Any]
"""Puts one call on the current stream and returns its result."""
Peers = dict[str, Callable[[], Run]]
"""Each is set up only when called, so that its failure is its own."""

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32, "e4m3": torch.float8_e4m3fn}
COMMON_KEYS = {"name", "seconds", "between"}


class WrongResultError(Exception):
    pass


class Problem(ABC):
    """One case of one operation: its inputs on the GPU, and the ways to run it."""

    title: str
    """What the tables call the operation."""
    workloads: str
    """The key of its cases in workloads.json. Cases under the module's own name are its too."""
    keys: set[str]
    """What a case may hold besides COMMON_KEYS."""
    unit: str
    """TFLOP/s, GB/s or us."""
    work: float = 0
    """FLOPs or bytes in one call, unless the unit is us."""
    mode: str | None = None
    """An option that Moonkiln is given and that is not its default, such as fast_fp8."""
    in_graph: bool = True
    """False: time a plain loop of calls."""
    anchors_only: tuple[str, ...] = ()
    """Peers that do another job, and run only to scale the recorded figures of those that do this one."""
    inputs: Any
    streamed: tuple[str, ...] = ()
    """The keys of those inputs that each layer of a model has its own of, if reading them may bound the call."""

    @classmethod
    def takes(cls, case: Case) -> bool:
        """Whether a case under its key is one for this operation."""
        return True

    @abstractmethod
    def __init__(self, case: Case) -> None: ...

    def layers(self, most: int) -> list[Problem]:
        """Itself, and copies with their own streamed inputs, in up to a quarter of the GPU's memory. Copies that merely
        overflow L2 would not do: a kernel that marks most of its reads evict-first keeps the rest there."""
        size = sum(self.inputs[name].nbytes for name in self.streamed)
        room = torch.cuda.mem_get_info()[1] // 4 // size if size else 0
        others = [copy.copy(self) for _ in range(min(most - 1, room))]
        for layer in others:
            layer.inputs = self.inputs | {name: self.inputs[name].clone() for name in self.streamed}
        return [self, *others]

    def library(self, candidate: Candidate) -> Run:
        """Moonkiln through its C API."""
        raise NotServedError("it is timed only with --package")

    def package(self, mk: ModuleType) -> Run:
        """Moonkiln through moonkiln.torch."""
        raise NotServedError("it is timed only through a library")

    def peers(self) -> Peers:
        return {}

    @abstractmethod
    def check(self, result: Any) -> None:
        """Raises WrongResultError unless `result`, from a contender's first call, is right."""


def normal(*shape: int, dtype: torch.dtype, deviation: float = 1) -> torch.Tensor:
    drawn_as = dtype if dtype.itemsize > 1 else torch.bfloat16
    return torch.empty(shape, dtype=drawn_as, device="cuda").normal_(std=deviation).to(dtype)


def poisoned(*shape: int, dtype: torch.dtype) -> torch.Tensor:
    """An output buffer in which whatever is left unwritten fails the check."""
    return torch.full(shape, float("nan"), dtype=dtype, device="cuda")


last_poisoned = lru_cache(maxsize=2)(poisoned)


def poisoned_again(*shape: int, dtype: torch.dtype) -> torch.Tensor:
    """The same buffer for all of a problem's layers, as an allocator would give. One each would not stay in L2."""
    return last_poisoned(*shape, dtype=dtype).fill_(float("nan"))


def indices(values: list[int]) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.int32, device="cuda")


class Expected:
    """The part of a result that `sample` takes, in fp32. The bound is twice the error of `twin`, which is the same
    mathematics in the input dtype. The rest of the result need only be finite."""

    def __init__(
        self,
        name: str,
        exact: torch.Tensor,
        twin: torch.Tensor,
        sample: Callable[[torch.Tensor], torch.Tensor] = lambda whole: whole,
    ) -> None:
        self.name, self.exact, self.sample = name, exact, sample
        self.bound = 2 * float((twin.float() - exact).abs().max()) + 1e-4

    def check(self, whole: torch.Tensor) -> None:
        if not whole.isfinite().all():
            raise WrongResultError(f"{self.name}{(~whole.isfinite()).nonzero()[0].tolist()} is not finite")
        got = self.sample(whole).float().reshape(self.exact.shape)
        wrong = ~((got - self.exact).abs() <= self.bound)
        if wrong.any():
            at = tuple(wrong.nonzero()[0].tolist())
            raise WrongResultError(
                f"{self.name}{list(at)} of the sample is {float(got[at]):.5g}, expected {float(self.exact[at]):.5g} "
                f"within {self.bound:.2g}; {int(wrong.sum())} of {wrong.numel()} are wrong"
            )
