"""Maps a call over one more axis: as a single call on a larger batch where that means the same, and else in a loop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from moonkiln._framework import Framework
from moonkiln._layout import Layout, layout_of


def mapped(
    f: Framework[Tensor],
    name: str,
    tensors: Mapping[str, Tensor],
    options: Mapping[str, Any],
    dims: Sequence[int | None],
) -> tuple[Tensor, ...]:
    """`dims` has each tensor's mapped axis, or None. The results have it first."""
    stacks = {key: tensors[key].movedim(dim, 0) for key, dim in zip(tensors, dims, strict=True) if dim is not None}
    count = len(next(iter(stacks.values())))
    if not count:
        raise ValueError(f"Moonkiln's {name} cannot be mapped over an empty axis")

    def inputs_at(index: int) -> dict[str, Tensor]:
        return {**tensors, **{key: stack[index] for key, stack in stacks.items()}}

    layout = layout_of(name, inputs_at(0), options)
    if layout is None or not is_one_batch(layout, dims):
        calls = [f.run(name, inputs_at(index), options) for index in range(count)]
        return tuple(torch.stack(each) for each in zip(*calls, strict=True))
    batch_axes, batch = [axes.find("b") for axes in layout.axes], layout.sizes("b")[0]
    joined = {
        key: stacks[key].movedim(0, axis).flatten(axis, axis + 1) if key in stacks else tensors[key]
        for key, axis in zip(tensors, batch_axes, strict=False)
    }
    results = zip(f.run(name, joined, options), batch_axes[layout.inputs :], strict=True)
    return tuple(result.unflatten(axis, (count, batch)).movedim(axis, 0) for result, axis in results)


def is_one_batch(layout: Layout, dims: Sequence[int | None]) -> bool:
    """Whether just the arrays that have the batch are mapped, and none of them broadcasts along it."""
    is_mapped = [dim is not None for dim in dims] + [True] * (len(layout.axes) - layout.inputs)
    return is_mapped == ["b" in axes for axes in layout.axes] and len(set(layout.sizes("b"))) == 1
