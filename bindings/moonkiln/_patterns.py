"""Attention with a score or a mask that the user writes. It has operations of its own, so other calls pay nothing."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from moonkiln._cache import digest
from moonkiln._descriptor import Defined, Fields
from moonkiln._dtypes import INT32_MAX
from moonkiln._framework import Framework, dtype_name
from moonkiln._operations import INTO, OPERATIONS, Arguments, Operation, Options

SLOTS = 6  # for tensors, and as many for scalars
TENSORS = [f"pattern_tensor_{slot}" for slot in range(SLOTS)]
SCALARS = [f"pattern_scalar_{slot}" for slot in range(SLOTS)]
TEXTS = ["pattern_name", "pattern_score", "pattern_visible", "pattern_tensors", "pattern_scalars"]
OPTIONS: Options = dict.fromkeys(TEXTS, str) | dict.fromkeys(SCALARS, float)

DTYPES = {"int32": "i32", "uint8": "u8", "float32": "f32", "bfloat16": "bf16", "float16": "f16"}
NEAREST = {"bool": "uint8", "float64": "float32"} | dict.fromkeys(("int8", "int16", "uint16", "int64"), "int32")


class Pattern:
    """How to change the scaled score `s`, and which keys are visible, as expressions in C's syntax.

    They see b, h, i, j, p (the query's position), Lq, Lk and the keyword arguments, which are tensors and Python
    numbers. Kernels are built for the expressions and the arguments' types, so the values may change freely.
    `name`, in place of the expressions, is that of a pattern in a bundle given to load_bundle."""

    def __init__(
        self, name: str | None = None, /, *, score: str | None = None, visible: str | None = None, **arguments: Any
    ) -> None:
        if (name is None) == (score is None and visible is None):
            raise ValueError("a Pattern needs either a name, or score, visible or both")
        for key, text in (("name", name), ("score", score), ("visible", visible)):
            if text is not None and not isinstance(text, str):
                raise ValueError(f"{key} is of type {type(text).__name__}; it must be a string")
        self.name, self.score, self.visible, self.arguments = name, score, visible, arguments


def chunked(chunk: int, window: tuple[int, int]) -> tuple[Pattern, tuple[int, int]]:
    """Also narrows the window to what a chunk can span, so that backward skips the rest."""
    if isinstance(chunk, bool) or not isinstance(chunk, int) or not 0 < chunk <= INT32_MAX:
        raise ValueError(f"chunk is {chunk!r}; it must be a number of tokens, or 0")
    left, right = (bound if 0 <= bound < chunk else chunk - 1 for bound in window)
    visible = "p >= 0 && j >= p - p % chunk && j - (p - p % chunk) < chunk"
    return Pattern(visible=visible, chunk=chunk), (left, right)


def readable(f: Framework[Any], name: str, tensor: Any) -> Any:
    """In the nearest dtype that an expression can read."""
    dtype = dtype_name(tensor)
    if dtype in DTYPES:
        return tensor
    if dtype not in NEAREST:
        raise ValueError(f"{name}.dtype is {dtype}; a pattern reads {', '.join([*DTYPES, *NEAREST])}")
    return f.cast(tensor.clip(-INT32_MAX, INT32_MAX) if dtype == "int64" else tensor, NEAREST[dtype])


def inputs_of(f: Framework[Any], pattern: Pattern) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays and options that stand for it in an operation."""
    if not isinstance(pattern, Pattern):
        raise ValueError(f"pattern is of type {type(pattern).__name__}; it must be a moonkiln.Pattern")
    tensors, scalars = {}, {}
    for name, value in pattern.arguments.items():
        if not name.isidentifier():
            raise ValueError(f"a pattern's argument cannot be named {name!r}")
        if isinstance(value, (int, float)):
            scalars[f"{name}:{'f32' if isinstance(value, float) else 'i32'}"] = float(value)
        elif getattr(value, "ndim", 0) > 0:
            tensors[name] = readable(f, name, value)
        else:
            raise ValueError(f"{name} must be a Python number, or a tensor with at least one axis")
    if max(len(tensors), len(scalars)) > SLOTS:
        raise ValueError(f"a pattern has at most {SLOTS} tensors and {SLOTS} scalars")
    texts = [pattern.name, pattern.score, pattern.visible, " ".join(tensors), " ".join(scalars)]
    options = dict(zip(TEXTS + SCALARS, [*texts, *scalars.values()], strict=False))
    return dict(zip(TENSORS, tensors.values(), strict=False)), options


def tensor_names(options: Mapping[str, Any]) -> dict[str, str]:
    """The user's name for each of an operation's arrays that belongs to a pattern."""
    return dict(zip(TENSORS, (options.get("pattern_tensors") or "").split(), strict=False))


def quoted(text: str) -> str:
    """As a string in Lua."""
    return '"' + re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\x%02X" % byte[0][0], text.encode()).decode() + '"'


def table(fields: Mapping[str, str]) -> str:
    return "{ " + ", ".join(f"[{quoted(key)}] = {value}" for key, value in sorted(fields.items())) + " }"


def defined(a: Arguments, tensors: Mapping[str, Any], scalars: Mapping[str, str]) -> Defined:
    """It is named after its definition, so that no kernel can be taken for another's."""
    fields = {key: quoted(text) for key in ("score", "visible") if (text := getattr(a, f"pattern_{key}")) is not None}
    fields["tensors"] = table({name: quoted(DTYPES[array.dtype]) for name, array in tensors.items()})
    fields["scalars"] = table({name: quoted(dtype) for name, dtype in scalars.items()})
    name = "p" + digest([table(fields)])[:16]
    return Defined(name, f"patterns = {{ {name} = {table(fields)} }}")


def pattern_fields(a: Arguments) -> Fields:
    tensors = {name: getattr(a, slot) for slot, name in tensor_names(vars(a)).items()}
    scalars = dict(each.split(":") for each in a.pattern_scalars.split())
    arguments = [{"name": name, "tensor": array} for name, array in tensors.items()]
    arguments += [{"name": name, "scalar": getattr(a, slot)} for name, slot in zip(scalars, SCALARS, strict=False)]
    return {
        "pattern": defined(a, tensors, scalars) if a.pattern_name is None else a.pattern_name,
        "pattern_arguments": arguments,
        "pattern_argument_count": len(arguments),
    }


def pattern_attention(a: Arguments) -> Fields:
    return OPERATIONS["attention"].describe(a) | pattern_fields(a)


def pattern_attention_backward(a: Arguments) -> Fields:
    fields = OPERATIONS["attention_backward"].describe(a)
    return fields | {"forward": fields["forward"] | pattern_fields(a)}


def extended(name: str, describe: Callable[[Arguments], Fields], more: str = "") -> Operation:
    plain = OPERATIONS[name]
    return Operation(plain.function, " ".join([*plain.arrays, *TENSORS, more]), plain.options | OPTIONS, describe)


OPERATIONS["pattern_attention"] = extended("attention", pattern_attention)
OPERATIONS["pattern_attention_backward"] = extended("attention_backward", pattern_attention_backward)
INTO["pattern_attention"] = extended("attention", pattern_attention, "out!")
