"""Makes each operation a compiled, differentiable JAX function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from moonkiln import _bundles
from moonkiln._block_masks import LISTS, BlockMask
from moonkiln._dtypes import converted
from moonkiln._gradients import Forward, gradients, kept_results
from moonkiln._layout import Layout, layout_of
from moonkiln._operations import OPERATIONS
from moonkiln.jax._launch import launch
from moonkiln.jax._sharding import explicitly_sharded, has_explicit_axes, partitioned, varying_like


class Static(NamedTuple):
    """All of a call but the values of its arrays."""

    operation: str
    arrays: tuple[str, ...]
    options: tuple[tuple[str, Any], ...]


def layout_for(static: Static, arrays: Sequence[jax.Array]) -> Layout | None:
    layout = layout_of(static.operation, dict(zip(static.arrays, arrays, strict=True)), dict(static.options))
    return layout and layout.without_broadcasts()


def evaluate(static: Static, *arrays: jax.Array) -> list[jax.Array]:
    def call(*parts: jax.Array) -> list[jax.Array]:
        return launch(OPERATIONS[static.operation], dict(zip(static.arrays, parts, strict=True)), dict(static.options))

    mesh = jax.sharding.get_abstract_mesh()
    is_manual = bool(mesh.manual_axes) and len(mesh.manual_axes) == len(mesh.axis_names)
    if jax.device_count() > 1 and not is_manual and (layout := layout_for(static, arrays)):
        return partitioned(call, layout)(*arrays)
    return call(*arrays)


def forward(static: Static, *primals: Any) -> tuple[list[jax.Array], Any]:
    arrays = [primal.value for primal in primals]
    # With this option, an operation has one more result, which only its gradient reads.
    keeps_more = "for_gradient" in OPERATIONS[static.operation].options
    options = (*static.options, ("for_gradient", True)) if keeps_more else static.options
    results = evaluate(static._replace(options=options), *arrays)
    # Indices that come out of a differentiated call count as perturbed too.
    wanted = (primal.perturbed and primal.value.dtype != jnp.int32 for primal in primals)
    # Only a pytree can reach the backward pass, so these names travel as keys.
    needed = {name: None for name, is_wanted in zip(static.arrays, wanted, strict=True) if is_wanted}
    return results[:-1] if keeps_more else results, (arrays, kept_results(static.operation, results), needed)


def backward(static: Static, saved: Any, incoming: Sequence[Any]) -> tuple[jax.Array | None, ...]:
    arrays, results, needed = saved
    call = Forward(dict(zip(static.arrays, arrays, strict=True)), dict(static.options), results, needed)
    found = gradients(JAX, static.operation, call, [None if isinstance(g, SymbolicZero) else g for g in incoming])
    return tuple(found.get(name) for name in static.arrays)


differentiable = jax.custom_vjp(evaluate, nondiff_argnums=(0,))
differentiable.defvjp(forward, backward, symbolic_zeros=True)


@partial(jax.jit, static_argnums=0)
def moonkiln(static: Static, *arrays: jax.Array) -> list[jax.Array]:
    def call(*parts: jax.Array) -> list[jax.Array]:
        return differentiable(static, *varying_like(parts, parts))

    return explicitly_sharded(call, layout_for(static, arrays), arrays) if has_explicit_axes(arrays) else call(*arrays)


_bundles.on_load.append(jax.clear_caches)
jax.tree_util.register_dataclass(BlockMask, data_fields=LISTS, meta_fields=["block_size"])


class Jax:
    def run(
        self,
        name: str,
        arrays: Mapping[str, jax.Array | None],
        options: Mapping[str, Any],
        out: jax.Array | None = None,
    ) -> list[jax.Array]:
        if out is not None:
            raise ValueError("out is for PyTorch; a JAX array cannot be written to")
        present = {key: array for key, array in arrays.items() if array is not None}
        for key, array in present.items():
            if not hasattr(array, "dtype"):
                raise ValueError(f"{key} is of type {type(array).__name__}; it must be an array")
            present[key] = converted(self, key, array)
        for key, value in options.items():
            if isinstance(value, jax.Array):
                raise ValueError(f"{key} is a JAX array; it must be a Python number, and static under jit")
        return moonkiln(Static(name, tuple(present), tuple(options.items())), *present.values())

    def autocast(self, *arrays: Any) -> tuple[Any, ...]:
        return arrays

    def may_differentiate(self) -> bool:
        return True

    def records_gradient(self, *arrays: jax.Array) -> bool:
        return False

    def is_deterministic(self) -> bool:
        return False

    def seed(self, like: jax.Array, given: jax.Array | None) -> jax.Array:
        if given is None:
            raise ValueError("dropout needs a PRNG key as dropout_seed")
        return jax.random.bits(given, (4,), jnp.uint32).view(jnp.int32)

    def cast(self, array: jax.Array, dtype: str) -> jax.Array:
        return array.astype(dtype)

    def full(self, like: jax.Array, shape: tuple[int, ...], value: float) -> jax.Array:
        return jnp.full(shape, value, like.dtype)

    def empty_like(self, array: jax.Array) -> jax.Array:
        return jnp.empty_like(array)

    def where(self, condition: jax.Array, array: jax.Array, otherwise: float) -> jax.Array:
        return jnp.where(condition, array, otherwise)

    def exp(self, array: jax.Array) -> jax.Array:
        return jnp.exp(array)

    def softplus(self, array: jax.Array) -> jax.Array:
        return jax.nn.softplus(array)

    def sum_into(self, count: int, rows: jax.Array, terms: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(terms.astype("float32"), rows, count)


JAX = Jax()
