"""Converts the small tensors that users hold in another dtype than the kernels', and advises on the large ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from moonkiln._descriptor import Array
from moonkiln._framework import Framework, dtype_name

INT32_MAX = 2**31 - 1
INDICES = """cu_seqlens cu_seqlens_q cu_seqlens_k seqlens seqlens_q seqlens_k page_table batch_idx start end
    leftpad_k shared_prefix slots final_slots experts sizes offsets x_rows y_rows positions rotary_positions
    indices lengths extra_indices extra_lengths"""
FACTORS = """sinks alibi_slopes q_scale k_scale v_scale x_scale w_scale weights token_weights choice_bias
    up_scale down_scale global_scale global_divisor a_log dt_bias"""

# An argument that has this dtype needs no further look.
USUAL = dict.fromkeys(INDICES.split(), "int32") | dict.fromkeys(FACTORS.split(), "float32") | {"mask": "bfloat16"}


def converted(f: Framework[Any], name: str, array: Any) -> Any:
    """Any dtype that has no meaning for this argument stays, and is refused."""
    usual, dtype = USUAL.get(name), dtype_name(array)
    if name == "mask" and dtype == "bool":
        return f.where(array, f.cast(f.full(array, (), 0), "bfloat16"), float("-inf"))
    if name == "mask" and dtype == "float64":
        return f.cast(array, "float32")
    if usual == "int32" and dtype == "int64":  # what is out of range must not wrap into it
        return f.cast(array.clip(-INT32_MAX, INT32_MAX), usual)
    if usual == "int32" and dtype in ("int8", "uint8", "int16", "uint16", "uint32"):
        return f.cast(array, usual)
    if usual == "float32" and dtype in ("bfloat16", "float16", "float64"):
        return f.cast(array, usual)
    return array


def with_advice(refusal: ValueError, arrays: Mapping[str, Array]) -> ValueError:
    """Rounding these to 16 bits would change the result, so that is left to the user."""
    wide = [
        name
        for name in ("q", "k", "v", "x", "w", "w_up", "w_down")
        if name in arrays and arrays[name].dtype in ("float32", "float64")
    ]
    if not wide or "dtype" not in str(refusal):
        return refusal
    return ValueError(f"{refusal}. Cast {', '.join(wide)} to bfloat16 or float16; torch.autocast does so for float32")
