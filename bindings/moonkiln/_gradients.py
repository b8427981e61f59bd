"""The gradients of the operations, for every framework."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from moonkiln import _patterns
from moonkiln._framework import Framework, dtype_name
from moonkiln._library import API, has_older_bundle
from moonkiln._operations import FP8, OPERATIONS

Gradients = dict[str, Any]
FIRST_HALF, KEEP, COPY = (API.constants[f"MK_THD_{name}"] for name in ("FIRST_HALF", "KEEP", "COPY"))


@dataclass
class Forward:
    """A call that has run."""

    arrays: Mapping[str, Any]
    options: Mapping[str, Any]
    results: Sequence[Any]  # those in KEPT_RESULTS
    needed: Collection[str]  # the arrays that want a gradient


def attention(f: Framework[Any], call: Forward, dout: Any, dlse: Any = None) -> Gradients:
    if call.options.get("unmerged"):
        raise RuntimeError("decode has no gradient with unmerged")
    if "v" not in call.arrays or "qv" in call.arrays:
        raise ValueError("attention has no gradient with qv, or without v")
    if dtype_name(call.arrays["k"]) == FP8:
        raise ValueError("attention has no gradient with e4m3; q, k and v must be all bf16 or all f16")
    if len(call.results) < 2:
        raise RuntimeError("this attention kept no LSE, as it was traced without gradients; trace it with them")
    out, lse = call.results
    is_plain = "pattern_tensors" not in call.options and "kv_num_blocks" not in call.arrays
    backward = "attention_backward" if is_plain else "pattern_attention_backward"
    options = {name: call.options.get(name) for name in OPERATIONS[backward].options}
    options["deterministic"] = options["deterministic"] or f.is_deterministic()
    given = {"dout": f.full(out, out.shape, 0) if dout is None else dout, "dlse": dlse, "out": out, "lse": lse}
    options["with_dmask"] = "mask" in call.needed
    learnt = [name for name in ("mask", *_patterns.TENSORS) if name in call.needed]  # their gradients come in f32
    if "pattern_gradients" in options:
        options["pattern_gradients"] = " ".join(name for name in learnt if name != "mask")
    names = ["q", "k", "v", *(["sinks"] if "sinks" in call.arrays else []), *learnt]
    found = dict(zip(names, f.run(backward, {**given, **call.arrays}, options), strict=True))
    found |= {name: f.cast(found[name], dtype_name(call.arrays[name])) for name in learnt}
    if "sinks" in found and call.arrays["sinks"].shape[0] == 1:  # one sink for all heads
        found["sinks"] = found["sinks"].sum()[None]
    return found


def merge(f: Framework[Any], call: Forward, dout: Any, dlse: Any) -> Gradients:
    outs, lses = call.arrays["outs"], call.arrays["lses"]
    out, lse = call.results
    dout = f.cast(f.full(out, out.shape, 0) if dout is None else dout, "float32")
    is_used = lses > -math.inf
    weights = f.where(is_used, f.exp(lses - lse), 0)
    pull = ((f.cast(outs, "float32") - f.cast(out, "float32")) * dout).sum(-1).swapaxes(-1, -2)
    return {
        "outs": f.cast(weights.swapaxes(-1, -2)[..., None] * dout, dtype_name(outs)),
        "lses": f.where(is_used, weights * (pull if dlse is None else pull + dlse), 0),
    }


def grouped_gemm(f: Framework[Any], call: Forward, dy: Any) -> Gradients:
    x, w, bias, weights, rows = (call.arrays.get(name) for name in ("x", "w", "bias", "token_weights", "x_rows"))
    assert x is not None
    if dtype_name(x) != dtype_name(dy):
        raise ValueError("grouped_gemm has no gradient in e4m3")
    groups = {name: call.arrays.get(name) for name in ("sizes", "offsets")}
    narrow = dtype_name(w)  # dw takes no f32
    weighted = f.cast(dy if weights is None else dy * weights[:, None], narrow)
    if rows is not None:
        rows = rows.clip(0, x.shape[0] - 1)  # entries past the last group may hold anything
    found = {}
    if "x" in call.needed:
        (found["x"],) = f.run("grouped_gemm_dx", {"y": dy, "w": w, "token_weights": weights, **groups}, {})
        if rows is not None:  # the kernel's own scatter would round at each term, and in no fixed order
            found["x"] = f.cast(f.sum_into(x.shape[0], rows, found["x"]), dtype_name(x))
    if "w" in call.needed:
        x = f.cast(x, narrow)
        gathered = {"x": x[rows]} if rows is not None and has_older_bundle() else {"x": x, "x_rows": rows}
        (found["w"],) = f.run("grouped_gemm_dw", {"y": weighted, **gathered, **groups}, {})
    if "bias" in call.needed:  # the bias is the weight of a column of ones; eight of them make an aligned row
        (sums,) = f.run("grouped_gemm_dw", {"y": weighted, "x": f.full(w, (dy.shape[0], 8), 1), **groups}, {})
        found["bias"] = f.cast(sums[..., 0], dtype_name(bias))
    if "token_weights" in call.needed:
        (plain,) = f.run("grouped_gemm", {**call.arrays, "token_weights": None}, call.options)
        found["token_weights"] = f.where(plain != 0, f.cast(plain, "float32") * dy, 0).sum(-1)
    return found


def route(f: Framework[Any], call: Forward, *incoming: Any) -> Gradients:
    offsets, _, choices, _ = call.results
    in_a_group = f.full(choices, choices.shape, 1).cumsum(0) <= offsets[-1]
    sums = f.sum_into(choices.shape[0], choices, f.where(in_a_group, incoming[-1], 0))
    return {"weights": sums.reshape(call.arrays["weights"].shape)}


def read_half(f: Framework[Any], call: Forward, dhalf: Any) -> Gradients:
    arrays = {
        "out": f.full(dhalf, call.arrays["input"].shape, 0),
        "input": dhalf,
        "cu_seqlens": call.arrays["cu_seqlens"],
    }
    first, second = (COPY, KEEP) if call.options["part"] == FIRST_HALF else (KEEP, COPY)
    return {"input": f.run("thd_correct_grad", arrays, {"first_half": first, "second_half": second})[0]}


def undone_by(inverse: str) -> Callable[..., Gradients]:
    return lambda f, call, dout: {"input": f.run(inverse, {**call.arrays, "input": dout}, call.options)[0]}


GRADIENTS: dict[str, Callable[..., Gradients]] = {
    "attention": attention,
    "pattern_attention": attention,
    "decode": attention,
    "block_mask": lambda f, call, *incoming: dict.fromkeys(call.needed),  # it gives only integers
    "merge": merge,
    "grouped_gemm": grouped_gemm,
    "route": route,
    "thd_read_half": read_half,
    "thd_to_rank_order": undone_by("thd_to_sequence_order"),
    "thd_to_sequence_order": undone_by("thd_to_rank_order"),
}
# The results that each gradient reads.
KEPT_RESULTS = dict.fromkeys(("attention", "pattern_attention", "decode", "merge", "route"), slice(None))
KEPT_RESULTS |= {"moe": slice(1, None), "router": slice(1)}


def kept_results(name: str, results: Sequence[Any]) -> Sequence[Any]:
    return results[KEPT_RESULTS.get(name, slice(0))]


def gradients(f: Framework[Any], name: str, call: Forward, incoming: Sequence[Any]) -> Gradients:
    """Those of the needed arrays, by name. An incoming gradient of None is zero."""
    if name not in GRADIENTS:
        raise RuntimeError(f"Moonkiln's {name} has no gradient")
    if all(gradient is None for gradient in incoming):
        return {}
    found = GRADIENTS[name](f, call, *incoming)
    names = _patterns.tensor_names(call.options)
    if lacking := [names.get(array, array) for array in call.needed if array not in found]:
        raise ValueError(f"Moonkiln's {name} has no gradient for {', '.join(lacking)}")
    return {array: found[array] for array in call.needed}
