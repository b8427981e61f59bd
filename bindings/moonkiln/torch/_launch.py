"""Launches an operation on real tensors. All that depends only on shapes is worked out once and kept."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Collection, Mapping
from threading import get_ident
from typing import Any

import torch

from moonkiln import _bundles
from moonkiln._descriptor import Array, Descriptor, results_in
from moonkiln._framework import dtype_name
from moonkiln._operations import Operation

MOST_PREPARED = 4096
CHECKS = {
    "attention_forward": "mk_attention_check",
    "attention_decode": "mk_attention_decode_check",
    "grouped_gemm": "mk_grouped_gemm_check",
    "thd": "mk_thd_check",
}
Tensors = Mapping[str, torch.Tensor]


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


class Prepared:
    """A planned call that lacks only its addresses. Filling them in changes it, so it belongs to one thread."""

    def __init__(self, operation: Operation, tensors: Tensors, options: Mapping[str, Any]) -> None:
        for name, value in options.items():
            if isinstance(value, torch.Tensor):
                raise ValueError(f"{name} is a tensor; it must be a Python number")
        self.ordinal, self.device = ordinal_of(tensors), next(iter(tensors.values())).device
        arrays = {name: Array(tuple(t.shape), dtype_name(t), t.stride()) for name, t in tensors.items()}
        fields = operation.fields(arrays, options)
        results = results_in(fields)
        self.copied: list[str] = []
        while True:
            self.descriptor = Descriptor(operation.function, fields)
            try:
                self.library, self.plan = _bundles.serve(self.descriptor, self.ordinal)
                break
            except ValueError as refusal:
                self.plan_on_copy(refusal, arrays, operation.updated)

        name_of = {array: name for name, array in arrays.items()}
        self.inputs = [(word, name_of[array]) for word, _, array in self.descriptor.slots if array in name_of]
        word_of = {array: word for word, _, array in self.descriptor.slots}
        self.results = [(word_of[each], each.shape, getattr(torch, each.dtype), each.fill) for each in results]
        self.words = memoryview(self.descriptor.memory).cast("B").cast("Q")
        self.workspace_bytes = self.plan.workspace_bytes
        self.function = self.library[f"mk_{operation.function}"]
        self.context, self.address = self.library.context(max(self.ordinal, 0)), ctypes.pointer(self.descriptor.root)
        if os.getenv("MOONKILN_CHECK_INDICES") == "1" and operation.function in CHECKS:
            self.check_first(CHECKS[operation.function])

    def check_first(self, check: str) -> None:
        launch = self.function

        def checked(context: Any, descriptor: Any, workspace: int, size: int, stream: int | None) -> int:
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
        raise refusal

    def __call__(self, tensors: Tensors) -> list[torch.Tensor]:
        words, device, results = self.words, self.device, []
        if self.copied:
            tensors = {**tensors, **{name: tensors[name].contiguous() for name in self.copied}}
        for word, name in self.inputs:
            words[word] = tensors[name].data_ptr()
        for word, shape, dtype, fill in self.results:
            result = torch.empty(*shape, dtype=dtype, device=device)
            words[word] = (result if fill is None else result.fill_(fill)).data_ptr()
            results.append(result)
        start = 0
        if self.workspace_bytes:
            workspace = torch.empty(self.workspace_bytes + 255, dtype=torch.uint8, device=device)
            start = workspace.data_ptr() + 255 & ~255
        stream = None if self.ordinal < 0 else torch._C._cuda_getCurrentRawStream(self.ordinal)
        if status := self.function(self.context, self.address, start, self.workspace_bytes, stream):
            raise self.library.error(status)
        return results


prepared: dict[tuple[Any, ...], Prepared] = {}
_bundles.on_load.append(prepared.clear)


def launch(operation: Operation, tensors: Tensors, options: Mapping[str, Any]) -> list[torch.Tensor]:
    layouts = [(tensor.shape, tensor.stride(), tensor.dtype, tensor.device) for tensor in tensors.values()]
    key = (operation, get_ident(), *tensors, *layouts, *options, *options.values())
    call = prepared.get(key)
    if call is None:
        if len(prepared) >= MOST_PREPARED:
            prepared.clear()
        call = prepared[key] = Prepared(operation, tensors, options)
    try:
        return call(tensors)
    except ValueError:  # a refused call has done nothing, so one with a misaligned input can be tried again
        moved = [name for name in tensors if tensors[name].data_ptr() % 16 and name not in operation.updated]
        if not moved:
            raise
    return launch(operation, {**tensors, **{name: tensors[name].clone() for name in moved}}, options)
