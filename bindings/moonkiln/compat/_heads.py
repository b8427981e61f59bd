"""Attention at any head dim, on the kernels that suit the call."""

from __future__ import annotations

from typing import Any

from torch import Tensor

import moonkiln.torch as mk
from moonkiln._operations import check_out
from moonkiln.compat._padding import aligned, column_step

DECODE_ROWS = 16  # tokens x query heads of one key head, up to which decode is the faster
ONLY_FORWARD = ("cu_seqlens_q", "qv", "chunk", "pattern", "dropout", "top_left", "batch_invariant", "deterministic")


def is_given(value: Any) -> bool:
    return isinstance(value, Tensor) or bool(value)


def attend(q: Tensor, k: Tensor, v: Tensor | None, *, is_cache: bool = False, **options: Any) -> Any:
    """As moonkiln.torch.attention. A few tokens over a cache go to decode."""
    step = column_step(k)
    if v is not None and (q.shape[-1] % step or v.shape[-1] % step):
        return attend_padded(q, k, v, step, is_cache=is_cache, **options)
    if is_cache and q.dim() == k.dim() == 4 and q.shape[1] * q.shape[2] <= DECODE_ROWS * k.shape[2]:
        if not any(is_given(options.get(name)) for name in ONLY_FORWARD):
            shared = {name: value for name, value in options.items() if name not in ONLY_FORWARD}
            return mk.decode(q, k, v, shared.pop("seqlens_k", None), **{"causal": False, **shared})
    return mk.attention(q, k, v, **options)


def attend_padded(
    q: Tensor, k: Tensor, v: Tensor, step: int, *, scale: float | None = None, out: Tensor | None = None, **options: Any
) -> Any:
    if q.shape[-1] != k.shape[-1]:
        raise ValueError(f"the head dim of k is {k.shape[-1]}; it must be that of q, {q.shape[-1]}")
    if options.get("qv") is not None:
        raise ValueError(f"with qv, the head dims must be multiples of {step}")
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    results = attend(aligned(q, step), aligned(k, step), aligned(v, step), scale=scale, **options)
    result = (results[0] if options.get("return_lse") else results)[..., : v.shape[-1]]
    if out is not None:
        check_out(out, result)
        result = out.copy_(result)
    return (result, results[1]) if options.get("return_lse") else result
