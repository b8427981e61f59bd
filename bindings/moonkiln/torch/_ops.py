"""Registers each operation as torch.ops.moonkiln.NAME, and routes calls to it or, in plain eager code, around it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from moonkiln._descriptor import Array, results_in
from moonkiln._framework import dtype_name
from moonkiln._gradients import NEEDS_RESULTS, Forward, gradients
from moonkiln._operations import OPERATIONS, Operation
from moonkiln.torch._launch import Tensors, launch

SCHEMA_TYPES = {bool: "bool", int: "SymInt", float: "float"}
AUTOCAST_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def save(ctx: Any, name: str, tensors: Tensors, options: Mapping[str, Any], results: Sequence[Tensor]) -> None:
    ctx.operation, ctx.names, ctx.options = name, list(tensors), options
    ctx.needed = [name for name, tensor in tensors.items() if tensor.requires_grad]
    ctx.save_for_backward(*tensors.values(), *(results if name in NEEDS_RESULTS else ()))
    ctx.set_materialize_grads(False)


def differentiate(ctx: Any, incoming: Sequence[Tensor | None]) -> dict[str, Tensor]:
    saved = ctx.saved_tensors
    call = Forward(dict(zip(ctx.names, saved, strict=False)), ctx.options, saved[len(ctx.names) :], ctx.needed)
    return gradients(PYTORCH, ctx.operation, call, incoming)


def schema_of(operation: Operation) -> str:
    tensors = [
        f"Tensor(a{index}!) {name}" if name in operation.updated else f"Tensor? {name}"
        for index, name in enumerate(operation.arrays)
    ]
    options = [f"{SCHEMA_TYPES[kind]}? {name}" for name, kind in operation.options.items()]
    return f"({', '.join(tensors + options)}) -> {'()' if operation.updated else 'Tensor[]'}"


def register(operation: Operation) -> Any:
    def by_name(arguments: Sequence[Any]) -> tuple[Tensors, dict[str, Any]]:
        tensors = {
            name: tensor for name, tensor in zip(operation.arrays, arguments, strict=False) if tensor is not None
        }
        return tensors, dict(zip(operation.options, arguments[len(operation.arrays) :], strict=True))

    def real(*arguments: Any) -> list[Tensor] | None:
        return launch(operation, *by_name(arguments)) or None

    def fake(*arguments: Any) -> list[Tensor] | None:
        tensors, options = by_name(arguments)
        arrays = {name: Array(tuple(tensor.shape), dtype_name(tensor)) for name, tensor in tensors.items()}
        first, results = next(iter(tensors.values())), results_in(operation.fields(arrays, options))
        return [first.new_empty(result.shape, dtype=getattr(torch, result.dtype)) for result in results] or None

    def setup_context(ctx: Any, inputs: Sequence[Any], output: list[Tensor]) -> None:
        save(ctx, operation.name, *by_name(inputs), output)

    def backward(ctx: Any, incoming: list[Tensor | None]) -> tuple[Tensor | None, ...]:
        found = differentiate(ctx, incoming)
        return tuple(found.get(name) for name in operation.absent)

    op = torch.library.custom_op(
        f"moonkiln::{operation.name}", real, mutates_args=operation.updated, schema=schema_of(operation)
    )
    op.register_fake(fake)
    if not operation.updated:
        op.register_autograd(backward, setup_context=setup_context)
    return getattr(torch.ops.moonkiln, operation.name).default


OPS = {name: register(operation) for name, operation in OPERATIONS.items()}


class Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Operation, Tensors, Mapping[str, Any]], *_: Tensor) -> tuple[Tensor, ...]:
        operation, tensors, options = call
        results = launch(operation, tensors, options)
        save(ctx, operation.name, tensors, options, results)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *map(differentiate(ctx, incoming).get, ctx.names)


def is_watched(tensors: Iterable[Tensor]) -> bool:
    """Whether anything in PyTorch needs to see the op. The dispatcher costs more host time than all the rest."""
    if torch.compiler.is_compiling():
        return True
    for tensor in tensors:
        if type(tensor) not in PLAIN_TYPES or tensor.is_meta:
            return True
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


class PyTorch:
    def run(self, name: str, arrays: Mapping[str, Tensor | None], options: Mapping[str, Any]) -> list[Tensor]:
        operation = OPERATIONS[name]
        tensors = {key: tensor for key, tensor in arrays.items() if tensor is not None}
        if operation.updated and torch.is_grad_enabled() and any(t.requires_grad for t in tensors.values()):
            raise RuntimeError(f"Moonkiln's {name} works in place and has no gradient; call it under torch.no_grad()")
        if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(t)[1] is not None for t in tensors.values()):
            raise RuntimeError(f"Moonkiln's {name} has no forward-mode derivative")
        if operation.updated or is_watched(tensors.values()):
            arguments = [tensors.get(key) for key in operation.arrays] + [options.get(key) for key in operation.options]
            results = OPS[name](*arguments)
            return [tensors[key] for key in operation.updated] if operation.updated else results
        if torch.is_grad_enabled():
            for tensor in tensors.values():
                if tensor.requires_grad:
                    return list(Eager.apply((operation, tensors, options), *tensors.values()))
        return launch(operation, tensors, options)

    def autocast(self, *arrays: Tensor) -> tuple[Tensor, ...]:
        device = "cuda" if arrays[0].is_cuda else "cpu"
        if not torch.is_autocast_enabled(device):
            return arrays
        dtype = torch.get_autocast_dtype(device)
        return tuple(tensor.to(dtype) if tensor.dtype in AUTOCAST_DTYPES else tensor for tensor in arrays)

    def may_differentiate(self) -> bool:
        return torch.is_grad_enabled()

    def is_deterministic(self) -> bool:
        return torch.are_deterministic_algorithms_enabled()

    def cast(self, array: Tensor, dtype: str) -> Tensor:
        return array.to(getattr(torch, dtype))

    def full(self, like: Tensor, shape: tuple[int, ...], value: float) -> Tensor:
        return like.new_full(shape, value)

    def where(self, condition: Tensor, array: Tensor, otherwise: float) -> Tensor:
        return torch.where(condition, array, otherwise)

    def exp(self, array: Tensor) -> Tensor:
        return array.exp()


PYTORCH = PyTorch()
