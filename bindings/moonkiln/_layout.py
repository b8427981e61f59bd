"""Where the batch and the heads lie in a call's arrays, so that a framework may split or join calls along them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from moonkiln._descriptor import Array, Fields, Result
from moonkiln._framework import dtype_name
from moonkiln._operations import OPERATIONS

SPLITTABLE = ("attention", "decode", "attention_backward", "merge")
# The last axes of each array: b is the batch, h the heads, and a dot is any other. A call with any other array is not
# split; dropout's mask, for one, depends on b and h.
AXES = {
    "b.h.": "q qv k v out dout dq dk dv outs split_out",
    "bh.": "lse dlse lses split_lse",
    "bh..": "mask dmask",
    "bh": "q_scale k_scale v_scale alibi_slopes",
    "b.": "page_table",
    "b": "seqlens_q seqlens_k batch_idx leftpad_k",
    "h": "sinks dsinks",
    ".": "cu_seqlens_q cu_seqlens_k shared_prefix",
}
AXES_OF = {name: axes for axes, names in AXES.items() for name in names.split()}


def result_shapes(fields: Fields) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for name, value in fields.items():
        if isinstance(value, dict):
            shapes |= result_shapes(value)
        elif isinstance(value, Result):
            shapes[name] = value.shape
    return shapes


def axes_of(name: str, shape: tuple[int, ...], inputs: Mapping[str, Array]) -> str:
    axes = ("." * len(shape) + AXES_OF[name])[::-1][: len(shape)][::-1]
    is_packed = (
        "cu_seqlens_q" in inputs or "cu_seqlens_k" in inputs or ("outs" in inputs and len(inputs["outs"].shape) < 5)
    )
    is_pool = (
        name in ("k", "v") and "page_table" in inputs or name in ("k", "v", "page_table") and "batch_idx" in inputs
    )
    return axes.replace("b", ".") if is_packed or is_pool else axes


@dataclass
class Layout:
    """Of a call's inputs, and then of its results."""

    shapes: list[tuple[int, ...]]
    axes: list[str]
    inputs: int

    def without_broadcasts(self) -> Layout:
        """Every part of a split call needs the whole of an axis of size 1."""
        axes = [
            "".join("." if size == 1 else axis for axis, size in zip(axes, shape, strict=True))
            for axes, shape in zip(self.axes, self.shapes, strict=True)
        ]
        return Layout(self.shapes, axes, self.inputs)

    def sizes(self, axis: str) -> list[int]:
        return [shape[axes.index(axis)] for shape, axes in zip(self.shapes, self.axes, strict=True) if axis in axes]

    def most_parts(self, axis: str) -> int:
        """A key head stays with its group of query heads, so the key heads are the limit."""
        return math.gcd(*self.sizes(axis))


def layout_of(operation: str, inputs: Mapping[str, Any], options: Mapping[str, Any]) -> Layout | None:
    """None if the call must stay whole. Of the inputs, only the shapes and dtypes are read."""
    if operation not in SPLITTABLE or any(name not in AXES_OF for name in inputs):
        return None
    arrays = {name: Array(tuple(array.shape), dtype_name(array)) for name, array in inputs.items()}
    named = [(name, array.shape) for name, array in arrays.items()]
    named += result_shapes(OPERATIONS[operation].fields(arrays, options)).items()
    return Layout([shape for _, shape in named], [axes_of(*each, arrays) for each in named], len(arrays))
