"""Lays out an operation's C descriptor, with all that it points to, in one block of memory."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass
from typing import Any

from moonkiln._library import API, api_of

CAPACITY = 4096  # bytes; native/xla_handler.cpp has the same
DTYPES = {
    "float32": "F32",
    "float16": "F16",
    "bfloat16": "BF16",
    "float8_e4m3fn": "E4M3",
    "int32": "I32",
    "int64": "I64",
    "uint8": "U8",
}
DTYPE_NAMES = {API.constants[f"MK_{constant}"]: name for name, constant in DTYPES.items()}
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


@dataclass
class Transposed:
    """An array that its field sees with the last two axes swapped."""

    array: Array


@dataclass
class Defined:
    """A name, with the section that a manifest needs in order to know it."""

    name: str
    section: str


def results_in(fields: Fields) -> list[Result]:
    found = []
    for given in fields.values():
        value = given.array if isinstance(given, Transposed) else given
        for each in value if isinstance(value, list) else [value]:
            found += results_in(each) if isinstance(each, dict) else [each] if isinstance(each, Result) else []
    return found


def contiguous_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape)))


def tensor_of(name: str, array: Array, transposed: bool = False) -> Any:
    shape, strides = array.shape, array.strides
    if array.dtype not in DTYPES:
        raise ValueError(f"{name}.dtype is {array.dtype}; Moonkiln knows only {', '.join(DTYPES)}")
    if len(shape) > API.constants["MK_MAX_RANK"]:
        raise ValueError(f"{name}.rank is {len(shape)}; it may be at most {API.constants['MK_MAX_RANK']}")
    if strides is None:
        strides = contiguous_strides(shape)
    if transposed:
        shape, strides = ((*each[:-2], *each[:-3:-1]) for each in (shape, strides))
    return TENSOR(None, API.constants[f"MK_{DTYPES[array.dtype]}"], len(shape), shape, strides)


class Descriptor:
    """A field's value is a number, a constant's name, text, a Defined, an Array, the fields of a struct that it points
    to, a list of such fields, or None."""

    def __init__(self, function: str, fields: Fields) -> None:
        self.function, self.api = function, api_of(function)
        self.memory = (ctypes.c_uint64 * (CAPACITY // 8))()
        self.used = 0
        self.slots: list[tuple[int, str, Array]] = []  # the word that takes each array's address, and its field
        self.links: list[tuple[int, int]] = []  # a word, and the word that it points to
        self.sections: list[str] = []  # for a manifest that is to serve the call
        self.root = self.add_struct(self.api.descriptor_of(function), fields)

    def allocate(self, struct_type: Any) -> Any:
        if 8 * self.used + ctypes.sizeof(struct_type) > CAPACITY:
            raise ValueError(f"the descriptor of {self.function}, with all that it points to, passes {CAPACITY} bytes")
        struct = struct_type.from_buffer(self.memory, 8 * self.used)
        self.used += -(-ctypes.sizeof(struct) // 8)
        return struct

    def link_to_next(self, word: int) -> None:
        self.links.append((word, self.used))
        self.memory[word] = ctypes.addressof(self.memory) + 8 * self.used

    def add_struct(self, struct_type: Any, fields: Fields) -> Any:
        return self.fill(self.allocate(struct_type), fields)

    def fill(self, struct: Any, fields: Fields) -> Any:
        struct_type = type(struct)
        start, types = (ctypes.addressof(struct) - ctypes.addressof(self.memory)) // 8, dict(struct_type._fields_)
        if next(iter(types)) == "size":
            struct.size = ctypes.sizeof(struct)
        for name, value in fields.items():
            if value is None:
                continue
            if name not in types:
                raise ValueError(f"{struct_type.__name__} has no field {name}; it has {', '.join(types)}")
            word, field_type = start + getattr(struct_type, name).offset // 8, types[name]
            if isinstance(value, Defined):
                self.sections.append(value.section)
                value = value.name
            if isinstance(value, Array | Transposed) and field_type in (TENSOR, ctypes.POINTER(TENSOR)):
                self.add_tensor(word, name, value, is_pointed_to=field_type is not TENSOR)
            elif isinstance(value, dict) and issubclass(field_type, ctypes._Pointer):
                self.link_to_next(word)
                self.add_struct(field_type._type_, value)
            elif isinstance(value, list) and issubclass(field_type, ctypes._Pointer):
                self.link_to_next(word)
                for item, item_fields in zip(self.allocate(field_type._type_ * len(value)), value, strict=True):
                    self.fill(item, item_fields)
            elif isinstance(value, str) and field_type is ctypes.c_char_p:
                self.link_to_next(word)
                self.allocate(ctypes.c_char * (len(value.encode()) + 1)).value = value.encode()
            else:
                self.set_number(struct, name, value)
        return struct

    def add_tensor(self, word: int, name: str, value: Array | Transposed, is_pointed_to: bool) -> None:
        array = value.array if isinstance(value, Transposed) else value
        tensor = tensor_of(name, array, transposed=array is not value)
        if is_pointed_to:
            self.link_to_next(word)
            word = self.used
            self.allocate(TENSOR)
        ctypes.memmove(ctypes.byref(self.memory, 8 * word), bytes(tensor), ctypes.sizeof(TENSOR))
        self.slots.append((word + TENSOR.data.offset // 8, name, array))

    def set_number(self, struct: Any, name: str, value: Any) -> None:
        number = self.api.constants.get(value, value) if isinstance(value, str) else value
        kind = type(getattr(struct, name))
        if kind not in (bool, int, float) or isinstance(number, str | Array | dict):
            fields = self.api.find(type(struct).__name__)["fields"]
            c_type = next(each["type"] + " *" * each.get("pointers", 0) for each in fields if each["name"] == name)
            raise ValueError(
                f"{name} is {'a tensor' if isinstance(value, Array) else repr(value)}; it must be {c_type}"
            )
        setattr(struct, name, number)
        if kind is int and getattr(struct, name) != number:
            raise ValueError(f"{name} is {number}; it must fit in {8 * getattr(type(struct), name).size} bits")
