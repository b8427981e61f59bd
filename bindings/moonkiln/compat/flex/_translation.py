"""Turns the recording of two mods into a pattern's expressions."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from moonkiln._dtypes import INT32_MAX
from moonkiln._patterns import SLOTS
from moonkiln.compat.flex._operations import (
    BOOL,
    FLOAT,
    INT,
    OPERATIONS,
    WITH_LITERALS,
    Kind,
    Value,
    cast,
    filled,
    kind_of,
    refusal,
)

Operand = tuple[str, Any]  # what it is, such as "step" or "int", and which
Step = tuple[str, tuple[Operand, ...], tuple[tuple[str, Operand], ...]]  # an operation, its operands and its keywords
Translation = tuple[str | None, str | None, tuple[int, ...], tuple[tuple[str, float], ...]]

LARGEST_FLOAT = torch.finfo(torch.float32).max
NEVER_NEGATIVE = re.compile(r"[bhij]|\d+")


class View(NamedTuple):
    """A captured tensor that is still short of indices."""

    slot: int
    kind: Kind
    rank: int
    is_single: bool
    indices: tuple[str, ...] = ()

    def at(self, index: Any) -> View:
        if not isinstance(index, Value) or index.kind != INT or len(self.indices) == self.rank:
            raise refusal("a tensor whose indices are not one integer for each axis")
        from_end = f"{{0}} + ({{0}} < 0 ? size(t{self.slot}, {len(self.indices)}) : 0)"
        text = index.text if NEVER_NEGATIVE.fullmatch(index.text) else filled(from_end, index).text
        return self._replace(indices=(*self.indices, text))

    def read(self) -> Value:
        if len(self.indices) < self.rank and not self.is_single:
            raise refusal(f"a tensor of {self.rank} axes with {len(self.indices)} indices; a mod must be pointwise")
        indices = [*self.indices, *["0"] * (max(self.rank, 1) - len(self.indices))]
        return cast(Value(f"t{self.slot}[{', '.join(indices)}]", max(self.kind, INT)), self.kind)


def literal(number: float) -> Value:
    if isinstance(number, int):
        if not -INT32_MAX <= number <= INT32_MAX:
            raise refusal(f"the integer {number}, which does not fit in 32 bits")
        return Value(str(number), INT, number)
    text = "inf - inf" if math.isnan(number) else repr(number if abs(number) <= LARGEST_FLOAT else number * math.inf)
    return Value(text, FLOAT, number)


class Translator:
    def __init__(self, steps: tuple[Step, ...] = ()) -> None:
        self.scalars: dict[str, float] = {}
        self.results: list[Value | View] = []
        for step in steps:
            self.results.append(self.result_of(*step))

    def result_of(self, name: str, operands: tuple[Operand, ...], keywords: tuple[tuple[str, Operand], ...]) -> Any:
        if name == "getitem":
            view = self.meaning(operands[0])
            for index in operands[1:]:
                if not isinstance(view, View):
                    raise refusal("an index into what is not a captured tensor")
                view = view.at(self.value(index))
            return view
        if name == "torch.Tensor.__bool__":
            raise refusal("`if`, `and`, `or`, `min` or `max` on its arguments; use torch.where, &, | or torch.minimum")
        if name not in OPERATIONS:
            raise refusal(f"`{name}`")
        is_literal = name in WITH_LITERALS or "rounding_mode" in dict(keywords)
        named = {key: self.value(each, is_literal) for key, each in keywords}
        values = [self.value(each, is_literal) for each in operands]
        try:
            return OPERATIONS[name](*values, **named)
        except TypeError:
            raise refusal(f"`{name}` with these arguments: {', '.join([*['_'] * len(values), *named])}") from None

    def meaning(self, operand: Operand, is_literal: bool = True) -> Any:
        what, which = operand
        if what == "argument":
            return Value(which, FLOAT if which == "s" else INT)
        if what == "step":
            index, dtype = which
            return self.results[index] if self.results else Value("x", Kind[dtype])  # when only the type is asked
        if what == "tensor":
            slot, dtype, rank, is_single = which
            return View(slot, kind_of(dtype), rank, is_single)
        if what == "bool":
            return Value(str(which).lower(), BOOL)
        return which if what == "other" else self.number(which, is_literal)

    def value(self, operand: Operand, is_literal: bool = True) -> Any:
        meaning = self.meaning(operand, is_literal)
        return meaning.read() if isinstance(meaning, View) else meaning

    def number(self, number: float, is_literal: bool) -> Value:
        """A scalar while there is room, so that another offset or width needs no other kernel."""
        value = literal(number)
        if is_literal or len(self.scalars) == SLOTS or not abs(number) <= LARGEST_FLOAT:
            return value
        name = f"n{len(self.scalars)}"
        self.scalars[name] = number
        return Value(name, value.kind)

    def text(self, mod: str, result: Operand, kinds: tuple[Kind, ...]) -> str:
        value = self.value(result)
        if not isinstance(value, Value) or value.kind not in kinds:
            raise ValueError(f"{mod} must give a {'bool' if kinds == (BOOL,) else 'number'}")
        return value.text


def cached(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo runs it rather than tracing it."""
    remembering = lru_cache(maxsize=4096)(function)

    @torch.compiler.assume_constant_result
    def constant(*arguments: Any) -> Any:
        return remembering(*arguments)

    return constant


@cached
def dtype_of(step: Step) -> str:
    name, operands, _ = step
    return (Translator().meaning(operands[0]) if name == "getitem" else Translator().result_of(*step)).kind.name


@cached
def translate(steps: tuple[Step, ...], score_result: Operand, mask_result: Operand) -> Translation:
    """The score and what is visible, or None where they change nothing; the tensors that they read, and the scalars."""
    translator = Translator(steps)
    score = translator.text("score_mod", score_result, (BOOL, INT, FLOAT))
    visible = translator.text("mask_mod", mask_result, (BOOL,))
    read = set(re.findall(r"\b[tn]\d+\b", f"{score} {visible}"))
    slots = tuple(sorted(int(name[1:]) for name in read if name[0] == "t"))
    scalars = tuple((name, number) for name, number in translator.scalars.items() if name in read)
    return None if score == "s" else score, None if visible == "true" else visible, slots, scalars
