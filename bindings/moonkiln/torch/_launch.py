"""Launches an operation on real tensors. All that depends only on shapes is worked out once and kept."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from threading import get_ident
from typing import Any

import torch

from moonkiln import _bundles
from moonkiln._descriptor import Array, Descriptor, contiguous_strides, results_in
from moonkiln._dtypes import with_advice
from moonkiln._framework import dtype_name
from moonkiln._operations import Operation

MOST_PREPARED = 4096
CHECKS = {
    "attention_forward": "mk_attention_check",
    "attention_decode": "mk_attention_decode_check",
    "cache_append": "mk_cache_append_check",
    "grouped_gemm": "mk_grouped_gemm_check",
    "thd": "mk_thd_check",
}
Tensors = Mapping[str, torch.Tensor]
Allocate = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]
pointer = ctypes.c_void_p.from_param  # the form that ctypes passes on without converting it


def ordinal_of(tensors: Tensors) -> int:
    (first, device), *others = ((name, tensor.device) for name, tensor in tensors.items())
    for name, other in others:
        if other != device:
            raise ValueError(f"{name} is on {other}, but {first} is on {device}")
    if device.type == "cuda":
        return device.index
    if device.type == "cpu" and os.getenv("MOONKILN_EMULATE"):
        return _bundles.EMULATOR
    raise ValueError(f"{first} is on {device}, but {_bundles.NOT_EMULATING}")


def allocators(device: torch.device) -> tuple[Allocate, Allocate]:
    """One that is always right, and one for when the device is current: Inductor's, which skips the dispatcher."""

    def anywhere(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    return anywhere, getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}", anywhere)


class Prepared:
    """A planned call that lacks only its addresses. Filling them in changes it, so it belongs to one thread."""

    def __init__(self, operation: Operation, tensors: Tensors, options: Mapping[str, Any]) -> None:
        for name, value in options.items():
            if isinstance(value, torch.Tensor):
                raise ValueError(f"{name} is a tensor; it must be a Python number")
        self.operation, self.names, self.options = operation, list(tensors), dict(options)
        self.ordinal = ordinal_of(tensors)
        self.allocate_anywhere, self.allocate_here = allocators(tensors[self.names[0]].device)
        arrays = {name: Array(tuple(t.shape), dtype_name(t), t.stride()) for name, t in tensors.items()}
        fields = operation.fields(arrays, options)
        results = results_in(fields)
        self.copied: list[str] = []
        while True:
            try:
                self.descriptor = Descriptor(operation.function, fields)
            except ValueError as refusal:
                raise with_advice(refusal, arrays) from None
            try:
                self.library, self.plan = _bundles.serve(self.descriptor, self.ordinal)
                break
            except ValueError as refusal:
                self.plan_on_copy(refusal, arrays, operation.updated)

        index_of = {array: index for index, array in enumerate(arrays.values())}
        self.inputs = [(word, index_of[array]) for word, _, array in self.descriptor.slots if array in index_of]
        word_of = {array: word for word, _, array in self.descriptor.slots}
        self.results = [
            (word_of[each], each.shape, contiguous_strides(each.shape), getattr(torch, each.dtype), each.fill)
            for each in results
        ]
        self.words = memoryview(self.descriptor.memory).cast("B").cast("Q")
        self.workspace_shape = self.plan.workspace_bytes and (self.plan.workspace_bytes + 255,)
        self.workspace_bytes = ctypes.c_size_t.from_param(self.plan.workspace_bytes)
        self.function = self.library.untyped(f"mk_{operation.function}")
        self.context = pointer(self.library.context(max(self.ordinal, 0)).value)
        self.address = ctypes.byref(self.descriptor.root)
        if os.getenv("MOONKILN_CHECK_INDICES") == "1" and operation.function in CHECKS:
            self.check_first(CHECKS[operation.function])

    def check_first(self, check: str) -> None:
        launch = self.function

        def checked(context: Any, descriptor: Any, workspace: Any, size: Any, stream: Any) -> int:
            return self.library[check](context, descriptor, stream) or launch(
                context, descriptor, workspace, size, stream
            )

        self.function = checked

    def plan_on_copy(self, refusal: ValueError, arrays: dict[str, Array], updated: Collection[str]) -> None:
        """If C refuses the strides of an input, calls will pass a contiguous copy. Any other refusal stands."""
        for name, array in arrays.items():
            fields = (field for _, field, each in self.descriptor.slots if each is array)
            if array.strides and name not in updated and any(str(refusal).startswith(f"{f}.stride") for f in fields):
                array.strides = None
                return self.copied.append(name)
        raise with_advice(refusal, arrays) from None

    def launch(self, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        words, ordinal, allocate, stream, start = self.words, self.ordinal, self.allocate_here, None, None
        if ordinal != _bundles.EMULATOR:
            stream = pointer(torch._C._cuda_getCurrentRawStream(ordinal))
            if torch._C._cuda_getDevice() != ordinal:
                allocate = self.allocate_anywhere
        if self.copied:
            tensors = [
                t.contiguous() if name in self.copied else t for name, t in zip(self.names, tensors, strict=True)
            ]
        for word, index in self.inputs:
            words[word] = tensors[index].data_ptr()
        results: tuple[torch.Tensor, ...] = ()
        for word, shape, strides, dtype, fill in self.results:
            result = allocate(shape, strides, dtype)
            words[word] = (result if fill is None else result.fill_(fill)).data_ptr()
            results += (result,)
        if self.workspace_shape:
            workspace = allocate(self.workspace_shape, (1,), torch.uint8)
            start = pointer(workspace.data_ptr() + 255 & ~255)
        if status := self.function(self.context, self.address, start, self.workspace_bytes, stream):
            return self.launch_on_aligned(self.library.error(status), dict(zip(self.names, tensors, strict=True)))
        return results

    def launch_on_aligned(self, error: Exception, tensors: Tensors) -> tuple[torch.Tensor, ...]:
        """A refused call has done nothing, so one with a misaligned input can be tried again."""
        moved = [name for name in tensors if tensors[name].data_ptr() % 16 and name not in self.operation.updated]
        if not (moved and isinstance(error, ValueError)):
            raise error
        tensors = {**tensors, **{name: tensors[name].clone() for name in moved}}
        return prepare(self.operation, tensors, self.options, type(self)).launch([*tensors.values()])


prepared: dict[tuple[Any, ...], Prepared] = {}
_bundles.on_load.append(prepared.clear)


def prepare(
    operation: Operation, tensors: Tensors, options: Mapping[str, Any], plan: Callable[..., Prepared] = Prepared
) -> Prepared:
    layouts = [(tensor.shape, tensor.stride(), tensor.dtype, tensor.device) for tensor in tensors.values()]
    key = (operation, get_ident(), *options, *options.values(), *tensors, *layouts)
    call = prepared.get(key)
    if call is None:
        if len(prepared) >= MOST_PREPARED:
            prepared.clear()
        call = prepared[key] = plan(operation, tensors, options)
    return call
