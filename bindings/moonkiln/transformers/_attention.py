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
from moonkiln.transformers._keywords import options_for
from moonkiln.transformers._masks import is_unedited
from moonkiln.transformers._selection import selection_in
from moonkiln.transformers._visibility import MOST_DECODED_TOKENS, NO_WINDOW, Visibility


def visibility_of(module: Any, q: Tensor, k: Tensor, mask: Tensor | None, keywords: Mapping[str, Any]) -> Visibility:
    """A mask says all there is to say about causality and windows. Only without one do those keywords count."""
    shape = (q.shape[0], 1, q.shape[1], k.shape[1])
    if mask is None:
        causal, size = keywords.get("is_causal"), keywords.get("sliding_window")
        causal = getattr(module, "is_causal", True) if causal is None else causal
        return Visibility(shape, causal, (size - 1, size - 1) if size else NO_WINDOW, knows_positions=True)
    seen = mask.visibility.fitted_to(shape) if hasattr(mask, "visibility") else None
    if seen is not None and is_unedited(mask):
        return seen
    if mask.dim() != 4 or 1 < mask.shape[-1] < k.shape[1]:
        raise ValueError(f"the attention mask is {list(mask.shape)}; Moonkiln needs it to cover {list(shape)}")
    return (seen or Visibility(shape, knows_positions=True)).as_tensor(mask)


def attend(q: Tensor, k: Tensor, v: Tensor, seen: Visibility, options: dict[str, Any]) -> Tensor:
    is_for_training = "dropout" in options or "deterministic" in options
    options = {"causal": seen.causal, "window": seen.window, **options}
    if seen.mask is not None:
        options["mask"] = seen.mask.to(q.device)
    lengths = None if seen.lengths is None else seen.lengths.to(q.device)
    if seen.keys is None and q.shape[1] <= MOST_DECODED_TOKENS and not is_for_training:
        return mk.decode(q, k, v, lengths, **options)
    if lengths is not None:
        options["seqlens_k"] = lengths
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
    keywords |= {"scaling": scaling, "is_causal": is_causal, "dropout": dropout}
    options = options_for(query, key, keywords)
    q, k, v = (aligned(tensor.transpose(1, 2)) for tensor in (query, key, value))
    seen, bias = visibility_of(module, q, k, attention_mask, keywords), keywords.get("position_bias")
    selection = selection_in(module, keywords)
    has_no_bias = bias is None and hasattr(attention_mask, "visibility")
    by_lists = selection is not None and has_no_bias and selection.suits_lists(q, k, seen, options)
    needs_all_keys = seen.keys is not None and (bias is not None or by_lists)  # packing would renumber them
    if attention_mask is not None and (needs_all_keys or (selection is not None and not by_lists)):
        seen = seen.as_tensor(attention_mask)
    if bias is not None:
        seen = replace(seen, mask=bias if seen.mask is None else bias + seen.mask.to(bias.device), last_split=None)
    seen = split_into_documents(seen, keywords, selection is not None)
    if selection is not None and by_lists:
        out = selection.attend(q, k, v, seen, options)
    else:
        out = attend(q, k, v, seen if selection is None else selection.put_in_mask(q, k, seen), options)
    return out if out.shape[-1] == value.shape[-1] else out[..., : value.shape[-1]].contiguous(), None
