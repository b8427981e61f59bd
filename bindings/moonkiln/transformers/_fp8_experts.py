"""Runs the experts of a Transformers model that was loaded with FineGrainedFP8Config."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import moonkiln.torch as mk
from moonkiln._quantized import BLOCK
from moonkiln.transformers._experts import GATED, SILU, UNGATED, around_activation, owner_of_gate

Weights = tuple[Tensor, Tensor | None]


def format_of(module: Any) -> str:
    if module.activation_scheme != "dynamic":
        raise ValueError(f"activation_scheme is {module.activation_scheme!r}; Moonkiln's experts take only 'dynamic'")
    if module.down_proj.dtype == torch.int8:
        return "mxfp4"
    if module.block_size is not None and tuple(module.block_size) != (BLOCK, BLOCK):
        raise ValueError(f"weight_block_size is {module.block_size}; Moonkiln's experts take only {BLOCK} x {BLOCK}")
    return "fp8" if module.block_size is None else "fp8_block"


@torch.compiler.disable
def packed(module: Any, name: str, format: str) -> Tensor:
    """Kept beside the module's own weights until those change."""
    codes, scales = getattr(module, name), getattr(module, f"{name}_scale_inv")
    source = [(tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version) for tensor in (codes, scales)]
    kept = vars(module).setdefault("_moonkiln_packed", {})
    if name not in kept or kept[name][0] != source:
        rows = scales.detach().repeat_interleave(codes.shape[1] // scales.shape[1], 1)  # a gate has its own scale
        kept[name] = source, mk.pack_weights(codes.detach(), rows, format=format)
    return kept[name][1]


def weights_of(module: Any, name: str, format: str) -> Weights:
    if format != "fp8_block":
        return packed(module, name, format), None
    return getattr(module, name).detach(), getattr(module, f"{name}_scale_inv").detach()


def activation_of(module: Any) -> dict[str, Any] | None:
    """As moe's arguments; None if it is none of ours."""
    function = type(module.act_fn).__name__
    if not module.has_gate:
        return {"activation": UNGATED[function]} if function in UNGATED else None
    if "_apply_gate" in vars(module) or owner_of_gate(type(module)) != "FP8Experts":
        return None
    if module.swiglu_alpha is not None:
        return {"activation": "oss_swiglu", "limit": module.swiglu_limit, "alpha": module.swiglu_alpha}
    if module.limit is not None:
        return {"activation": "clamped_swiglu", "limit": module.limit} if function in SILU else None
    return {"activation": GATED[function]} if function in GATED else None


def fp8_experts_forward(module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    format, fused = format_of(module), activation_of(module)
    has_blocks = format == "fp8_block"
    power_of_two = has_blocks and module.down_proj_scale_inv.element_size() == 1  # scale_fmt is ue8m0
    up = weights_of(module, "gate_up_proj" if module.has_gate else "up_proj", format)
    down = weights_of(module, "down_proj", format)
    x = hidden_states if hidden_states.dtype == torch.float16 else hidden_states.bfloat16()
    units = up[0].shape[1] // (2 if module.has_gate else 1)

    if fused and units % BLOCK == 0 and not (has_blocks and x.dtype == torch.float16):
        fused |= {"format": format, "up_scale": up[1], "down_scale": down[1], "power_of_two": power_of_two}
        return mk.moe(x, up[0], down[0], top_k_index, top_k_weights, **fused).to(hidden_states.dtype)

    def product(rows: Tensor, is_down: bool, **options: Any) -> Tensor:
        w, w_scale = down if is_down else up
        codes, x_scale = mk.quantize(rows, power_of_two=power_of_two) if has_blocks else (rows, None)
        return mk.grouped_gemm(codes, w, format=format, x_scale=x_scale, w_scale=w_scale, **options)

    return around_activation(module, x, top_k_index, top_k_weights, product).to(hidden_states.dtype)
