"""Lays out an operation's C descriptor, with all that it points to, in one block of memory."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass
from functools import cache
from typing import Any

from moonkiln._library import API

CAPACITY = 4096  # bytes; native/xla_handler.cpp has the same
DTYPES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16", "float8_e4m3fn": "E4M3", "int32": "I32"}
TENSOR = API.type("mk_tensor")

Fields = dict[str, Any]


@dataclass(eq=False)
class Array:
    """A tensor of any framework, without its data. Sizes may be symbolic."""

    shape: tuple[Any, ...]
    dtype: str
    strides: tuple[int, ...] | None = None  # contiguous


@dataclass(eq=False)
class Result(Array):
    """A tensor that a call allocates."""

    fill: float | None = None  # for the rows that a kernel may leave alone


def results_in(fields: Fields) -> list[Result]:
    found = []
    for value in fields.values():
        found += results_in(value) if isinstance(value, dict) else [value] if isinstance(value, Result) else []
    return found


def contiguous_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape)))


def tensor_of(name: str, array: Array) -> Any:
    shape, strides = array.shape, array.strides
    if array.dtype not in DTYPES:
        raise ValueError(f"{name}.dtype is {array.dtype}; Moonkiln knows only {', '.join(DTYPES)}")
    if len(shape) > API.constants["MK_MAX_RANK"]:
        raise ValueError(f"{name}.rank is {len(shape)}; it may be at most {API.constants['MK_MAX_RANK']}")
    if strides is None:
        strides = contiguous_strides(shape)
    return TENSOR(None, API.constants[f"MK_{DTYPES[array.dtype]}"], len(shape), shape, strides)


descriptor_type = cache(API.descriptor_of)


class Descriptor:
    """A field's value is a number, a constant's name, an Array, the fields of a struct that it points to, or None."""

    def __init__(self, function: str, fields: Fields) -> None:
        self.function = function
        self.memory = (ctypes.c_uint64 * (CAPACITY // 8))()
        self.used = 0
        self.slots: list[tuple[int, str, Array]] = []  # the word that takes each array's address, and its field
        self.links: list[tuple[int, int]] = []  # a word, and the word that it points to
        self.root = self.add_struct(descriptor_type(function), fields)

    def allocate(self, struct_type: Any) -> Any:
        struct = struct_type.from_buffer(self.memory, 8 * self.used)
        self.used += -(-ctypes.sizeof(struct) // 8)
        return struct

    def link_to_next(self, word: int) -> None:
        self.links.append((word, self.used))
        self.memory[word] = ctypes.addressof(self.memory) + 8 * self.used

    def add_struct(self, struct_type: Any, fields: Fields) -> Any:
        start = self.used
        struct = self.allocate(struct_type)
        struct.size = ctypes.sizeof(struct)
        for name, value in fields.items():
            if value is None:
                continue
            word, current = start + getattr(struct_type, name).offset // 8, getattr(struct, name)
            if isinstance(value, dict):
                self.link_to_next(word)
                self.add_struct(current._type_, value)
            elif isinstance(value, Array):
                if not isinstance(current, TENSOR):
                    self.link_to_next(word)
                    word, current = self.used, self.allocate(TENSOR)
                ctypes.memmove(ctypes.byref(current), bytes(tensor_of(name, value)), ctypes.sizeof(TENSOR))
                self.slots.append((word + TENSOR.data.offset // 8, name, value))
            else:
                number = API.constants[value] if isinstance(value, str) else value
                setattr(struct, name, number)
                if type(current) is int and getattr(struct, name) != number:
                    raise ValueError(f"{name} is {number}; it must fit in 32 bits")
        return struct
