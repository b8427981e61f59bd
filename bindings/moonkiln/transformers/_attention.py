"""The attention function that Transformers calls in each layer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

import moonkiln.torch as mk
from moonkiln.compat._padding import aligned
from moonkiln.transformers._documents import split_into_documents
from moonkiln.transformers._keywords import check_keywords, passed_on
from moonkiln.transformers._visibility import MOST_DECODED_TOKENS, NO_WINDOW, Visibility, additive


def visibility_of(module: Any, q: Tensor, k: Tensor, mask: Tensor | None, keywords: Mapping[str, Any]) -> Visibility:
    """A mask says all there is to say about causality and windows. Only without one do those keywords count."""
    shape, bias = (q.shape[0], 1, q.shape[1], k.shape[1]), keywords.get("position_bias")
    seen = getattr(mask, "visibility", None)
    seen = None if seen is None else seen.fitted_to(shape)
    if mask is None:
        causal, size = keywords.get("is_causal"), keywords.get("sliding_window")
        causal = getattr(module, "is_causal", True) if causal is None else causal
        seen = Visibility(shape, causal, (size - 1, size - 1) if size else NO_WINDOW, knows_positions=True)
    elif seen is None or (bias is not None and seen.keys is not None):
        if mask.dim() != 4 or 1 < mask.shape[-1] < k.shape[1]:
            raise ValueError(f"the attention mask is {list(mask.shape)}; Moonkiln needs it to cover {list(shape)}")
        seen = Visibility(shape, mask=additive(mask), knows_positions=True)
    if bias is not None:
        seen = replace(seen, mask=bias if seen.mask is None else bias + seen.mask.to(bias.device), last_split=None)
    return split_into_documents(seen, keywords)


def attend(q: Tensor, k: Tensor, v: Tensor, seen: Visibility, options: dict[str, Any], deterministic: bool) -> Tensor:
    options = {"causal": seen.causal, "window": seen.window, **options}
    if seen.mask is not None:
        options["mask"] = seen.mask.to(q.device)
    if seen.lengths is not None:
        return mk.decode(q, k, v, seen.lengths.to(q.device), **options)
    if deterministic:
        options["deterministic"] = True
    elif seen.keys is None and q.shape[1] <= MOST_DECODED_TOKENS:
        return mk.decode(q, k, v, None, **options)
    if seen.keys is not None:
        k, v, options["cu_seqlens_k"] = seen.keys.gather(k), seen.keys.gather(v), seen.keys.cu_seqlens.to(q.device)
    if seen.queries is None:
        return mk.attention(q, k, v, **options)
    packed = mk.attention(seen.queries.gather(q), k, v, cu_seqlens_q=seen.queries.cu_seqlens.to(q.device), **options)
    return seen.queries.scatter(packed, q.shape[0], q.shape[1])


def attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **keywords: Any,
) -> tuple[Tensor, None]:
    """Takes [B, H, S, D] and gives [B, S, H, D]. _keywords.py lists the other keywords."""
    check_keywords(keywords)
    if dropout:
        raise ValueError(f"the attention dropout is {dropout}; Moonkiln has none, so set it to 0 in the model's config")
    if key.dtype == torch.float32 and not torch.is_autocast_enabled(key.device.type):
        raise ValueError(
            "the model runs in float32, but Moonkiln's attention takes 16 bits; "
            "load it with dtype=torch.bfloat16, or call it under torch.autocast"
        )
    keywords |= {"scaling": query.shape[-1] ** -0.5 if scaling is None else scaling, "is_causal": is_causal}
    q, k, v = (aligned(tensor.transpose(1, 2)) for tensor in (query, key, value))
    seen = visibility_of(module, q, k, attention_mask, keywords)
    out = attend(q, k, v, seen, passed_on(keywords), bool(keywords.get("deterministic")))
    return out if out.shape[-1] == value.shape[-1] else out[..., : value.shape[-1]].contiguous(), None
