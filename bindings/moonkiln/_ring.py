"""Ring attention, for every framework. The schedule is that of mk_ring_forward_step and mk_ring_backward_step."""

from __future__ import annotations

import ctypes
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Generic

from moonkiln._bundles import planner
from moonkiln._framework import Framework, T, dtype_name
from moonkiln._library import sized
from moonkiln._thd import Thd


class Ring(ABC, Generic[T]):
    """One rank's part. Its tensors are packed, and `spans` comes from thd_ring_spans."""

    def __init__(self, framework: Framework[T], ranks: int, causal: bool, options: dict[str, Any]) -> None:
        self.framework, self.thd = framework, Thd(framework)
        self.ranks, self.causal, self.options = ranks, causal, options

    @abstractmethod
    def own(self, of_rank: Callable[[int], int]) -> Any:
        """This rank's value, as an index."""

    @abstractmethod
    def passing(self, *parcels: tuple[list[T], int]) -> AbstractContextManager[list[T]]:
        """Sends each list so many ranks ahead, or keeps it if that is negative, while the caller computes.
        It gives a list that holds all that has arrived once the context ends."""

    @abstractmethod
    def differentiable(self, spans: T, q: T, k: T, v: T, sinks: T | None) -> tuple[T, T]:
        """`forward`, with `backward` as its gradient."""

    def attend(self, q: Any, k: Any, v: Any, cu_seqlens: T | None, seqlens: T | None, sinks: T | None) -> tuple[T, T]:
        f = self.framework
        q, k, v = f.autocast(q, k, v)
        dense = tuple(q.shape[:2]) if cu_seqlens is None else None
        if not q.ndim == k.ndim == v.ndim == (4 if dense else 3) or not q.shape[:-2] == k.shape[:-2] == v.shape[:-2]:
            shapes = ", ".join(str(list(tensor.shape)) for tensor in (q, k, v))
            raise ValueError(
                f"q, k and v are {shapes}; they must hold the same tokens, in 3 axes with cu_seqlens, else 4"
            )
        if dense:
            if dense[1] % 2:
                raise ValueError(f"q.shape[1] is {dense[1]}; it must be even, as a rank holds two equal chunks")
            length = dense[1] * self.ranks
            cu_seqlens = self.filled(q, (dense[0] + 1,), length, "int32").cumsum(0) - length
            q, k, v = (tensor.reshape(math.prod(dense), *tensor.shape[2:]) for tensor in (q, k, v))
        (spans,) = f.run("thd_ring_spans", {"cu_seqlens": cu_seqlens, "seqlens": seqlens}, {"ranks": self.ranks})
        out: Any
        lse: Any
        out, lse = self.differentiable(spans, q, k, v, sinks)
        if dense:
            return out.reshape(*dense, *out.shape[1:]), lse.reshape(len(lse), *dense).swapaxes(0, 1)
        return out, lse

    def filled(self, like: Any, shape: tuple[int, ...], value: float, dtype: str = "float32") -> Any:
        return self.framework.full(self.framework.cast(like[:0], dtype), shape, value)

    def step(self, direction: str, index: int, rank: int) -> Any:
        desc, step = sized("mk_ring_desc", ranks=self.ranks, rank=rank, causal=self.causal), sized("mk_ring_step")
        planner().call(f"mk_ring_{direction}_step", desc, index, ctypes.byref(step))
        return step

    def spans_at(self, direction: str, index: int, spans: Any) -> dict[str, T]:
        def own(field: str) -> Any:
            return self.own(lambda rank: getattr(self.step(direction, index, rank), field))

        queries, keys = spans[self.own(lambda rank: rank), own("queries")], spans[own("kv_rank"), own("keys")]
        starts = {"cu_seqlens_q": queries[0], "cu_seqlens_k": keys[0]}
        return starts | {"seqlens_q": queries[1, :-1], "seqlens_k": keys[1, :-1]}

    def steps(self, direction: str, spans: T, sinks: T | None) -> Iterator[tuple[Any, dict[str, Any], dict[str, Any]]]:
        """Each step as rank 0 takes it, whose peers are therefore distances; and this rank's arrays and options."""
        for index in range(self.ranks):
            step = self.step(direction, index, 0)
            own_sinks = {"sinks": sinks if step.kv_rank == 0 else None}  # a sink counts once
            yield step, self.spans_at(direction, index, spans) | own_sinks, self.options | {"causal": step.causal}

    def forward(self, spans: T, q: Any, k: Any, v: Any, sinks: T | None) -> tuple[T, T, T, T]:
        """Gives out, lse, and the last block of k and v, with which the backward ring starts."""
        out = self.filled(q, (*q.shape[:2], v.shape[2]), 0)
        lse = self.filled(q, (q.shape[1], q.shape[0]), -math.inf)
        for step, arrays, options in self.steps("forward", spans, sinks):
            with self.passing(([k, v], step.send_kv_to)) as arrived:
                part = self.framework.run("attention", {"q": q, "k": k, "v": v, **arrays}, options | {"with_lse": True})
                out, lse = self.thd.fold(out, lse, part[0], part[1], arrays["cu_seqlens_q"], arrays["seqlens_q"])
            k, v = arrived
        return self.framework.cast(out, dtype_name(part[0])), lse, k, v

    def backward(self, saved: tuple[Any, ...], dout: T, dlse: T) -> tuple[T, T, T, T | None]:
        """`saved` is spans, q, sinks and what forward gave."""
        f, (spans, q, sinks, out, lse, k, v) = self.framework, saved
        dq, dk, dv = (self.filled(q, like.shape, 0) for like in (q, k, v))
        given = {"dout": dout, "dlse": dlse, "out": out, "lse": lse, "q": q}
        for step, arrays, options in self.steps("backward", spans, sinks):
            options["deterministic"] |= f.is_deterministic()
            with self.passing(([k, v], step.send_kv_to), ([dk, dv], step.send_dkv_to)) as arrived:
                terms: Any = f.run("attention_backward", {**given, "k": k, "v": v, **arrays}, options)
                dq = self.thd.accumulate(dq, terms[0], arrays["cu_seqlens_q"], arrays["seqlens_q"])
            k, v, dk, dv = arrived
            dk = self.thd.accumulate(dk, terms[1], arrays["cu_seqlens_k"], arrays["seqlens_k"])
            dv = self.thd.accumulate(dv, terms[2], arrays["cu_seqlens_k"], arrays["seqlens_k"])
        dq, dk, dv = (f.cast(each, dtype_name(q)) for each in (dq, dk, dv))
        if sinks is None:
            return dq, dk, dv, None
        dsinks = terms[3].sum()[None] if sinks.shape[0] == 1 else terms[3]  # the last step is the rank's own
        return dq, dk, dv, f.cast(dsinks, dtype_name(sinks))
