"""What the shared functions and gradients need from PyTorch or JAX."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Framework(Protocol[T]):
    def run(
        self, name: str, arrays: Mapping[str, T | None], options: Mapping[str, Any], out: T | None = None
    ) -> Sequence[T]:
        """The arrays that the operation of this name updates, then its results. Attention may be given its `out`."""

    def autocast(self, *arrays: Any) -> tuple[Any, ...]:
        """Any but the first may be None."""

    def may_differentiate(self) -> bool: ...

    def records_gradient(self, *arrays: T) -> bool:
        """Whether a call on these is known, as it is made, to be differentiated. JAX finds out only later."""

    def is_deterministic(self) -> bool: ...

    def seed(self, like: T, given: T | None) -> T:
        """16 bytes for dropout, from what the user gave, on the device of `like`."""

    def cast(self, array: T, dtype: str) -> T: ...

    def full(self, like: T, shape: tuple[int, ...], value: float) -> T: ...

    def empty_like(self, array: T) -> T:
        """Contiguous."""

    def where(self, condition: T, array: T, otherwise: float) -> T: ...

    def exp(self, array: T) -> T: ...

    def softplus(self, array: T) -> T: ...

    def sum_into(self, count: int, rows: T, terms: T) -> T:
        """`count` rows of f32 zeros, with terms[m] added to row rows[m]."""


def dtype_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")
