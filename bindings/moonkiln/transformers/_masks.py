"""The mask function that Transformers calls once for all of a model's layers.

A model may read, extend or edit its mask, so it gets the very tensor that eager attention would. The tensor carries its
Visibility, and its Sq x Sk values are computed only if the model uses them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils._pytree import tree_map_only
from transformers import masking_utils
from transformers.utils.import_utils import is_tracing

from moonkiln.transformers._documents import bounds_of
from moonkiln.transformers._models import refuse_own_attention
from moonkiln.transformers._patterns import MaskFunction, Pattern, pattern_of
from moonkiln.transformers._visibility import (
    MOST_DECODED_TOKENS,
    NO_WINDOW,
    Visibility,
    additive,
    pack,
    require,
    row_bounds,
)
from moonkiln.transformers._watching import is_used_in_graph, noted

# Checkpointing, FSDP and device maps do these to every argument of a layer.
COPIES = (torch.ops.aten.detach.default, torch.ops.aten._to_copy.default, torch.ops.aten.to.dtype_layout)
NEVER_SKIP = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
HOLES = "in a graph, Moonkiln cannot train a sliding window over padding that lies between real tokens"


class LazyMask(Tensor):
    """Computes its values on first use. From then on, they may have been edited."""

    visibility: Visibility
    is_computed = False
    compute: Callable[[], Tensor]
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def of(seen: Visibility, compute: Callable[[], Tensor], dtype: torch.dtype, device: Any) -> LazyMask:
        mask = Tensor._make_wrapper_subclass(LazyMask, seen.shape, dtype=dtype, device=device)
        mask.visibility, mask.compute = seen, compute
        return mask

    @cached_property
    def computed(self) -> Tensor:
        self.is_computed = True
        return self.compute()

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        def run() -> Any:
            plain = tree_map_only(LazyMask, lambda mask: mask.computed, (arguments, keywords or {}))
            return op(*plain[0], **plain[1])

        if op in COPIES and not (mask := arguments[0]).is_computed:
            dtype, device = (keywords.get(name) or getattr(mask, name) for name in ("dtype", "device"))
            if dtype.is_floating_point:
                return LazyMask.of(mask.visibility, run, dtype, device)
        return run()


def is_unedited(mask: Tensor) -> bool:
    """Whether one of our masks still says what its Visibility does."""
    if isinstance(mask, LazyMask):
        return not mask.is_computed
    if torch.compiler.is_dynamo_compiling():
        return not is_used_in_graph(mask)
    return mask.is_inference() or mask._version == 0


def has_holes(is_real: Tensor) -> Tensor:
    return (pad(is_real, (1, 1)).diff().sum(1) > 2).any()


def starts_of_runs(function: MaskFunction, batch: int, length: int, offset: int, device: Any) -> Tensor:
    """[B, S]: the tokens that do not see the one before them, and so begin a document or a chunk."""
    rows, positions = torch.arange(batch, device=device)[:, None], torch.arange(1, length, device=device)[None] + offset
    return pad(~function(rows, 0, positions, positions - 1).expand(batch, length - 1), (1, 0), value=True)


def for_decoding(seen: Visibility, end: Any, device: Any) -> Visibility:
    """Nothing here waits for the GPU."""
    if seen.causal:
        seen.lengths = torch.zeros(seen.shape[0], dtype=torch.int32, device=device) + end
    if seen.is_real is not None:
        seen.mask = additive(seen.is_real)[:, None, None]
    return seen


def with_packing(seen: Visibility, end: Any, device: Any) -> Visibility | None:
    """Packs away the padding, and a static cache's room past `end`. None if that would change the pattern."""
    batch, _, queries, keys = seen.shape
    is_real, in_graph = seen.is_real, is_tracing(seen.is_real)
    if not (in_graph and isinstance(end, Tensor)):
        end = end if in_graph else int(end)
        if not (queries if seen.causal else 0) <= end <= keys:
            return None
    if is_real is not None and not in_graph and is_real[:, :end].all():
        is_real = None
    if is_real is not None and seen.window != NO_WINDOW:  # packing would bring keys from across a hole into the window
        if in_graph and torch.is_grad_enabled():  # a mask tensor would slow every batch, for the sake of a rare one
            require(~has_holes(is_real), HOLES)
        elif in_graph or has_holes(is_real[:, :end]):
            return None
    if isinstance(end, Tensor) or end < keys:
        is_filled = (torch.arange(keys, device=device) < end).expand(batch, keys)
        is_real = is_filled if is_real is None else is_real & is_filled
    seen.is_real = is_real
    if seen.bounds is not None:
        seen.queries = seen.keys = pack(is_real, seen.bounds)
    elif is_real is not None:
        seen.keys = pack(is_real, row_bounds(batch, keys, device))
        if seen.causal or seen.window != NO_WINDOW:  # queries and keys must stay aligned
            is_real_query = is_real[:, torch.arange(queries, device=device) + (end - queries)]
            seen.queries = pack(is_real_query, row_bounds(batch, queries, device))
    return seen


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: Any = 0,
    kv_offset: int = 0,
    mask_function: MaskFunction = masking_utils.causal_mask_function,
    attention_mask: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """Padding, windows, chunks and packed documents become lengths. Any other pattern becomes a mask tensor."""
    if isinstance(q_offset, Tensor):
        q_offset = q_offset.clone()  # a static cache advances it in place
    shape, device = (batch_size, 1, q_length, kv_length), options.get("device", "cpu")
    arguments = (batch_size, q_length, kv_length, q_offset, kv_offset, mask_function, attention_mask)
    is_real = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
    is_real = None if is_real is None else is_real[:, kv_offset : kv_offset + kv_length].bool().expand(batch_size, -1)

    def by_lengths(pattern: Pattern) -> Visibility | None:
        seen = Visibility(shape, pattern.causal, pattern.window, is_real=is_real)
        end = q_offset - kv_offset + q_length if pattern.causal else kv_length
        if pattern.has_documents or pattern.has_chunks:
            seen.bounds = bounds_of(starts_of_runs(mask_function, batch_size, q_length, kv_offset, device))
            seen.knows_positions = pattern.has_documents
        elif q_length <= MOST_DECODED_TOKENS and not torch.is_grad_enabled():
            return for_decoding(seen, end, device)
        return with_packing(seen, end, device)

    def as_eager() -> Tensor:
        return masking_utils.eager_mask(*arguments, **{**options, **NEVER_SKIP})

    seen, pattern = None, pattern_of(mask_function, q_length == kv_length, options)
    if pattern is not None:
        refuse_own_attention(options.get("config"))
        seen = by_lengths(pattern)
    if seen is None:
        is_seen = masking_utils.sdpa_mask(*arguments, **{**options, **NEVER_SKIP})
        seen = Visibility(shape, mask=additive(is_seen), is_real=is_real)
    if "allow_is_bidirectional_skip" not in options:  # the builder is a causal one
        seen.first_query = q_offset - kv_offset
    seen.ignores_positions, noted.lacks_positions = noted.lacks_positions, False
    if not torch.compiler.is_compiling():
        return LazyMask.of(seen, as_eager, options.get("dtype", torch.float32), device)
    mask = as_eager()  # the compiler drops it if nothing uses it
    mask.visibility = seen
    return mask
