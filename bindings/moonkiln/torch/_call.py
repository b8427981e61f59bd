"""Calls an operation by the fields of its C descriptor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from moonkiln._own import names_in, own_operation
from moonkiln.torch._launch import ordinal_of, prepare


@torch.compiler.disable
def call(operation: str, /, *, returns: str | Sequence[str] = (), **fields: Any) -> Any:
    """Runs mk_<operation>, which a bundle given to load_bundle may declare, with these fields in its descriptor.

    The fields that `returns` names are allocated as the plan's outputs, in order. One name gives a tensor, and a list
    of them a tuple. No tensor is ever copied, so the operation may also write to one that is passed."""
    tensors = {name: value for name, value in fields.items() if isinstance(value, torch.Tensor)}
    options = {name: value for name, value in fields.items() if name not in tensors}
    if not tensors:
        raise ValueError(f"no field of {operation} is a tensor, so the call has no device")
    for name, tensor in tensors.items():
        if tensor.requires_grad and torch.is_grad_enabled():
            raise ValueError(f"{name} requires a gradient, and call gives none; use it in a torch.autograd.Function")
    described = own_operation(
        operation, " ".join(f"{name}!" for name in tensors), names_in(returns), ordinal_of(tensors)
    )
    results = prepare(described, tensors, options).launch([*tensors.values()])
    return results[0] if isinstance(returns, str) else results
