"""Keeps a DTensor's batch and heads sharded: each rank makes the call on its own part."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from moonkiln._framework import Framework
from moonkiln._layout import Layout, layout_of
from moonkiln._operations import OPERATIONS


def is_distributed(tensor: Tensor) -> bool:
    """Nobody holds a DTensor before its module is imported, which takes a second."""
    return "torch.distributed.tensor" in sys.modules and isinstance(tensor, torch.distributed.tensor.DTensor)


def split_of(layout: Layout | None, tensors: Sequence[Any], mesh: Any) -> list[str | None]:
    """For each axis of the mesh: b or h, after the first tensor that it shards along one which it divides evenly."""
    if layout is None:
        return [None] * mesh.ndim
    split: list[str | None] = []
    room = {axis: layout.most_parts(axis) for axis in "bh"}
    for index, size in enumerate(mesh.shape):
        placed = zip((tensor.placements[index] for tensor in tensors), layout.axes, strict=False)
        sharded = [axes[each.dim] for each, axes in placed if type(each) is torch.distributed.tensor.Shard]
        split.append(axis := next((axis for axis in sharded if axis in room and room[axis] % size == 0), None))
        if axis:
            room[axis] //= size
    return split


def run_on_shards(
    f: Framework[Tensor], name: str, tensors: Mapping[str, Any], options: Mapping[str, Any]
) -> Sequence[Tensor]:
    """A plain tensor counts as replicated. Any other sharding is gathered first."""
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    if OPERATIONS[name].updated or "dropout_seed" in tensors:
        what = f"{name}, which works in place," if OPERATIONS[name].updated else "dropout"
        raise ValueError(f"Moonkiln's {what} takes no DTensor; call it on to_local() of each")
    mesh = next(tensor.device_mesh for tensor in tensors.values() if is_distributed(tensor))
    given = [each if is_distributed(each) else DTensor.from_local(each, mesh) for each in tensors.values()]
    if any(each.device_mesh != mesh for each in given):
        raise ValueError(f"the DTensors of Moonkiln's {name} are on different meshes")
    layout = layout_of(name, tensors, options)
    layout = layout and layout.without_broadcasts()
    split = split_of(layout, given, mesh)

    def placements(array: int, shared: Any) -> list[Any]:
        axes = layout.axes[array] if layout else ""
        return [Replicate() if not axis else Shard(axes.index(axis)) if axis in axes else shared for axis in split]

    # The gradient of what the parts share, such as a single key head, is the sum of theirs.
    parts = [
        each.redistribute(mesh, placements(index, Replicate())).to_local(grad_placements=placements(index, Partial()))
        for index, each in enumerate(given)
    ]
    results = f.run(name, dict(zip(tensors, parts, strict=True)), options)
    return [DTensor.from_local(each, mesh, placements(at, Partial())) for at, each in enumerate(results, len(given))]
