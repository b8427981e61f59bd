"""Registers each operation as torch.ops.moonkiln.NAME, and routes calls to it or, in plain eager code, around it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch._C._functorch import TransformType, peek_interpreter_stack
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from moonkiln._descriptor import Array, results_in
from moonkiln._dtypes import USUAL, converted
from moonkiln._framework import dtype_name
from moonkiln._gradients import Forward, gradients, kept_results
from moonkiln._operations import INTO, OPERATIONS, Operation, check_out
from moonkiln.torch._dtensor import is_distributed, run_on_shards
from moonkiln.torch._gaps import plan_call
from moonkiln.torch._launch import Prepared, Tensors, prepare
from moonkiln.torch._vmap import mapped

SCHEMA_TYPES = {bool: "bool", int: "SymInt", float: "float", str: "str"}
AUTOCAST_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
PLAIN_TYPES = (Tensor, torch.nn.Parameter)
USUAL_DTYPES = {name: getattr(torch, dtype) for name, dtype in USUAL.items()}


def save(ctx: Any, operation: Operation, tensors: tuple[Tensor, ...], results: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*tensors, *kept_results(operation.name, results))
    ctx.set_materialize_grads(False)


def differentiate(
    ctx: Any, operation: Operation, needs: Mapping[str, bool], options: Mapping[str, Any], incoming: Sequence[Any]
) -> dict[str, Tensor]:
    """`needs` says of each saved input, in order, whether it wants a gradient."""
    saved, needed = ctx.saved_tensors, [name for name in needs if needs[name]]
    call = Forward(dict(zip(needs, saved, strict=False)), options, saved[len(needs) :], needed)
    return gradients(PYTORCH, operation.name, call, incoming)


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
        tensors, options = by_name(arguments)
        return list(prepare(operation, tensors, options, plan_call).launch([*tensors.values()])) or None

    def fake(*arguments: Any) -> list[Tensor] | None:
        tensors, options = by_name(arguments)
        arrays = {name: Array(tuple(tensor.shape), dtype_name(tensor)) for name, tensor in tensors.items()}
        first, results = next(iter(tensors.values())), results_in(operation.fields(arrays, options))
        return [first.new_empty(result.shape, dtype=getattr(torch, result.dtype)) for result in results] or None

    def setup_context(ctx: Any, inputs: Sequence[Any], output: list[Tensor]) -> None:
        tensors, ctx.options = by_name(inputs)
        ctx.needs = {name: tensor.requires_grad for name, tensor in tensors.items()}
        save(ctx, operation, tuple(tensors.values()), tuple(output))

    def backward(ctx: Any, incoming: list[Tensor | None]) -> tuple[Tensor | None, ...]:
        found = differentiate(ctx, operation, ctx.needs, ctx.options, incoming)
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
    def forward(ctx: Any, call: Prepared, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.call, results = call, call.launch(tensors)
        save(ctx, call.operation, tensors, results)
        return results

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        needs = dict(zip(ctx.call.names, ctx.needs_input_grad[1:], strict=True))
        return None, *map(differentiate(ctx, ctx.call.operation, needs, ctx.call.options, incoming).get, needs)


# All that Function.apply adds to this is for the transforms of torch.func.
record = super(torch.autograd.Function, Eager).apply


@dataclass
class Call:
    """All of a call but its tensors."""

    operation: Operation
    names: list[str]
    options: Mapping[str, Any]

    def named(self, values: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.names, values, strict=True))


class Transformed(torch.autograd.Function):
    """A call under torch.func.grad or vmap, which a custom op's own gradient does not serve."""

    @staticmethod
    def forward(call: Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(PYTORCH.run(call.operation.name, call.named(tensors), call.options))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.call = inputs[0]
        save(ctx, ctx.call.operation, inputs[1:], output)

    backward = staticmethod(Eager.backward)

    @staticmethod
    def jvp(ctx: Any, *_: Any) -> Any:
        raise RuntimeError(f"Moonkiln's {ctx.call.operation.name} has no forward-mode derivative")

    @staticmethod
    def vmap(_: Any, dims: tuple[Any, ...], call: Call, *tensors: Tensor) -> tuple[tuple[Tensor, ...], int]:
        return mapped(PYTORCH, call.operation.name, call.named(tensors), call.options, dims[1:]), 0


@torch.compiler.allow_in_graph
def run_transformed(name: str, tensors: Tensors, options: Mapping[str, Any]) -> Sequence[Tensor]:
    if peek_interpreter_stack().key() == TransformType.Functionalize:  # which has no rule for a Function
        return dispatch(name, tensors, options)
    return Transformed.apply(Call(OPERATIONS[name], list(tensors), options), *tensors.values())


@torch.compiler.allow_in_graph
def run_distributed(name: str, tensors: Tensors, options: Mapping[str, Any]) -> Sequence[Tensor]:
    return run_on_shards(PYTORCH, name, tensors, options)


def dispatch(name: str, tensors: Tensors, options: Mapping[str, Any]) -> Sequence[Tensor]:
    operation = OPERATIONS[name]
    return OPS[name](*map(tensors.get, operation.arrays), *map(options.get, operation.options))


def is_watched() -> bool:
    """Whether anything in PyTorch needs to see the op. The dispatcher costs more host time than all the rest."""
    return bool(
        is_compiling()
        or _len_torch_dispatch_stack()
        or _is_torch_function_mode_enabled()
        or _are_functorch_transforms_active()
        or _is_tracing()
    )


class PyTorch:
    def run(
        self, name: str, arrays: Mapping[str, Tensor | None], options: Mapping[str, Any], out: Tensor | None = None
    ) -> Sequence[Tensor]:
        operation, tensors, wants_gradient, dispatches = OPERATIONS[name], {}, False, is_watched()
        if out is not None:
            operation, arrays = INTO[name], {**arrays, "out": out}
        for key, tensor in arrays.items():
            if tensor is None:
                continue
            if dispatches or type(tensor) not in PLAIN_TYPES or tensor.is_meta:
                if not isinstance(tensor, Tensor):
                    raise ValueError(f"{key} is of type {type(tensor).__name__}; it must be a tensor")
                dispatches = True
            if key in USUAL_DTYPES and tensor.dtype != USUAL_DTYPES[key]:
                tensor = converted(self, key, tensor)
            tensors[key], wants_gradient = tensor, wants_gradient or tensor.requires_grad
        records = wants_gradient and torch.is_grad_enabled()
        if records and operation.updated:
            what = name if out is None else f"{name} with out"
            raise RuntimeError(f"Moonkiln's {what} works in place and has no gradient; call it under torch.no_grad()")
        if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(t)[1] is not None for t in tensors.values()):
            raise RuntimeError(f"Moonkiln's {name} has no forward-mode derivative")
        if dispatches and out is not None:  # the op is functional, so that a compiler is free to place its result
            result, *others = self.run(name, {**tensors, "out": None}, options)
            check_out(out, result)
            return out.copy_(result), *others
        if dispatches and any(map(is_distributed, tensors.values())):
            return run_distributed(name, tensors, options)
        if dispatches:
            is_transformed = _are_functorch_transforms_active() and not operation.updated
            results = (run_transformed if is_transformed else dispatch)(name, tensors, options)
        elif records:
            results = record(prepare(operation, tensors, options, plan_call), *tensors.values())
        else:
            results = prepare(operation, tensors, options, plan_call).launch([*tensors.values()])
            for key in operation.updated:
                torch.autograd.graph.increment_version(tensors[key])
        return [*(tensors[key] for key in operation.updated), *(results or ())] if operation.updated else results

    def autocast(self, *arrays: Any) -> tuple[Any, ...]:
        device = "cuda" if arrays[0].is_cuda else "cpu"
        if not torch.is_autocast_enabled(device):
            return arrays
        dtype = torch.get_autocast_dtype(device)
        return tuple(each.to(dtype) if each is not None and each.dtype in AUTOCAST_DTYPES else each for each in arrays)

    def may_differentiate(self) -> bool:
        return torch.is_grad_enabled()

    def records_gradient(self, *arrays: Tensor) -> bool:
        is_wanted = any(getattr(tensor, "requires_grad", False) for tensor in arrays)
        return torch.is_grad_enabled() and (is_wanted or _are_functorch_transforms_active())  # vmap hides it

    def is_deterministic(self) -> bool:
        return torch.are_deterministic_algorithms_enabled()

    def seed(self, like: Tensor, given: Tensor | None) -> Tensor:
        return torch.randint(2**62, (2,), device=like.device) if given is None else given

    def cast(self, array: Tensor, dtype: str) -> Tensor:
        return array.to(getattr(torch, dtype))

    def full(self, like: Tensor, shape: tuple[int, ...], value: float) -> Tensor:
        return like.new_full(shape, value)

    def empty_like(self, array: Tensor) -> Tensor:
        return array.new_empty(array.shape)

    def where(self, condition: Tensor, array: Tensor, otherwise: float) -> Tensor:
        return torch.where(condition, array, otherwise)

    def exp(self, array: Tensor) -> Tensor:
        return array.exp()

    def softplus(self, array: Tensor) -> Tensor:
        return torch.nn.functional.softplus(array)

    def sum_into(self, count: int, rows: Tensor, terms: Tensor) -> Tensor:
        return terms.new_zeros((count, *terms.shape[1:]), dtype=torch.float32).index_add_(0, rows, terms.float())


PYTORCH = PyTorch()
