"""PyTorch's pointwise operations, as expressions."""

from __future__ import annotations

import re
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import torch

LONGEST_TEXT = 10000  # that the generator takes
WHERE_METHOD = "torch.Tensor.where"  # whose arguments are in another order than the function's


class Kind(IntEnum):
    """Each is named after the dtype that a mod sees, and widens to the next."""

    bool = 0
    int32 = 1
    float32 = 2


BOOL, INT, FLOAT = Kind


class Value(NamedTuple):
    text: str
    kind: Kind
    number: float | None = None  # of a literal


def refusal(what: str) -> ValueError:
    return ValueError(f"Moonkiln's flex_attention cannot translate a mod that has {what}")


def kind_of(dtype: torch.dtype) -> Kind:
    return BOOL if dtype == torch.bool else FLOAT if dtype.is_floating_point else INT


def filled(form: str, *values: Value, kind: Kind | None = None) -> Value:
    """In `form`, {0} and {1} stand for the values. The result is by default of their widest kind."""
    if not all(isinstance(each, Value) for each in values):
        raise TypeError
    texts = [each.text if re.fullmatch(r"[\w.]+", each.text) else f"({each.text})" for each in values]
    text = form.format(*texts)
    if len(text) > LONGEST_TEXT:
        raise refusal(f"an expression of over {LONGEST_TEXT} characters; keep part of it in a tensor")
    return Value(text, max(each.kind for each in values) if kind is None else kind)


def form(text: str, kind: Kind | None = None, *, on_bools: str | None = None) -> Callable[..., Value]:
    def apply(*values: Value) -> Value:
        are_bools = all(getattr(each, "kind", None) == BOOL for each in values)
        return filled(on_bools if on_bools and are_bools else text, *values, kind=kind)

    def unary(input: Value) -> Value:
        return apply(input)

    def binary(input: Value, other: Value) -> Value:
        return apply(input, other)

    return binary if "{1}" in text else unary


def cast(value: Value, kind: Kind) -> Value:
    if kind == BOOL and value.number is not None:
        return Value("true" if value.number else "false", BOOL)
    return value if value.kind == kind else filled(("{0} != 0", "int({0})", "float({0})")[kind], value, kind=kind)


def to(input: Value, *targets: Any, **named: Any) -> Value:
    """No value is rounded to 16 bits, as in PyTorch's compiled kernels."""
    for target in (*targets, *(named.get(key) for key in ("dtype", "other"))):
        if target in (torch.int8, torch.uint8, torch.int16):
            raise refusal(f"a cast to {target}")
        if isinstance(target, (Value, torch.dtype)):
            return cast(input, target.kind if isinstance(target, Value) else kind_of(target))
    return input


def full_like(input: Value, fill_value: Value, *, dtype: torch.dtype | None = None, device: Any = None) -> Value:
    return to(fill_value, dtype or input)


def new_full(input: Value, axes: int, fill_value: Value, **options: Any) -> Value:
    if axes != 0:
        raise refusal("a new tensor with axes")
    return full_like(input, fill_value, **options)


def shift_for(dividend: Value, divisor: Value) -> int | None:
    number = divisor.number
    is_power_of_2 = dividend.kind != FLOAT and isinstance(number, int) and number > 0 and number.bit_count() == 1
    return int(number or 0).bit_length() - 1 if is_power_of_2 else None


def floor_divide(input: Value, other: Value) -> Value:
    if FLOAT in (input.kind, other.kind):
        return filled("floor({0} / {1})", input, other)
    shift = shift_for(input, other)
    return filled("floor_div({0}, {1})" if shift is None else f"{{0}} >> {shift}", input, other, kind=INT)


def remainder(input: Value, other: Value) -> Value:
    if FLOAT in (input.kind, other.kind):
        return filled("{0} - floor({0} / {1}) * {1}", input, other)
    shift = shift_for(input, other)
    return filled("mod({0}, {1})" if shift is None else f"{{0}} & {2**shift - 1}", input, other, kind=INT)


def trunc(input: Value) -> Value:
    return filled("{0} < 0 ? ceil({0}) : floor({0})", input) if input.kind == FLOAT else input


def divide(input: Value, other: Value, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return filled("float({0}) / {1}", input, other, kind=FLOAT)
    return floor_divide(input, other) if rounding_mode == "floor" else trunc(filled("{0} / {1}", input, other))


def power(input: Value, exponent: Value) -> Value:
    if isinstance(exponent.number, int) and 0 < exponent.number <= 4:
        return filled(" * ".join(["{0}"] * exponent.number), input, exponent)
    if FLOAT in (input.kind, exponent.kind):
        return filled("exp2({1})" if input.number == 2 else "pow({0}, {1})", input, exponent)
    if input.number != 2:
        raise refusal("`pow` of integers, other than 2 ** n or n to the power of 1 to 4")
    return filled("{0} < 0 ? 0 : 1 << {0}", exponent, kind=INT)


def clamp(input: Value, min: Value | None = None, max: Value | None = None) -> Value:
    raised = input if min is None else filled("max({0}, {1})", input, min)
    return raised if max is None else filled("min({0}, {1})", raised, max)


def where(condition: Value, input: Value, other: Value) -> Value:
    return filled("{0} ? {1} : {2}", condition, input, other)


def erf(input: Value) -> Value:
    """Abramowitz and Stegun's 7.1.26, which is within 1.5e-7. With abs, the derivative at 0 would be lost."""
    t = filled("1 / (1 + 0.3275911 * ({0} < 0 ? -{0} : {0}))", input, kind=FLOAT)
    series = (
        "{0} * (0.254829592 + {0} * (-0.284496736 + {0} * (1.421413741 + {0} * (-1.453152027 + {0} * 1.061405429))))"
    )
    return filled("({0} < 0 ? -1 : 1) * (1 - {1} * exp(-float({0}) * {0}))", input, filled(series, t))


def gelu(input: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return filled("{0} * sigmoid(1.5957691 * ({0} + 0.044715 * {0} * {0} * {0}))", input, kind=FLOAT)
    return filled("0.5 * {0} * (1 + {1})", input, erf(filled("{0} * 0.70710678", input, kind=FLOAT)))


def whole(function: str) -> Callable[..., Value]:
    return lambda input: filled(function + "({0})", input) if input.kind == FLOAT else input


ZERO, ONE = Value("0", INT, 0), Value("1", INT, 1)
COMPARISONS = {"eq": "==", "ne not_equal": "!=", "lt less": "<", "le less_equal": "<="}
COMPARISONS |= {"gt greater": ">", "ge greater_equal": ">="}
BY_NAMES: dict[str, Callable[..., Value]] = {
    "add": form("{0} + {1}", on_bools="{0} || {1}"),
    "sub subtract": form("{0} - {1}"),
    "mul multiply": form("{0} * {1}", on_bools="{0} && {1}"),
    "truediv div divide true_divide": divide,
    "floordiv floor_divide": floor_divide,
    "mod remainder": remainder,
    "fmod": lambda a, b: filled("{0} - {1} * {2}", a, divide(a, b, rounding_mode="trunc"), b),
    "pow": power,
    "neg negative": form("-{0}"),
    "abs absolute": form("abs({0})"),
    "sign": lambda input: cast(filled("({0} > 0) - ({0} < 0)", input, kind=INT), input.kind),
    "square": form("{0} * {0}"),
    "reciprocal": form("1. / {0}", FLOAT),
    "minimum min": form("min({0}, {1})", on_bools="{0} && {1}"),
    "maximum max": form("max({0}, {1})", on_bools="{0} || {1}"),
    "clamp clip": clamp,
    "clamp_min": lambda input, min: clamp(input, min=min),
    "clamp_max": lambda input, max: clamp(input, max=max),
    "relu": lambda input, inplace=False: filled("max(0, {0})", input),  # at 0 the derivative is that of the first
    "where": where,
    WHERE_METHOD: lambda input, condition, other: where(condition, input, other),
    "masked_fill": lambda input, mask, value: where(mask, to(value, input), input),
    "floor": whole("floor"),
    "ceil": whole("ceil"),
    "trunc": trunc,
    **{name: form(name + "({0})", FLOAT) for name in ("exp", "exp2", "log", "log2", "sqrt", "tanh", "sigmoid")},
    "expm1": form("exp({0}) - 1", FLOAT),
    "log1p": form("log(1. + {0})", FLOAT),
    "log10": form("log2({0}) * 0.30103", FLOAT),
    "rsqrt": form("1 / sqrt({0})", FLOAT),
    "silu": lambda input, inplace=False: filled("{0} * sigmoid({0})", input),
    "erf": erf,
    "gelu": gelu,
    "softplus": form("{0} > 20 ? {0} : log(1 + exp({0}))", FLOAT),
    **{names: form(f"{{0}} {symbol} {{1}}", BOOL) for names, symbol in COMPARISONS.items()},
    "and bitwise_and": form("{0} & {1}", on_bools="{0} && {1}"),
    "or bitwise_or": form("{0} | {1}", on_bools="{0} || {1}"),
    "xor bitwise_xor": form("{0} ^ {1}", on_bools="{0} != {1}"),
    "invert bitwise_not": form("~{0}", on_bools="!{0}"),
    "lshift bitwise_left_shift": form("{0} << {1}"),
    "rshift bitwise_right_shift": form("{0} >> {1}"),
    "logical_and": form("{0} != 0 && {1} != 0", BOOL),
    "logical_or": form("{0} != 0 || {1} != 0", BOOL),
    "logical_xor": form("({0} != 0) != ({1} != 0)", BOOL),
    "logical_not": form("{0} == 0", BOOL),
    "to type type_as": to,
    "bool": lambda input: cast(input, BOOL),
    "int long": lambda input: cast(input, INT),
    "float double half bfloat16": lambda input: cast(input, FLOAT),
    "positive clone contiguous": lambda input: input,
    "full_like": full_like,
    "zeros_like": lambda input, **options: full_like(input, ZERO, **options),
    "ones_like": lambda input, **options: full_like(input, ONE, **options),
    "new_full": new_full,
    "new_zeros": lambda input, size, **options: new_full(input, size, ZERO, **options),
    "new_ones": lambda input, size, **options: new_full(input, size, ONE, **options),
}
OPERATIONS = {name: function for names, function in BY_NAMES.items() for name in names.split()}

# Kernels are faster for knowing these operations' numbers.
WITH_LITERALS = frozenset(
    name
    for names in BY_NAMES
    if names.split()[0] in ("floordiv", "mod", "fmod", "pow", "and", "or", "xor", "lshift", "rshift")
    for name in names.split()
)
