"""Records what a score_mod and a mask_mod do, by calling them on stand-ins for their arguments.

That launches nothing, and Dynamo follows the same code. A recording holds only constants, so work on it is cached."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar, has_static_value
from torch.overrides import TorchFunctionMode, resolve_name

from moonkiln._patterns import Pattern
from moonkiln.compat.flex._fingerprint import fingerprint_of
from moonkiln.compat.flex._operations import OPERATIONS, WHERE_METHOD, refusal
from moonkiln.compat.flex._translation import Operand, Step, Translation, cached, dtype_of, translate

Mod = Callable[..., Any]

MOST_REMEMBERED = 4096
NAMESPACES = ("torch.Tensor", "torch.nn.functional", "torch.special", "torch")
QUESTIONS = ("dim", "size", "numel", "is_floating_point", "repr", "hash")  # whose answers need no values
PLAIN, REFLECTED, IN_PLACE, QUESTION = range(4)


@cached
def identify(function: Callable[..., Any]) -> tuple[str, int]:
    """An operation and its form. Another library's keeps its whole name, as it need not mean what PyTorch's does."""
    whole = resolve_name(function) or getattr(function, "__name__", repr(function))
    namespace, _, last = whole.rpartition(".")
    name = last.removeprefix("__").removesuffix("__")
    if name == "get" or name in QUESTIONS:
        return name, QUESTION
    if namespace not in NAMESPACES or whole == WHERE_METHOD or last in ("__bool__", "__int__", "__float__"):
        return whole, PLAIN
    if name not in OPERATIONS and name != last and name[0] in "ri" and name[1:] in OPERATIONS:
        return name[1:], REFLECTED if name[0] == "r" else IN_PLACE
    return (name[:-1], IN_PLACE) if name.endswith("_") else (name, PLAIN)


class Tape(TorchFunctionMode):
    def __init__(self, query: Tensor) -> None:
        super().__init__()
        self.query, self.is_grad_enabled = query, torch.is_grad_enabled()
        self.steps: list[Step] = []
        self.stand_ins: dict[Tensor, Operand] = {}
        self.captured: dict[Tensor, int] = {}  # with its slot
        self.has_computed = False  # whether a mod has also worked on real tensors

    def play(self, mod: Mod, names: str) -> Operand:
        arguments = [self.stand_in(("argument", name), "float32" if name == "s" else "int32") for name in names]
        with self:
            result = mod(*arguments)
        return self.operand(result)

    def stand_in(self, operand: Operand, dtype: str) -> Tensor:
        if torch.compiler.is_compiling():  # Dynamo skips an autograd.Function whose inputs want no gradient
            tensor = self.query[:0].sum().to(getattr(torch, dtype))
        else:
            tensor = self.query.new_empty((), dtype=getattr(torch, dtype))
        self.stand_ins[tensor] = operand
        return tensor

    def is_stand_in(self, value: Any) -> bool:
        if isinstance(value, (tuple, list)):
            return any([self.is_stand_in(each) for each in value])
        return isinstance(value, Tensor) and value in self.stand_ins

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        (name, form), keywords = identify(function), keywords or {}
        if form == QUESTION or not self.is_stand_in((*arguments, *keywords.values())):
            self.has_computed = self.has_computed or form != QUESTION
            return function(*arguments, **keywords)
        if self.is_grad_enabled and not torch.is_grad_enabled():
            raise refusal(f"`{name}` within an autograd.Function or no_grad, as Moonkiln derives the gradient itself")
        if form == IN_PLACE and not self.is_stand_in(arguments[0]):
            raise refusal(f"`{name}` in place on a captured tensor")
        if name == "getitem" and isinstance(arguments[1], tuple):
            arguments = (arguments[0], *arguments[1])
        operands = tuple([self.operand(each) for each in (arguments[::-1] if form == REFLECTED else arguments)])
        step = (name, operands, tuple([(key, self.operand(value)) for key, value in keywords.items()]))
        dtype = dtype_of(step)
        result = ("step", (len(self.steps), dtype))
        self.steps.append(step)
        if form != IN_PLACE:
            return self.stand_in(result, dtype)
        self.stand_ins[arguments[0]] = result
        return arguments[0]

    def operand(self, value: Any) -> Operand:
        if isinstance(value, Tensor):
            return self.stand_ins[value] if value in self.stand_ins else self.capture(value)
        if isinstance(value, bool):
            return ("bool", value)
        if isinstance(value, float):
            return ("float", guard_scalar(value))
        if isinstance(value, int) and has_static_value(value):
            return ("int", guard_scalar(value))
        if isinstance(value, int):  # a symbolic size, which stays so
            return self.capture(self.query.new_full((), value, dtype=torch.int32))
        if isinstance(value, (tuple, list)):
            return ("other", len(value))
        return ("other", value if value is None or isinstance(value, (str, torch.dtype, torch.device)) else ...)

    def capture(self, tensor: Tensor) -> Operand:
        if tensor not in self.captured:
            self.captured[tensor] = len(self.captured)
        is_single = all([has_static_value(size) and size == 1 for size in tensor.shape])
        return ("tensor", (self.captured[tensor], tensor.dtype, tensor.dim(), is_single))


def traced(score_mod: Mod | None, mask_mod: Mod | None, query: Tensor) -> tuple[Translation, Tape]:
    tape = Tape(query)
    score_result = ("argument", "s") if score_mod is None else tape.play(score_mod, "sbhij")
    mask_result = ("bool", True) if mask_mod is None else tape.play(mask_mod, "bhij")
    return translate(tuple(tape.steps), score_result, mask_result), tape


remembered: dict[Hashable, tuple[Translation, list[int]]] = {}  # with the numbers of the captured tensors


def translated(score_mod: Mod | None, mask_mod: Mod | None, query: Tensor) -> tuple[Translation, list[Tensor]]:
    """Also gives the tensor in each slot."""
    key, reached = (None, {}) if torch.compiler.is_compiling() else fingerprint_of(score_mod, mask_mod)
    if key is not None and (known := remembered.get(key)):
        tensors = list(reached)
        return known[0], [tensors[number] for number in known[1]]
    translation, tape = traced(score_mod, mask_mod, query)
    if key is not None and not tape.has_computed and all(tensor in reached for tensor in tape.captured):
        if len(remembered) >= MOST_REMEMBERED:
            remembered.clear()
        remembered[key] = translation, [reached[tensor] for tensor in tape.captured]
    return translation, list(tape.captured)


def pattern_of(score_mod: Mod | None, mask_mod: Mod | None, query: Tensor) -> Pattern | None:
    """None if the mods change nothing."""
    (score, visible, slots, scalars), tensors = translated(score_mod, mask_mod, query)
    if score is None and visible is None:
        return None
    arguments: dict[str, Any] = dict(scalars)
    for slot in slots:
        tensor = tensors[slot] if f"t{slot}[" in (score or "") else tensors[slot].detach()
        arguments[f"t{slot}"] = tensor if tensor.dim() else tensor.to(query.device)[None]
    return Pattern(score=score, visible=visible, **arguments)
