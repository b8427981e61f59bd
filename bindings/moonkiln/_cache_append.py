"""Appending to a KV cache, for moonkiln.torch and moonkiln.jax."""

from __future__ import annotations

from types import SimpleNamespace as Arguments
from typing import Generic

from moonkiln._descriptor import Fields
from moonkiln._framework import Framework, T
from moonkiln._library import API
from moonkiln._operations import OPERATIONS, Operation, Options

INPUTS = """k v q positions cu_seqlens seqlens page_table batch_idx cu_seqlens_q q_norm k_norm cos sin
    rotary_positions k_scale v_scale"""
OPTIONS: Options = {"epsilon": float, "rotary_offset": int, "interleaved": bool, "one_query_position": bool}
FORMATS: Options = {"k_format": str, "v_format": str}
# An array that is updated cannot be absent, so each set of them is an operation.
NAMES = {
    ("k_cache",): "cache_append_k",
    ("k_cache", "v_cache"): "cache_append_kv",
    ("k_cache", "q_out"): "cache_append_qk",
    ("k_cache", "v_cache", "q_out"): "cache_append_qkv",
}


def format_constant(key: str, name: str | None) -> str:
    legal = [each.removeprefix("MK_CACHE_").lower() for each in API.constants if each.startswith("MK_CACHE_")]
    if name is not None and name not in legal:
        raise ValueError(f"{key} is {name!r}; it must be one of {', '.join(legal)}")
    return f"MK_CACHE_{(name or 'plain').upper()}"


def describe(a: Arguments) -> Fields:
    return vars(a) | {key: format_constant(key, getattr(a, key)) for key in FORMATS}


for updated, name in NAMES.items():
    OPERATIONS[name] = Operation("cache_append", f"{INPUTS} {'! '.join(updated)}!", OPTIONS | FORMATS, describe)
    OPERATIONS[name].name = name


class Appending(Generic[T]):
    def __init__(self, framework: Framework[T]) -> None:
        self.framework = framework

    def cache_append(
        self,
        k: T,
        v: T | None,
        k_cache: T,
        v_cache: T | None,
        positions: T,
        *,
        page_table: T | None = None,
        q: T | None = None,
        cos: T | None = None,
        sin: T | None = None,
        interleaved: bool = False,
        rotary_offset: int = 0,
        rotary_positions: T | None = None,
        one_query_position: bool = False,
        q_norm: T | None = None,
        k_norm: T | None = None,
        epsilon: float | None = None,
        cu_seqlens: T | None = None,
        cu_seqlens_q: T | None = None,
        seqlens: T | None = None,
        batch_idx: T | None = None,
        k_scale: T | None = None,
        v_scale: T | None = None,
        k_format: str | None = None,
        v_format: str | None = None,
    ) -> tuple[T, T | None, T | None]:
        """Stores token t of sequence b in row positions[b] + t of the caches. Gives k_cache, v_cache and the new q.

        k and v are [B, S, Hk, D], or with cu_seqlens [T, Hk, D]. The caches are [B, rows, Hk, D], or with page_table
        [pages, page size, Hk, D]; PyTorch updates them in place. A token that has no row in them is dropped.

        q_norm and k_norm [D] are the weights of an RMS norm of each head. cos and sin [positions, R / 2] then rotate R
        columns of q and k, by halves unless `interleaved`. An e4m3 cache gets k / k_scale and v / v_scale,
        and a uint8 one is quantised to its k_format or v_format, such as "q8_0"."""
        f = self.framework
        k, v, q = (None if each is None else f.autocast(each)[0] for each in (k, v, q))  # type: ignore[assignment]
        results = {"k_cache": k_cache, "v_cache": v_cache, "q_out": None if q is None else f.empty_like(q)}
        if k_cache is None:
            raise ValueError("k_cache is None; it must be a tensor")
        arrays = {"k": k, "v": v, "q": q, "positions": positions, "page_table": page_table, "batch_idx": batch_idx}
        arrays |= {"cu_seqlens": cu_seqlens, "cu_seqlens_q": cu_seqlens_q, "seqlens": seqlens}
        arrays |= {"q_norm": q_norm, "k_norm": k_norm, "cos": cos, "sin": sin, "rotary_positions": rotary_positions}
        arrays |= {"k_scale": k_scale, "v_scale": v_scale}
        options = {"epsilon": epsilon, "rotary_offset": rotary_offset, "k_format": k_format, "v_format": v_format}
        options |= {"interleaved": interleaved, "one_query_position": one_query_position}
        given = {name: array for name, array in results.items() if array is not None}
        found = dict(zip(given, f.run(NAMES[tuple(given)], arrays | given, options), strict=True))
        return found["k_cache"], found.get("v_cache"), found.get("q_out")
