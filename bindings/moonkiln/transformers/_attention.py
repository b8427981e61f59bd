"""The attention function that Transformers calls in each layer."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import moonkiln.torch as mk
from moonkiln.transformers._masks import MOST_DECODED_TOKENS, Visibility, additive


def attend(q: Tensor, k: Tensor, v: Tensor, seen: Visibility, options: dict[str, Any]) -> Tensor:
    options = {"causal": seen.causal, "window": (seen.window_left, -1), **options}
    if seen.lengths is not None:
        padding = None if seen.padding is None else seen.padding.to(q.device)
        return mk.decode(q, k, v, seen.lengths.to(q.device), mask=padding, **options)
    if seen.keys:
        rows = tuple(index.to(q.device) for index in seen.keys.rows)
        k, v, options["cu_seqlens_k"] = k[rows], v[rows], seen.keys.cu_seqlens.to(q.device)
    if not seen.queries:
        return mk.attention(q, k, v, **options)
    rows = tuple(index.to(q.device) for index in seen.queries.rows)
    packed = mk.attention(q[rows], k, v, cu_seqlens_q=seen.queries.cu_seqlens.to(q.device), **options)
    return packed.new_zeros(*q.shape[:2], *packed.shape[1:]).index_put_(rows, packed)


def attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Visibility | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Takes [B, H, S, D] and gives [B, S, H, D]."""
    if dropout:
        raise ValueError(f"the attention dropout is {dropout}; Moonkiln has none, so set it to 0 in the model's config")
    if position_bias is not None:
        raise ValueError("Moonkiln does not serve models that add a position bias to their attention")
    q, k, v = (tensor.transpose(1, 2) for tensor in (query, key, value))
    sinks = None if s_aux is None else s_aux.float()
    options: dict[str, Any] = {"scale": scaling, "softcap": softcap or 0.0, "sinks": sinks}
    if isinstance(attention_mask, Visibility):
        return attend(q, k, v, attention_mask, options), None
    if attention_mask is None:
        options["causal"] = getattr(module, "is_causal", True) if is_causal is None else is_causal
    else:
        options |= {"causal": False, "mask": additive(attention_mask)}
    if q.shape[1] <= MOST_DECODED_TOKENS:
        return mk.decode(q, k, v, None, **options), None
    return mk.attention(q, k, v, **options), None
