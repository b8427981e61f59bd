"""The C calls of the gated delta rule and its convolution, described as in _operations, and their gradients."""

from __future__ import annotations

from types import SimpleNamespace as Arguments
from typing import Any

from moonkiln._descriptor import Fields, Result
from moonkiln._framework import Framework, dtype_name
from moonkiln._gradients import GRADIENTS, Forward, Gradients
from moonkiln._operations import Options, like, operation, taken

RULE = "q k v g beta cu_seqlens a_log dt_bias"
OPTIONS: Options = {"normalize": bool, "scale": float, "lower_bound": float, "beta_limit": float}
CONV = "x weight bias cu_seqlens"
POOL = " slots final_slots state! out!"


def sequences(a: Arguments, tokens: Any) -> list[Any]:
    return [max(size - 1, 0) for size in a.cu_seqlens.shape[:1]] if a.cu_seqlens else tokens.shape[:1]


def fill(a: Arguments) -> float | None:
    return 0 if a.cu_seqlens else None


def states(a: Arguments) -> Result:
    return Result((*sequences(a, a.q), *a.v.shape[-2:-1], *a.q.shape[-1:], *a.v.shape[-1:]), "float32")


def rule_inputs(a: Arguments) -> Fields:
    return taken(a, f"{RULE} state {' '.join(OPTIONS)}") | {"has_scale": a.scale is not None}


def in_pool(a: Arguments) -> Fields:
    return taken(a, "slots final_slots out") | {"final_state": a.state}


@operation("gated_delta", RULE + " state", **OPTIONS)
def gated_delta(a: Arguments) -> Fields:
    return rule_inputs(a) | {"out": like(a.v, fill(a)), "final_state": states(a)}


@operation("gated_delta_decode", RULE + " state", **OPTIONS)
def gated_delta_decode(a: Arguments) -> Fields:
    return rule_inputs(a) | {"out": like(a.v, fill(a)), "final_state": states(a)}


@operation("gated_delta", RULE + POOL, **OPTIONS)
def gated_delta_in_pool(a: Arguments) -> Fields:
    return rule_inputs(a) | in_pool(a)


@operation("gated_delta_decode", RULE + POOL, **OPTIONS)
def gated_delta_decode_in_pool(a: Arguments) -> Fields:
    return rule_inputs(a) | in_pool(a)


@operation("gated_delta_backward", f"dout dfinal_state {RULE} state", **OPTIONS)
def gated_delta_backward(a: Arguments) -> Fields:
    return taken(a, "dout dfinal_state") | {
        "forward": rule_inputs(a),
        "dq": like(a.q, fill(a)),
        "dk": like(a.k, fill(a)),
        "dv": like(a.v, fill(a)),
        "dg": Result(a.g.shape, "float32", fill=fill(a)),
        "dbeta": Result(a.beta.shape, "float32", fill=fill(a)),
        "dstate": a.state and states(a),
    }


@operation("causal_conv", CONV + " state", silu=bool)
def causal_conv(a: Arguments) -> Fields:
    rows = a.state.shape[-1:] if a.state else [max(width - 1, 0) for width in a.weight.shape[-1:]]
    final_state = Result((*sequences(a, a.x), *a.x.shape[-1:], *rows), a.x.dtype)
    return taken(a, CONV + " state silu") | {"out": like(a.x, fill(a)), "final_state": final_state}


@operation("causal_conv", CONV + POOL, silu=bool)
def causal_conv_in_pool(a: Arguments) -> Fields:
    return taken(a, CONV + " state silu") | in_pool(a)


def rate_gradient(f: Framework[Any], call: Forward, dg: Any) -> Any:
    """That of a_log, for each element of g. It scales the activation's input if that is bounded, else its output."""
    x = f.cast(call.arrays["g"], "float32") + call.arrays.get("dt_bias", 0)
    if not call.options["lower_bound"]:
        x = x.clip(min=-20)  # below which the ratio is 1
        x = f.softplus(x) * (1 + f.exp(-x))  # softplus, over its derivative
    return f.where(dg != 0, dg * x, 0)


def rule_gradients(f: Framework[Any], call: Forward, dout: Any, dfinal_state: Any) -> Gradients:
    arrays, v = call.arrays, call.arrays["v"]
    incoming = {"dout": f.full(v, v.shape, 0) if dout is None else dout, "dfinal_state": dfinal_state}
    results = f.run("gated_delta_backward", {**incoming, **arrays}, call.options)
    found = dict(zip(("q", "k", "v", "g", "beta", "state"), results, strict=False))
    token_axes = tuple(range(v.ndim - 2))
    if "dt_bias" in call.needed:
        found["dt_bias"] = found["g"].sum(token_axes)
    if "a_log" in call.needed:
        found["a_log"] = rate_gradient(f, call, found["g"]).sum(token_axes).reshape(v.shape[-2], -1).sum(-1)
    return found | {name: f.cast(found[name], dtype_name(arrays[name])) for name in ("g", "beta")}


GRADIENTS.update(gated_delta=rule_gradients, gated_delta_decode=rule_gradients)
