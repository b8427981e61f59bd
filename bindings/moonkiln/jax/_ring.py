"""Ring attention over an axis of shard_map."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from moonkiln._ring import Ring
from moonkiln.jax._ops import JAX
from moonkiln.jax._sharding import varying_like


class AxisRing(Ring[Array]):
    def __init__(self, axis_name: Hashable, causal: bool, options: dict[str, Any]) -> None:
        self.axis_name = axis_name
        super().__init__(JAX, jax.lax.axis_size(axis_name), causal, options)

    def own(self, of_rank: Callable[[int], int]) -> Array:
        return jnp.array([of_rank(rank) for rank in range(self.ranks)])[jax.lax.axis_index(self.axis_name)]

    def passing(self, *parcels: tuple[list[Array], int]) -> AbstractContextManager[list[Array]]:
        """XLA overlaps the transfers with the work that does not wait for them."""
        arriving: list[Array] = []
        for arrays, ahead in parcels:
            pairs = [(rank, (rank + ahead) % self.ranks) for rank in range(self.ranks)]
            arriving += arrays if ahead < 0 else jax.lax.ppermute(arrays, self.axis_name, pairs)
        return nullcontext(arriving)

    def differentiable(self, spans: Array, q: Array, k: Array, v: Array, sinks: Array | None) -> tuple[Array, Array]:
        def forward(spans: Array, q: Array, k: Array, v: Array, sinks: Array | None) -> tuple[Any, Any]:
            results = self.forward(spans, q, k, v, sinks)
            return results[:2], (spans, q, sinks, *results)

        attend = jax.custom_vjp(lambda *arrays: forward(*arrays)[0])
        attend.defvjp(forward, lambda saved, incoming: (None, *self.backward(saved, *incoming)))
        arrays, tree = jax.tree.flatten((spans, q, k, v, sinks))
        return attend(*tree.unflatten(varying_like(arrays, [*arrays, jax.lax.axis_index(self.axis_name)])))


def ring_attention(
    q: Array,
    k: Array,
    v: Array,
    cu_seqlens: Array | None = None,
    *,
    axis_name: Hashable,
    seqlens: Array | None = None,
    causal: bool = False,
    scale: float | None = None,
    softcap: float = 0.0,
    sinks: Array | None = None,
    deterministic: bool = False,
    return_lse: bool = False,
) -> Any:
    """Under shard_map, attention over sequences that are split across the W devices along axis_name.

    The arguments are those of moonkiln.torch.ring_attention: device r holds chunks r and 2W - 1 - r of each sequence,
    as thd.to_rank_order arranges them."""
    ring = AxisRing(axis_name, causal, {"scale": scale, "softcap": softcap, "deterministic": deterministic})
    out, lse = ring.attend(q, k, v, cu_seqlens, seqlens, sinks)
    return (out, lse) if return_lse else out
