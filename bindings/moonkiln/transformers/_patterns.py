"""Recognises the pattern in one of Transformers' mask functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from transformers import masking_utils
from transformers.utils.import_utils import is_tracing

from moonkiln.transformers._visibility import NO_WINDOW

MaskFunction = Callable[..., Any]
Part = tuple[str, int]  # a name and, for a window, its size

# The parts of a pattern, named after the functions that make them in Transformers.
CAUSAL, BIDIRECTIONAL = "causal_mask_function", "bidirectional_mask_function"
WINDOW, TWO_SIDED_WINDOW = "sliding_window_overlay", "sliding_window_bidirectional_overlay"
DOCUMENTS, CHUNKS = "packed_sequence_mask_function", "chunked_overlay"
BLOCKS, UNKNOWN = "blockwise_overlay", "unknown"


class Pattern(NamedTuple):
    causal: bool
    window: tuple[int, int]
    has_documents: bool
    has_chunks: bool


def maker_of(function: MaskFunction) -> str:
    is_theirs = getattr(function, "__module__", None) == masking_utils.__name__
    return function.__qualname__.partition(".")[0] if is_theirs else UNKNOWN


def captured_by(function: Any) -> Any:
    return function.__closure__[0].cell_contents


def parts_of(function: MaskFunction) -> list[Part]:
    maker = maker_of(function)
    if maker == "and_masks":
        return [part for each in captured_by(function) for part in parts_of(each)]
    if maker == "or_masks":
        first, *others = captured_by(function)
        # Image tokens see each other in blocks, of which plain text has none.
        if not is_tracing() and all(maker_of(each) == BLOCKS and (captured_by(each) < 0).all() for each in others):
            return parts_of(first)
    return [(maker, captured_by(function) if maker in (WINDOW, TWO_SIDED_WINDOW) else 0)]


def parts_from_options(function: MaskFunction, is_square: bool, options: Mapping[str, Any]) -> list[Part]:
    """Dynamo cannot look into a closure. But unless a model adds a function of its own, which sets use_vmap,
    the options tell which parts Transformers has joined."""
    config, size = options.get("config"), options.get("local_size") or 0
    if function is masking_utils.causal_mask_function:
        return [(CAUSAL, 0)]
    if function is masking_utils.bidirectional_mask_function:
        return [(BIDIRECTIONAL, 0)]
    if options.get("use_vmap", True) or function.__name__ != "and_mask":
        return [(UNKNOWN, 0)]
    if "allow_is_bidirectional_skip" in options:
        return [(TWO_SIDED_WINDOW if size else UNKNOWN, size)]
    parts = [(CAUSAL, 0), (DOCUMENTS, 0)] if is_square and not options.get("allow_is_causal_skip") else [(CAUSAL, 0)]
    if not size:
        return parts
    is_window = size == getattr(config, "sliding_window", None)
    is_chunk = size == getattr(config, "attention_chunk_size", None)
    return [*parts, (UNKNOWN if is_window == is_chunk else WINDOW if is_window else CHUNKS, size)]


def pattern_of(function: MaskFunction, is_square: bool, options: Mapping[str, Any]) -> Pattern | None:
    """None if only a mask tensor can describe it. `is_square` says that the queries and keys are the same tokens."""
    parts = parts_from_options(function, is_square, options) if torch.compiler.is_compiling() else parts_of(function)
    names = [name for name, _ in parts]
    causal, window = CAUSAL in names, NO_WINDOW
    for name, size in parts:
        if name == WINDOW and size > 0 and causal and window == NO_WINDOW:
            window = (size - 1, -1)
        elif name == TWO_SIDED_WINDOW and size >= 0 and is_square and window == NO_WINDOW:
            window = (size, size)
        elif name not in (CAUSAL, BIDIRECTIONAL) and not (is_square and name in (DOCUMENTS, CHUNKS)):
            return None
    return Pattern(causal, window, DOCUMENTS in names, CHUNKS in names)
