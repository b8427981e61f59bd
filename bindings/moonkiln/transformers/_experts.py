"""Runs the experts of a Transformers model: as one fused layer if its activation is known, and otherwise in parts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import moonkiln.torch as mk

SILU = ("SiLU", "SiLUActivation")
# By the class of the module's act_fn.
GATED = dict.fromkeys(SILU, "swiglu") | dict.fromkeys(("GELUTanh", "NewGELUActivation"), "geglu")
UNGATED = {"ReLUSquaredActivation": "relu2"}
# By the class that defines _apply_gate: the activation, and the attributes that hold its limit and alpha.
OWN_GATES = {
    "DeepseekV4Experts": ("clamped_swiglu", "limit", None),
    "Glm5NextTextExperts": ("clamped_swiglu", "swiglu_limit", None),
    "HYV4Experts": ("clamped_swiglu", "swiglu_limit", None),
    "GptOssExperts": ("oss_swiglu", "limit", "alpha"),
    "OpenAIPrivacyFilterExperts": ("oss_swiglu", "limit", "alpha"),
    "MiniMaxM3VLExperts": ("oss_swiglu", "swiglu_limit", "swiglu_alpha"),
}


@torch.compiler.assume_constant_result
def owner_of_gate(kind: Any) -> str:
    """The class that defines its _apply_gate; empty if that is Transformers' default."""
    gate = kind._apply_gate.__qualname__
    return "" if gate == "_default_apply_gate" else gate.removesuffix("._apply_gate")


def activation_of(module: Any) -> dict[str, Any] | None:
    """As moe's arguments; None if it is none of ours."""
    function = type(module.act_fn).__name__ if hasattr(module, "act_fn") else SILU[0]
    owner = owner_of_gate(type(module))
    if "_apply_gate" in vars(module):  # patched
        return None
    if not module.has_gate:
        return {"activation": UNGATED[function]} if function in UNGATED else None
    if not owner:
        return {"activation": GATED[function]} if function in GATED else None
    if owner not in OWN_GATES or function not in SILU:
        return None
    name, limit, alpha = OWN_GATES[owner]
    numbers = {"limit": getattr(module, limit), "alpha": getattr(module, alpha) if alpha else 0.0}
    return {"activation": name, "interleaved": not module.is_concatenated, **numbers}


def around_activation(
    module: Any, x: Tensor, experts: Tensor, weights: Tensor, product: Callable[..., Tensor]
) -> Tensor:
    """The layer in parts, with the module's own activation. `product` takes rows, whether they are for the down
    projection, and grouped_gemm's options."""
    rows = mk.route(experts, len(module.down_proj), weights)
    h = product(x, False, offsets=rows.offsets, x_rows=rows.tokens)
    h = module._apply_gate(h) if module.has_gate else module.act_fn(h)
    y = product(h, True, offsets=rows.offsets, token_weights=rows.token_weights)
    return torch.zeros_like(x, dtype=torch.float32).index_add_(0, rows.tokens, y.float())


def in_parts(module: Any, x: Tensor, experts: Tensor, weights: Tensor, tensors: dict[str, Any]) -> Tensor:
    def product(rows: Tensor, is_down: bool, **options: Any) -> Tensor:
        w, bias = (tensors[name] for name in (("w_down", "down_bias") if is_down else ("w_up", "up_bias")))
        return mk.grouped_gemm(rows, w.mT if module.is_transposed else w, bias=bias, **options)

    return around_activation(module, x, experts, weights, product)


def experts_forward(module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    first = "gate_up_proj" if module.has_gate else "up_proj"
    tensors = {
        "w_up": getattr(module, first),
        "w_down": module.down_proj,
        "up_bias": getattr(module, f"{first}_bias") if module.has_bias else None,
        "down_bias": module.down_proj_bias if module.has_bias else None,
    }
    activation = activation_of(module)
    if activation is None or any(size % 8 for size in module.down_proj.shape[1:]):
        y = in_parts(module, hidden_states, top_k_index, top_k_weights, tensors)
    else:
        choices = {"experts": top_k_index, "weights": top_k_weights}
        y = mk.moe(hidden_states, **tensors, **choices, **activation, transposed=module.is_transposed)
    return y.to(hidden_states.dtype)
