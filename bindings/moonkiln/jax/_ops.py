"""Makes each operation a compiled, differentiable JAX function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from moonkiln import _bundles
from moonkiln._gradients import NEEDS_RESULTS, Forward, gradients
from moonkiln._operations import OPERATIONS
from moonkiln.jax._launch import launch


class Static(NamedTuple):
    """All of a call but the values of its arrays."""

    operation: str
    arrays: tuple[str, ...]
    options: tuple[tuple[str, Any], ...]


def evaluate(static: Static, *arrays: jax.Array) -> list[jax.Array]:
    return launch(OPERATIONS[static.operation], dict(zip(static.arrays, arrays, strict=True)), dict(static.options))


def forward(static: Static, *primals: Any) -> tuple[list[jax.Array], Any]:
    arrays = [primal.value for primal in primals]
    results = evaluate(static, *arrays)
    # Indices that come out of a differentiated call count as perturbed too.
    wanted = (primal.perturbed and primal.value.dtype != jnp.int32 for primal in primals)
    # Only a pytree can reach the backward pass, so these names travel as keys.
    needed = {name: None for name, is_wanted in zip(static.arrays, wanted, strict=True) if is_wanted}
    return results, (arrays, results if static.operation in NEEDS_RESULTS else [], needed)


def backward(static: Static, saved: Any, incoming: Sequence[Any]) -> tuple[jax.Array | None, ...]:
    arrays, results, needed = saved
    call = Forward(dict(zip(static.arrays, arrays, strict=True)), dict(static.options), results, needed)
    found = gradients(JAX, static.operation, call, [None if isinstance(g, SymbolicZero) else g for g in incoming])
    return tuple(found.get(name) for name in static.arrays)


differentiable = jax.custom_vjp(evaluate, nondiff_argnums=(0,))
differentiable.defvjp(forward, backward, symbolic_zeros=True)


@partial(jax.jit, static_argnums=0)
def moonkiln(static: Static, *arrays: jax.Array) -> list[jax.Array]:
    return differentiable(static, *arrays)


_bundles.on_load.append(jax.clear_caches)


class Jax:
    def run(self, name: str, arrays: Mapping[str, jax.Array | None], options: Mapping[str, Any]) -> list[jax.Array]:
        present = {key: array for key, array in arrays.items() if array is not None}
        for key, value in options.items():
            if isinstance(value, jax.Array):
                raise ValueError(f"{key} is a JAX array; it must be a Python number, and static under jit")
        return moonkiln(Static(name, tuple(present), tuple(options.items())), *present.values())

    def autocast(self, *arrays: jax.Array) -> tuple[jax.Array, ...]:
        return arrays

    def may_differentiate(self) -> bool:
        return True

    def is_deterministic(self) -> bool:
        return False

    def cast(self, array: jax.Array, dtype: str) -> jax.Array:
        return array.astype(dtype)

    def full(self, like: jax.Array, shape: tuple[int, ...], value: float) -> jax.Array:
        return jnp.full(shape, value, like.dtype)

    def where(self, condition: jax.Array, array: jax.Array, otherwise: float) -> jax.Array:
        return jnp.where(condition, array, otherwise)

    def exp(self, array: jax.Array) -> jax.Array:
        return jnp.exp(array)

    def sum_into(self, count: int, rows: jax.Array, terms: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(terms.astype("float32"), rows, count)


JAX = Jax()
