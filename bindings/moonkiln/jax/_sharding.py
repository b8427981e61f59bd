"""Keeps sharded batches and heads sharded: each device makes the call on its own part."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import NamedSharding, PartitionSpec

from moonkiln._descriptor import Array, Fields, Result
from moonkiln._framework import dtype_name
from moonkiln._operations import Operation

Call = Callable[..., list[jax.Array]]
Split = dict[str, tuple[str, ...]]  # the mesh's axes over which b and h are split

SPLITTABLE = ("attention", "decode", "attention_backward", "merge")
# The last axes of each array: b is the batch, h the heads, and a dot is any other.
AXES = {
    "b.h.": "q qv k v out dout dq dk dv outs split_out",
    "bh.": "lse dlse lses split_lse",
    "bh..": "mask dmask",
    "bh": "q_scale k_scale v_scale alibi_slopes",
    "b.": "page_table",
    "b": "seqlens_q seqlens_k batch_idx leftpad_k",
    "h": "sinks dsinks",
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
    axes = ("." * len(shape) + AXES_OF.get(name, ""))[::-1][: len(shape)][::-1]
    is_packed = (
        "cu_seqlens_q" in inputs or "cu_seqlens_k" in inputs or ("outs" in inputs and len(inputs["outs"].shape) < 5)
    )
    is_pool = (
        name in ("k", "v") and "page_table" in inputs or name in ("k", "v", "page_table") and "batch_idx" in inputs
    )
    axes = axes.replace("b", ".") if is_packed or is_pool else axes
    return "".join("." if size == 1 else axis for axis, size in zip(axes, shape, strict=True))  # which broadcasts


@dataclass
class Layout:
    """Where the batch and the heads lie in a call's inputs, and then in its results."""

    shapes: list[tuple[int, ...]]
    axes: list[str]
    inputs: int

    @staticmethod
    def of(operation: Operation, inputs: Mapping[str, jax.Array], options: Mapping[str, Any]) -> Layout:
        arrays = {name: Array(array.shape, dtype_name(array)) for name, array in inputs.items()}
        named = [(name, array.shape) for name, array in arrays.items()]
        named += result_shapes(operation.fields(arrays, options)).items()
        return Layout([shape for _, shape in named], [axes_of(*each, arrays) for each in named], len(arrays))

    def most_parts(self, axis: str) -> int:
        """A key head stays with its group of query heads, so the key heads are the limit."""
        return math.gcd(
            *(shape[axes.index(axis)] for shape, axes in zip(self.shapes, self.axes, strict=True) if axis in axes)
        )

    def split_like(self, shardings: Sequence[Any]) -> Split:
        """That of the first input that is sharded along each axis, as far as it divides evenly."""
        split: Split = {"b": (), "h": ()}
        for sharding, axes in zip(shardings, self.axes, strict=False):
            for axis, entry in zip(axes, getattr(sharding, "spec", ()), strict=False):
                names = (entry,) if isinstance(entry, str) else tuple(entry or ())
                if axis == "." or split[axis] or set(names) & {*split["b"], *split["h"]}:
                    continue
                while self.most_parts(axis) % math.prod(sharding.mesh.shape[name] for name in names):
                    names = names[:-1]
                split[axis] = names
        return split

    def specs(self, split: Split) -> tuple[list[PartitionSpec], list[PartitionSpec]]:
        specs = [PartitionSpec(*(split.get(axis) or None for axis in axes)) for axes in self.axes]
        return specs[: self.inputs], specs[self.inputs :]

    def rule(self) -> tuple[str, dict[str, int]]:
        """In Shardy's einsum notation, with the sizes of the factors that it cannot infer."""
        sizes: dict[str, int] = {}

        def factor(array: int, index: int) -> str:
            axis, size = self.axes[array][index], self.shapes[array][index]
            if axis == "." or self.most_parts(axis) < 2:
                return f"other_{array}_{index}"
            if size == self.most_parts(axis):
                return axis
            group = size // self.most_parts(axis)
            sizes[f"group_{axis}_{group}"] = group
            return f"({axis} group_{axis}_{group})"

        terms = [" ".join(factor(array, index) for index in range(len(axes))) for array, axes in enumerate(self.axes)]
        return f"{', '.join(terms[: self.inputs])} -> {', '.join(terms[self.inputs :])}", sizes


def partitioned(call: Call, layout: Layout) -> Call:
    """For a mesh's automatic axes, whose shardings are known only once XLA has propagated them."""

    def partition(mesh: Any, inputs: Sequence[Any], _: Any) -> Any:
        split = layout.split_like([each.sharding for each in inputs])

        def on_each_device(*arrays: jax.Array) -> list[jax.Array]:
            results = call(*arrays)
            # The gradient of what the parts share, such as the sinks, is the sum of theirs.
            shared = [sum((split[a] for a in split if a not in axes), ()) for axes in layout.axes[layout.inputs :]]
            return [jax.lax.psum(each, over) if over else each for each, over in zip(results, shared, strict=True)]

        given, made = ([NamedSharding(mesh, spec) for spec in specs] for specs in layout.specs(split))
        return mesh, on_each_device, made, tuple(given)

    function = custom_partitioning(lambda *arrays: call(*arrays))
    rule, sizes = layout.rule()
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
        layout.specs(layout.split_like(shardings)) if layout else ([PartitionSpec()] * len(arrays), PartitionSpec())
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
