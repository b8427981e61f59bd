"""A whole layer of experts and its router, for every framework: the C calls, their gradients and the functions."""

from __future__ import annotations

import math
from types import SimpleNamespace as Arguments
from typing import Any, Generic, NamedTuple

from moonkiln._descriptor import Fields, Result, Transposed
from moonkiln._framework import Framework, T
from moonkiln._gradients import GRADIENTS, Forward, Gradients
from moonkiln._operations import Options, like, operation, taken
from moonkiln._quantized import as_bytes, constant

DIFFERENTIABLE = ("x", "weights", "w_up", "w_down", "up_bias", "down_bias")  # in the order of their gradients
MATRICES = ("w_up", "w_down")
LAYER = " ".join([*DIFFERENTIABLE, "experts"])
LAYER_OPTIONS: Options = {"activation": str, "limit": float, "alpha": float, "first_expert": int, "interleaved": bool}
SCORINGS = ("softmax", "sigmoid", "sqrt_softplus")
ROUTER_OPTIONS: Options = {
    "top": int,
    "scoring": str,
    "groups": int,
    "top_groups": int,
    "scale": float,
    "normalize": bool,
}


def layer_inputs(a: Arguments) -> Fields:
    fields = taken(a, " ".join([LAYER, *LAYER_OPTIONS]))
    return fields | {name: Transposed(fields[name]) for name in MATRICES if a.transposed}


@operation("moe", LAYER, **LAYER_OPTIONS, transposed=bool, for_gradient=bool)
def moe(a: Arguments) -> Fields:
    kept = (math.prod(a.experts.shape), *(a.w_up.shape[2:3] if a.transposed else a.w_up.shape[1:2]))
    return layer_inputs(a) | {"y": like(a.x), "pre_activations": Result(kept, a.x.dtype) if a.for_gradient else None}


@operation("moe", LAYER + " up_scale down_scale", **LAYER_OPTIONS, transposed=bool, format=str, power_of_two=bool)
def quantized_moe(a: Arguments) -> Fields:
    fields = {"format": constant("format", a.format), "power_of_two": a.power_of_two, "y": like(a.x)}
    return layer_inputs(a) | fields | {"up_scale": as_bytes(a.up_scale), "down_scale": as_bytes(a.down_scale)}


@operation("moe_backward", "dy pre_activations " + LAYER, **LAYER_OPTIONS, transposed=bool, wanted=str)
def moe_backward(a: Arguments) -> Fields:
    fields: Fields = {"forward": layer_inputs(a) | taken(a, "pre_activations"), "dy": a.dy}
    for name in a.wanted.split():
        gradient = like(getattr(a, name))
        fields[f"d{name}"] = Transposed(gradient) if a.transposed and name in MATRICES else gradient
    return fields


def router_inputs(a: Arguments) -> Fields:
    return taken(a, " ".join(["logits", *ROUTER_OPTIONS])) | {"scoring": f"MK_SCORING_{a.scoring.upper()}"}


@operation("router", "logits choice_bias", **ROUTER_OPTIONS)
def router(a: Arguments) -> Fields:
    shape = (*a.logits.shape[:1], a.top)
    results = {"experts": Result(shape, "int32"), "weights": Result(shape, "float32")}
    return router_inputs(a) | {"bias": a.choice_bias} | results


@operation("router_backward", "logits experts dweights", **ROUTER_OPTIONS)
def router_backward(a: Arguments) -> Fields:
    return {"forward": router_inputs(a) | taken(a, "experts"), "dweights": a.dweights, "dlogits": like(a.logits)}


def moe_gradients(f: Framework[Any], call: Forward, dy: Any, *_: Any) -> Gradients:
    if not call.results:
        raise RuntimeError("this moe kept no pre-activations, as it was traced without gradients; trace it with them")
    wanted = [name for name in DIFFERENTIABLE if name in call.needed]
    arrays = {"dy": dy, "pre_activations": call.results[0], **call.arrays}
    options = {name: call.options.get(name) for name in (*LAYER_OPTIONS, "transposed")} | {"wanted": " ".join(wanted)}
    return dict(zip(wanted, f.run("moe_backward", arrays, options), strict=True))


def router_gradients(f: Framework[Any], call: Forward, _: Any, dweights: Any) -> Gradients:
    logits, bias = call.arrays["logits"], call.arrays.get("choice_bias")
    found = {"choice_bias": f.full(bias, bias.shape, 0)} if bias is not None and "choice_bias" in call.needed else {}
    arrays = {"logits": logits, "experts": call.results[0], "dweights": dweights}
    return found | {"logits": f.run("router_backward", arrays, call.options)[0]}


GRADIENTS.update(moe=moe_gradients, router=router_gradients)


class Choices(NamedTuple):
    """Each token's C experts, best first."""

    experts: Any  # int32 [T, C]
    weights: Any  # float32 [T, C]


class Experts(Generic[T]):
    def __init__(self, framework: Framework[T]) -> None:
        self.framework = framework

    def moe(
        self,
        x: T,
        w_up: T,
        w_down: T,
        experts: T,
        weights: T,
        *,
        activation: str = "swiglu",
        limit: float = 0.0,
        alpha: float = 0.0,
        up_bias: T | None = None,
        down_bias: T | None = None,
        interleaved: bool = False,
        transposed: bool = False,
        first_expert: int = 0,
        format: str = "plain",
        up_scale: T | None = None,
        down_scale: T | None = None,
        power_of_two: bool = False,
    ) -> T:
        """The sum, over each token's choices, of weight * (w_down activation(w_up x + up_bias) + down_bias).

        Args:
            x: [T, D], in bf16 or f16. The result is like it.
            w_up: [G, 2 I, D], the gate's rows first; [G, I, D] if the activation has no gate.
            w_down: [G, D, I].
            experts, weights: [T, C]: each token's choices. One that names none of the G experts adds nothing.
            activation: swiglu, geglu, clamped_swiglu, capped_swiglu, oss_swiglu or relu2.
            limit: Where the activation clamps; those that do must be given it.
            alpha: The slope of oss_swiglu's sigmoid; 0 means 1.702.
            up_bias, down_bias: One for each row of w_up, and of w_down.
            interleaved: The gate has w_up's even rows, and the up projection its odd ones.
            transposed: The last two axes of w_up and of w_down are swapped.
            first_expert: The id of w_up[0], for expert parallelism.
            format: With fp8_block the weights are e4m3, and the layer quantises each product's x. With any other but
                plain they are what pack_weights made. Neither has a gradient.
            up_scale, down_scale: For fp8_block: a scale for each 128 x 128 block of w_up, and of w_down.
            power_of_two: For fp8_block, as in quantize.
        """
        given = {"x": x, "w_up": w_up, "w_down": w_down, "up_bias": up_bias, "down_bias": down_bias}
        floats = {name: array for name, array in given.items() if array is not None}
        arrays = dict(zip(floats, self.framework.autocast(*floats.values()), strict=True))
        arrays |= {"experts": experts, "weights": weights}
        options = {"activation": activation, "limit": limit, "alpha": alpha, "first_expert": first_expert}
        options |= {"interleaved": interleaved, "transposed": transposed}
        if format != "plain" or up_scale is not None or down_scale is not None or power_of_two:
            options |= {"format": format, "power_of_two": power_of_two}
            scales = {"up_scale": up_scale, "down_scale": down_scale}
            return self.framework.run("quantized_moe", {**arrays, **scales}, options)[0]
        options["for_gradient"] = self.framework.records_gradient(*arrays.values())
        return self.framework.run("moe", arrays, options)[0]

    def router(
        self,
        logits: T,
        top: int,
        *,
        scoring: str = "softmax",
        bias: T | None = None,
        groups: int = 0,
        top_groups: int = 0,
        normalize: bool = False,
        scale: float = 1.0,
    ) -> Choices:
        """Each token's `top` best experts, and their scores as weights.

        Args:
            logits: [T, G], in f32, bf16 or f16.
            scoring: softmax, sigmoid or sqrt_softplus.
            bias: [G], added to the scores for choosing only.
            groups, top_groups: Choose from the top_groups best of `groups` equal spans of experts, which are ranked by
                the sum of their two best.
            normalize: Divide the chosen scores by their sum.
            scale: Multiplies the weights last.
        """
        if scoring not in SCORINGS:
            raise ValueError(f"scoring is {scoring!r}; it must be one of {', '.join(SCORINGS)}")
        if scale == 0:  # which would mean 1 in C
            raise ValueError("scale is 0; it must not be")
        options = {"top": top, "scoring": scoring, "groups": groups, "top_groups": top_groups}
        options |= {"scale": scale, "normalize": normalize}
        return Choices(*self.framework.run("router", {"logits": logits, "choice_bias": bias}, options))
