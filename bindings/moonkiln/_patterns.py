"""Attention with the user's expressions or lists of blocks. Its own operations spare other calls the cost."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from moonkiln._block_masks import LISTS
from moonkiln._cache import digest
from moonkiln._descriptor import Defined, Fields, Result
from moonkiln._dtypes import INT32_MAX
from moonkiln._framework import Framework, dtype_name
from moonkiln._operations import INTO, OPERATIONS, Arguments, Operation, Options, operation, taken, window_fields

SLOTS = 6  # for tensors, and as many for scalars
TENSORS = [f"pattern_tensor_{slot}" for slot in range(SLOTS)]
SCALARS = [f"pattern_scalar_{slot}" for slot in range(SLOTS)]
TEXTS = ["pattern_name", "pattern_score", "pattern_visible", "pattern_tensors", "pattern_scalars"]
OPTIONS: Options = dict.fromkeys(TEXTS, str) | dict.fromkeys(SCALARS, float) | {"block_q": int, "block_k": int}
LENGTHS = "cu_seqlens_q cu_seqlens_k seqlens_q seqlens_k page_table batch_idx leftpad_k"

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


def chunked(chunk: int, window: tuple[int, int], pattern: Pattern | None) -> tuple[Pattern, tuple[int, int]]:
    """Also narrows the window to what a chunk can span, so that no tile outside it is even looked at."""
    if pattern is not None:
        raise ValueError("chunk does not go with pattern; add j / chunk == p / chunk to what that makes visible")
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


def wanted_gradients(a: Arguments) -> dict[str, Any]:
    """The tensors, by the user's names, whose gradients a backward call asks for."""
    slots, names = (getattr(a, "pattern_gradients", None) or "").split(), tensor_names(vars(a))
    return {names[slot]: getattr(a, slot) for slot in slots}


def defined(a: Arguments, tensors: Mapping[str, Any], scalars: Mapping[str, str]) -> Defined:
    """It is named after its definition, so that no kernel can be taken for another's."""
    fields = {key: quoted(text) for key in ("score", "visible") if (text := getattr(a, f"pattern_{key}")) is not None}
    fields["tensors"] = table({name: quoted(DTYPES[array.dtype]) for name, array in tensors.items()})
    fields["scalars"] = table({name: quoted(dtype) for name, dtype in scalars.items()})
    if wanted := wanted_gradients(a):
        fields["gradients"] = "{ " + ", ".join(map(quoted, sorted(wanted))) + " }"
    name = "p" + digest([table(fields)])[:16]
    return Defined(name, f"patterns = {{ {name} = {table(fields)} }}")


def pattern_fields(a: Arguments) -> Fields:
    if a.pattern_tensors is None:
        return {}
    tensors = {name: getattr(a, slot) for slot, name in tensor_names(vars(a)).items()}
    scalars = dict(each.split(":") for each in a.pattern_scalars.split())
    arguments = [{"name": name, "tensor": array} for name, array in tensors.items()]
    arguments += [{"name": name, "scalar": getattr(a, slot)} for name, slot in zip(scalars, SCALARS, strict=False)]
    return {
        "pattern": defined(a, tensors, scalars) if a.pattern_name is None else a.pattern_name,
        "pattern_arguments": arguments,
        "pattern_argument_count": len(arguments),
    }


def list_fields(a: Arguments) -> Fields:
    return taken(a, " ".join([*LISTS, "block_q block_k"]))


def pattern_attention(a: Arguments) -> Fields:
    return OPERATIONS["attention"].describe(a) | pattern_fields(a) | list_fields(a)


def pattern_attention_backward(a: Arguments) -> Fields:
    fields = OPERATIONS["attention_backward"].describe(a)
    fields["forward"] |= pattern_fields(a) | list_fields(a)
    wanted = [{"name": name, "tensor": Result(each.shape, "float32")} for name, each in wanted_gradients(a).items()]
    return fields | ({"pattern_gradients": wanted, "pattern_gradient_count": len(wanted)} if wanted else {})


def list_planes(a: Arguments) -> tuple[Any, Any]:
    """Sequences share their lists unless something tells them apart, and so do heads."""
    read = set(re.findall(r"\w+", a.pattern_visible or ""))
    mask_batch, mask_heads = (*(a.mask.shape if a.mask else ()), 1, 1)[:2]
    is_ragged = a.cu_seqlens_q or a.cu_seqlens_k or a.seqlens_q or a.seqlens_k
    batch = max(math.prod(a.cu_seqlens_q.shape) - 1, 0) if a.cu_seqlens_q else math.prod(a.q.shape[:1])
    return (
        batch if is_ragged or a.pattern_name or "b" in read or mask_batch > 1 else 1,
        math.prod(a.q.shape[-2:-1]) if a.per_head or "h" in read or mask_heads > 1 else 1,
    )


@operation(
    "block_mask",
    " ".join(["q k mask", LENGTHS, *TENSORS]),
    **dict.fromkeys(("causal", "top_left", "per_head"), bool),
    **dict.fromkeys(("window_left", "window_right", "max_seqlen_q", "max_seqlen_k"), int),
    **OPTIONS,
)
def block_mask(a: Arguments) -> Fields:
    queries = a.max_seqlen_q or math.prod(a.q.shape[-3:-2])
    keys = a.max_seqlen_k or math.prod([*a.k.shape[-3:-2], *(a.page_table.shape[1:2] if a.page_table else ())])
    counts = (*list_planes(a), (queries + a.block_q - 1) // a.block_q)
    shapes = [counts, (*counts, (keys + a.block_k - 1) // a.block_k)] * 2
    lists = {name: Result(shape, "int32") for name, shape in zip(LISTS, shapes, strict=True)}
    fields = taken(a, "q k mask causal top_left block_q block_k " + LENGTHS) | {"v": a.k}
    return fields | window_fields(a) | pattern_fields(a) | lists


def extended(name: str, describe: Callable[[Arguments], Fields], more: str = "", **options: type) -> Operation:
    plain = OPERATIONS[name]
    arrays = " ".join([*plain.arrays, *TENSORS, *LISTS, more])
    return Operation(plain.function, arrays, plain.options | OPTIONS | options, describe)


OPERATIONS["pattern_attention"] = extended("attention", pattern_attention)
OPERATIONS["pattern_attention_backward"] = extended(
    "attention_backward", pattern_attention_backward, pattern_gradients=str
)
INTO["pattern_attention"] = extended("attention", pattern_attention, "out!")
