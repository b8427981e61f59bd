"""Keeps sharded batches and heads sharded: each device makes the call on its own part."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import NamedSharding, PartitionSpec

from moonkiln._layout import Layout

Call = Callable[..., list[jax.Array]]
Split = dict[str, tuple[str, ...]]  # the mesh's axes over which b and h are split


def split_like(layout: Layout, shardings: Sequence[Any]) -> Split:
    """That of the first input that is sharded along each axis, as far as it divides evenly."""
    split: Split = {"b": (), "h": ()}
    for sharding, axes in zip(shardings, layout.axes, strict=False):
        for axis, entry in zip(axes, getattr(sharding, "spec", ()), strict=False):
            names = (entry,) if isinstance(entry, str) else tuple(entry or ())
            if axis == "." or split[axis] or set(names) & {*split["b"], *split["h"]}:
                continue
            while layout.most_parts(axis) % math.prod(sharding.mesh.shape[name] for name in names):
                names = names[:-1]
            split[axis] = names
    return split


def specs_of(layout: Layout, split: Split) -> tuple[list[PartitionSpec], list[PartitionSpec]]:
    specs = [PartitionSpec(*(split.get(axis) or None for axis in axes)) for axes in layout.axes]
    return specs[: layout.inputs], specs[layout.inputs :]


def rule_of(layout: Layout) -> tuple[str, dict[str, int]]:
    """In Shardy's einsum notation, with the sizes of the factors that it cannot infer."""
    sizes: dict[str, int] = {}

    def factor(array: int, index: int) -> str:
        axis, size = layout.axes[array][index], layout.shapes[array][index]
        if axis == "." or layout.most_parts(axis) < 2:
            return f"other_{array}_{index}"
        if size == layout.most_parts(axis):
            return axis
        group = size // layout.most_parts(axis)
        sizes[f"group_{axis}_{group}"] = group
        return f"({axis} group_{axis}_{group})"

    terms = [" ".join(factor(array, index) for index in range(len(axes))) for array, axes in enumerate(layout.axes)]
    return f"{', '.join(terms[: layout.inputs])} -> {', '.join(terms[layout.inputs :])}", sizes


def partitioned(call: Call, layout: Layout) -> Call:
    """For a mesh's automatic axes, whose shardings are known only once XLA has propagated them."""

    def partition(mesh: Any, inputs: Sequence[Any], _: Any) -> Any:
        split = split_like(layout, [each.sharding for each in inputs])

        def on_each_device(*arrays: jax.Array) -> list[jax.Array]:
            results = call(*arrays)
            # The gradient of what the parts share, such as the sinks, is the sum of theirs.
            shared = [sum((split[a] for a in split if a not in axes), ()) for axes in layout.axes[layout.inputs :]]
            return [jax.lax.psum(each, over) if over else each for each, over in zip(results, shared, strict=True)]

        given, made = ([NamedSharding(mesh, spec) for spec in specs] for specs in specs_of(layout, split))
        return mesh, on_each_device, made, tuple(given)

    function = custom_partitioning(lambda *arrays: call(*arrays))
    rule, sizes = rule_of(layout)
    function.def_partition(
        partition,
        infer_sharding_from_operands=lambda *arguments: partition(*arguments)[2],  # for when Shardy is off
        sharding_rule=rule,
        **sizes,
    )
    return jax.custom_batching.sequential_vmap(function)


def explicitly_sharded(call: Call, layout: Layout | None, arrays: Sequence[jax.Array]) -> list[jax.Array]:
    """For a mesh's explicit axes, whose shardings are in the types. Without a layout, every device does all."""
    shardings = [jax.typeof(array).sharding for array in arrays]
    mesh = next(each.mesh for each in shardings if each.mesh.explicit_axes)
    given, made = (
        specs_of(layout, split_like(layout, shardings))
        if layout
        else ([PartitionSpec()] * len(arrays), PartitionSpec())
    )
    arrays = [jax.sharding.reshard(array, NamedSharding(mesh, spec)) for array, spec in zip(arrays, given, strict=True)]
    return jax.shard_map(call, mesh=mesh, in_specs=tuple(given), out_specs=made, axis_names=set(mesh.explicit_axes))(
        *arrays
    )


def has_explicit_axes(arrays: Sequence[jax.Array]) -> bool:
    return any(jax.typeof(array).sharding.mesh.explicit_axes for array in arrays)


def varying_axes(array: jax.Array) -> frozenset[str]:
    return jax.typeof(array).manual_axis_type.varying


def varying_like(arrays: Sequence[jax.Array], others: Sequence[jax.Array]) -> list[jax.Array]:
    """Under shard_map, marks the arrays as differing between devices along every axis that one of the others does.
    JAX then sums the gradient of a replicated input over those axes."""
    axes = frozenset().union(*map(varying_axes, others))
    missing = [tuple(sorted(axes - varying_axes(array), key=str)) for array in arrays]
    return [jax.lax.pcast(a, over, to="varying") if over else a for a, over in zip(arrays, missing, strict=True)]
