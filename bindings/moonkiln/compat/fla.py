"""The gated delta rule and KDA under the names that flash-linear-attention gives them.

Each takes upstream's leading arguments by position, and these by keyword: cu_seqlens, use_gate_in_kernel, A_log,
dt_bias, lower_bound, use_beta_sigmoid_in_kernel, allow_neg_eigval and state_v_first."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from moonkiln.torch import gated_delta

__all__ = [
    "chunk_gated_delta_rule",
    "chunk_kda",
    "fused_recurrent_gated_delta_rule",
    "fused_recurrent_kda",
    "use_in_transformers",
]

Results = tuple[Tensor, Tensor | None]

# These only tell upstream how to compute the same result.
_HINTS = (
    "cu_seqlens_cpu",
    "chunk_indices",
    "chunk_size",
    "disable_recompute",
    "safe_gate",
    "use_graph",
    "max_num_seqs",
)
_LACKING = ("cp_context", "return_intermediate_states", "head_first", "gv")


def _run(
    tokens: list[Tensor],
    scale: float | None,
    state: Tensor | None,
    output_final_state: bool,
    normalize: bool,
    /,
    *,
    decode: bool,
    cu_seqlens: Tensor | None = None,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    lower_bound: float | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    **others: Any,
) -> Results:
    for name, value in others.items():
        if name not in _HINTS + _LACKING:
            raise TypeError(f"unexpected keyword argument '{name}'")
        if name in _LACKING and value is not None and value is not False:
            raise ValueError(f"{name} is not supported")
    if allow_neg_eigval and not use_beta_sigmoid_in_kernel:
        raise ValueError("allow_neg_eigval needs use_beta_sigmoid_in_kernel")
    if use_gate_in_kernel and A_log is None:
        raise ValueError("use_gate_in_kernel needs A_log")
    if cu_seqlens is not None:
        if tokens[0].shape[0] != 1:
            raise ValueError(f"q.shape[0] is {tokens[0].shape[0]}; with cu_seqlens it must be 1")
        tokens = [tensor.squeeze(0) for tensor in tokens]
    if state is not None:
        state = (state.mT if state_v_first else state).float()
    q, k, v, g, beta = tokens
    gates: dict[str, Any] = {"beta_limit": 1 + allow_neg_eigval} if use_beta_sigmoid_in_kernel else {}
    if use_gate_in_kernel:
        bias = None if dt_bias is None else dt_bias.reshape(g.shape[v.ndim - 2 :])
        gates |= {"a_log": A_log, "dt_bias": bias, "lower_bound": lower_bound}
    out, state = gated_delta(
        q, k, v, g, beta, state=state, cu_seqlens=cu_seqlens, normalize=normalize, scale=scale, decode=decode, **gates
    )
    final_state = (state.mT.contiguous() if state_v_first else state) if output_final_state else None
    return out if cu_seqlens is None else out[None], final_state


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **kwargs: Any,
) -> Results:
    common = (scale, initial_state, output_final_state, use_qk_l2norm_in_kernel)
    return _run([q, k, v, g, beta], *common, decode=False, **kwargs)


chunk_kda = chunk_gated_delta_rule  # the shape of g tells them apart


def fused_recurrent_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    gk: Tensor | None = None,
    gv: Tensor | None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **kwargs: Any,
) -> Results:
    if gk is not None and kwargs.get("use_gate_in_kernel"):
        raise ValueError("gk is not supported with use_gate_in_kernel")
    g = v.new_zeros(v.shape[:-1]) if g is None else g
    tokens = [q, k, v, g if gk is None else gk + g.float()[..., None], v.new_ones(g.shape) if beta is None else beta]
    return _run(tokens, scale, initial_state, output_final_state, use_qk_l2norm_in_kernel, decode=True, gv=gv, **kwargs)


def fused_recurrent_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **kwargs: Any,
) -> Results:
    common = (scale, initial_state, output_final_state, use_qk_l2norm_in_kernel)
    return _run([q, k, v, g, beta], *common, decode=True, A_log=A_log, dt_bias=dt_bias, **kwargs)


_IN_TRANSFORMERS: dict[str, Callable[..., Results]] = {
    "torch_chunk_gated_delta_rule": chunk_gated_delta_rule,
    "torch_recurrent_gated_delta_rule": fused_recurrent_gated_delta_rule,
    "chunk_kimi_delta_attention": chunk_kda,
    "recurrent_kimi_delta_attention": fused_recurrent_kda,
}
_FROM_TRANSFORMERS = ("g", "beta", "initial_state", "output_final_state", "use_qk_l2norm_in_kernel", "cu_seqlens")


def _for_transformers(function: Callable[..., Results]) -> Callable[..., Results]:
    """Its layers pass on all that the model was called with."""
    return lambda *args, **kwargs: function(*args, **{key: kwargs[key] for key in _FROM_TRANSFORMERS if key in kwargs})


def use_in_transformers(model: torch.nn.Module) -> None:
    """Makes the linear-attention layers of this model, and of all others of its family, call Moonkiln."""
    modules = {sys.modules[type(layer).__module__] for layer in model.modules()}
    found = [(module, name) for module in modules for name in _IN_TRANSFORMERS if name in vars(module)]
    if not found:
        raise ValueError(f"{type(model).__name__} has no layer that calls the gated delta rule or KDA")
    for module, name in found:
        setattr(module, name, _for_transformers(_IN_TRANSFORMERS[name]))
