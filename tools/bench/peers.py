"""Reaches the peers' own Python interfaces. Those outside PyTorch take part only where they are installed."""

from __future__ import annotations

import importlib
from functools import cache
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

SDPA_BACKENDS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "fa2": SDPBackend.FLASH_ATTENTION}
MODULES = {
    "fa3": "flash_attn_interface",
    "fa4": "flash_attn.cute",
    "flashmla": "flash_mla",
    "deepgemm": "deep_gemm",
    "fla": "fla.ops.gated_delta_rule",
    "sonicmoe": "sonicmoe",
}


@cache
def module_of(peer: str) -> Any:
    """None if it is not installed."""
    try:
        return importlib.import_module(MODULES[peer])
    except ImportError:
        return None


def installed(*peers: str) -> list[str]:
    return [peer for peer in peers if module_of(peer)]


def sdpa(
    peer: str, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool = False, dropout: float = 0
) -> torch.Tensor:
    """One of PyTorch's back ends, on [batch, seq, heads, dim]."""
    with sdpa_kernel(SDPA_BACKENDS[peer]):
        return torch.nn.functional.scaled_dot_product_attention(
            *(tensor.transpose(1, 2) for tensor in (q, k, v)),
            dropout_p=dropout,
            is_causal=causal,
            enable_gqa=q.shape[2] != k.shape[2],
        ).transpose(1, 2)


def sonicmoe_layer(
    top: int, x: torch.Tensor, w_router: torch.Tensor, w_up: torch.Tensor, w_down: torch.Tensor
) -> torch.Tensor:
    """A SwiGLU layer with its router. SonicMoE wants the experts as the last axis, but as the longest stride."""
    weights = {"w1": w_up.permute(1, 2, 0), "w2": w_down.permute(1, 2, 0), "b1": None, "b2": None}
    y: torch.Tensor = module_of("sonicmoe").moe_TC_softmax_topk_layer(
        x,
        w_router,
        **weights,
        K=top,
        stream_id=torch.cuda.current_stream().cuda_stream,
        is_inference_mode_enabled=not x.requires_grad,
        concat_layout=True,  # the gate's rows come first
    )[0]
    return y
