"""The public `thd` of moonkiln.torch and moonkiln.jax."""

from __future__ import annotations

from typing import Generic, Literal

from moonkiln._framework import Framework, T
from moonkiln._library import API

Update = Literal["none", "add", "copy"]
HALVES = {0: API.constants["MK_THD_FIRST_HALF"], 1: API.constants["MK_THD_SECOND_HALF"]}
WHOLE = API.constants["MK_THD_WHOLE"]
UPDATES = {
    "none": API.constants["MK_THD_KEEP"],
    "add": API.constants["MK_THD_ADD"],
    "copy": API.constants["MK_THD_COPY"],
}


class Thd(Generic[T]):
    """Moves and merges the rows of packed sequences [T, H, D], for context parallelism.

    Over W ranks, a sequence is cut into 2W equal chunks. Rank r holds chunk r as its first half, and chunk 2W - 1 - r
    as its second. An LSE is f32, packed [H, T] or padded [B, H, S].

    The correct_ functions, copy_valid, fold and accumulate return their first arguments, updated: in PyTorch in place,
    and in JAX as new arrays."""

    def __init__(self, framework: Framework[T]) -> None:
        self._framework = framework

    def _run(self, name: str, arrays: dict[str, T | None], **options: int | None) -> T:
        return self._framework.run(f"thd_{name}", arrays, options)[0]

    def read_half(self, tensor: T, cu_seqlens: T, half: int) -> T:
        """The first (0) or second (1) half of each sequence."""
        if half not in (0, 1):
            raise ValueError(f"half is {half}; it must be 0 or 1")
        return self._run("read_half", {"input": tensor, "cu_seqlens": cu_seqlens}, part=HALVES[1 if half else 0])

    def read_second_half_lse(self, lse: T, cu_seqlens: T, length: int | None = None) -> T:
        """The second halves, then zeros up to `length` columns; by default half as many as lse has."""
        return self._run("read_second_half_lse", {"input_lse": lse, "cu_seqlens": cu_seqlens}, length=length)

    def correct_second_half_lse(self, lse: T, step_lse: T, cu_seqlens: T) -> T:
        """Each entry of a second half becomes its logaddexp with that of the half LSE."""
        return self._run("correct_second_half_lse", {"lse": lse, "input_lse": step_lse, "cu_seqlens": cu_seqlens})

    def correct_out(self, out: T, step_out: T, lse: T, step_lse: T, cu_seqlens: T, only_second_half: bool = False) -> T:
        """out += step_out * exp(step_lse - lse)."""
        arrays: dict[str, T | None] = {"out": out, "input": step_out, "lse": lse, "input_lse": step_lse}
        return self._run(
            "correct_out", arrays | {"cu_seqlens": cu_seqlens}, part=HALVES[1] if only_second_half else WHOLE
        )

    def correct_grad(self, grad: T, step_grad: T, cu_seqlens: T, first_half: Update, second_half: Update) -> T:
        """Adds or copies step_grad to each half. If one of them is "none", step_grad holds only the other."""
        if first_half not in UPDATES or second_half not in UPDATES:
            raise ValueError(f"the halves are '{first_half}' and '{second_half}'; each must be none, add or copy")
        arrays: dict[str, T | None] = {"out": grad, "input": step_grad, "cu_seqlens": cu_seqlens}
        return self._run("correct_grad", arrays, first_half=UPDATES[first_half], second_half=UPDATES[second_half])

    def partition(self, cu_seqlens: T, total_tokens: int, ranks: int, rank: int) -> T:
        """The row of the batch for each row that `rank` holds."""
        if ranks <= 0 or total_tokens < 0 or total_tokens % (2 * ranks):
            raise ValueError(f"total_tokens is {total_tokens} and ranks {ranks}; each rank must get two equal chunks")
        return self._run("partition", {"cu_seqlens": cu_seqlens}, rows=total_tokens // ranks, ranks=ranks, rank=rank)

    def to_rank_order(self, tensor: T, cu_seqlens: T, ranks: int) -> T:
        """The rows that rank 0 holds, then those of rank 1, and so on."""
        return self._run("to_rank_order", {"input": tensor, "cu_seqlens": cu_seqlens}, ranks=ranks)

    def to_sequence_order(self, tensor: T, cu_seqlens: T, ranks: int) -> T:
        """Undoes to_rank_order."""
        return self._run("to_sequence_order", {"input": tensor, "cu_seqlens": cu_seqlens}, ranks=ranks)

    def copy_valid(self, out: T, tensor: T, cu_seqlens: T, seqlens: T) -> T:
        """Copies the rows in use. seqlens is their count for each sequence [B], or its running sum [B + 1]."""
        return self._run("copy_valid", {"out": out, "input": tensor, "cu_seqlens": cu_seqlens, "seqlens": seqlens})

    def fold(
        self, out: T, lse: T, step_out: T, step_lse: T, cu_seqlens: T | None = None, seqlens: T | None = None
    ) -> tuple[T, T]:
        """Merges attention over more keys into (out, lse), which start as 0 and -inf."""
        arrays = {"out": out, "lse": lse, "input": step_out, "input_lse": step_lse}
        out, lse = self._framework.run("thd_fold", {**arrays, "cu_seqlens": cu_seqlens, "seqlens": seqlens}, {})
        return out, lse

    def accumulate(self, total: T, term: T, cu_seqlens: T | None = None, seqlens: T | None = None) -> T:
        """total += term, on the rows in use. Their dtypes may differ."""
        return self._run("accumulate", {"out": total, "input": term, "cu_seqlens": cu_seqlens, "seqlens": seqlens})
