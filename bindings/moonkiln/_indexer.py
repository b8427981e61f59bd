"""The indexer of top-k sparse attention, for every framework: the C call and its two functions."""

from __future__ import annotations

import math
from types import SimpleNamespace as Arguments
from typing import Generic

from moonkiln._descriptor import Fields, Result
from moonkiln._framework import Framework, T
from moonkiln._gradients import GRADIENTS
from moonkiln._operations import operation, taken

INPUTS = "q k weights k_scale start end page_table"


@operation("indexer", INPUTS, width=int)
def index_scores(a: Arguments) -> Fields:
    keys = math.prod([*a.k.shape[len(a.q.shape) - 3 :][:1], *(a.page_table.shape[1:] if a.page_table else ())])
    return taken(a, INPUTS) | {"scores": Result((*a.q.shape[:-2], keys if a.width is None else a.width), "float32")}


@operation("indexer", INPUTS, top=int, physical=bool, slab_bytes=int)
def index_topk(a: Arguments) -> Fields:
    return taken(a, INPUTS + " physical slab_bytes") | {"indices": Result((*a.q.shape[:-2], a.top), "int32")}


GRADIENTS["index_topk"] = lambda *_: {}  # lists may be made inside a differentiated function, and pass nothing back


class Indexer(Generic[T]):
    def __init__(self, framework: Framework[T]) -> None:
        self.framework = framework

    def index_scores(
        self,
        q: T,
        k: T,
        weights: T,
        *,
        k_scale: T | None = None,
        start: T | None = None,
        end: T | None = None,
        page_table: T | None = None,
        width: int | None = None,
    ) -> T:
        """The scores that index_topk ranks: float32 [queries, N], with -inf outside a query's range.

        Args:
            width: The number of columns, in place of N.
        """
        if width is not None and width < 0:
            raise ValueError(f"width is {width}; it must not be negative")
        arrays = dict(zip(INPUTS.split(), (q, k, weights, k_scale, start, end, page_table), strict=True))
        return self.framework.run("index_scores", arrays, {"width": width})[0]

    def index_topk(
        self,
        q: T,
        k: T,
        weights: T,
        top: int,
        *,
        k_scale: T | None = None,
        start: T | None = None,
        end: T | None = None,
        page_table: T | None = None,
        physical: bool = False,
        slab_bytes: int = 0,
    ) -> T:
        """Each query's `top` best keys, in rising order and then -1, as int32 [queries, top].

        A key's score is k_scale * (the sum over heads of weights * relu(q . k)). Of equal scores the first key wins.

        Args:
            q: [T, H, D], over keys that all share, or [B, S, H, D]; in float8_e4m3fn, bfloat16 or float16.
            k: [N, D] or [B, N, D]; with a page table, [pages, P, D]. It may be a uint8 cache in the format fp8_page.
            weights: [queries, H], with q's scales folded in.
            k_scale: One for each key.
            start, end: [queries]: each one's first key, and the key after its last.
            page_table: [B, N / P].
            physical: List rows of k, page * P + row or b * N + j, and not places in the sequence.
            slab_bytes: The most memory for scores at a time; 0 means 128 MiB.
        """
        if top < 0:
            raise ValueError(f"top is {top}; it must not be negative")
        arrays = dict(zip(INPUTS.split(), (q, k, weights, k_scale, start, end, page_table), strict=True))
        return self.framework.run("index_topk", arrays, {"top": top, "physical": physical, "slab_bytes": slab_bytes})[0]
