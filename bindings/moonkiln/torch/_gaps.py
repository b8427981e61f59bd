"""Zeroes the rows outside every sequence, and touches no others, for decode and for bundles that lack zero_rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from moonkiln import _bundles
from moonkiln._operations import INTO, OPERATIONS, Operation, forward_clears_gaps
from moonkiln.torch._launch import Prepared, Tensors, prepare

# Below this, one fill of the whole result is quicker than a fill of the LSE and another launch.
FEWEST_ELEMENTS = 8 << 20

lacking_thd: set[int] = set()  # the GPUs for which that kernel is neither at hand nor can be built
_bundles.on_load.append(lacking_thd.clear)


class ZeroesGaps(Prepared):
    """The LSE starts as -inf, so after the call it marks the rows that were left alone."""

    def __init__(self, operation: Operation, tensors: Tensors, options: Mapping[str, Any]) -> None:
        super().__init__(operation, tensors, {**options, "with_lse": True})
        self.gives_lse = options.get("with_lse")
        self.results[:-1] = [(*result[:-1], None) for result in self.results[:-1]]

    def launch(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        results, given = super().launch(tensors), dict(zip(self.names, tensors, strict=True))
        lengths = given.get("cu_seqlens_q", given.get("seqlens_q"))
        assert lengths is not None
        self.zero_gaps(given.get("out", results[0]), results[-1], lengths[:1])
        return results if self.gives_lse else results[:-1]

    def zero_gaps(self, out: Tensor, lse: Tensor, no_sequences: Tensor) -> None:
        """Folding nothing into a state leaves each row in place, unread, unless its LSE is -inf."""
        if out.numel() and self.ordinal not in lacking_thd:
            state = {"out": out, "lse": lse, "input": out, "input_lse": lse, "cu_seqlens": no_sequences}
            try:
                fold = prepare(OPERATIONS["thd_fold"], state, {})
            except ValueError:
                lacking_thd.add(self.ordinal)
            else:
                fold.launch([*state.values()])
                return
        out.masked_fill_(lse.isneginf().mT[..., None], 0)


def plan_call(operation: Operation, tensors: Tensors, options: Mapping[str, Any]) -> Prepared:
    if operation.function == "attention_forward" and forward_clears_gaps(tensors.get("cu_seqlens_q")):
        return Prepared(operation, tensors, options)
    has_gaps = ("cu_seqlens_q" in tensors or "seqlens_q" in tensors) and not options.get("unmerged")
    if has_gaps and operation.name in INTO and ("out" in tensors or tensors["q"].numel() >= FEWEST_ELEMENTS):
        return ZeroesGaps(operation, tensors, options)
    return Prepared(operation, tensors, options)
