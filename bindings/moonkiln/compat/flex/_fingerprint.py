"""Tells when mods must do just what they did before, so that an eager call need not run them again."""

from __future__ import annotations

import builtins
import dis
import math
from collections.abc import Hashable
from functools import lru_cache, partial
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any

import torch

PLAIN_TYPES = (type(None), bool, int, float, str, torch.dtype, torch.device, torch.Size)
PURE_BUILTINS = "abs all any bool enumerate float int isinstance len max min range reversed sum tuple zip ValueError"
PURE = {id(each) for each in (math, torch, torch.nn.functional, *map(vars(builtins).get, PURE_BUILTINS.split()))}
DEEPEST = 12  # which also ends a cycle


class UnknownError(Exception):
    """A mod can reach something, such as an object's attribute, that may change unseen."""


@lru_cache(maxsize=4096)
def globals_read_by(code: CodeType) -> tuple[str, ...] | None:
    """None if it imports, or writes to, what outlives it."""
    names = []
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("IMPORT_NAME", "STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR"):
            return None
        if instruction.opname == "LOAD_GLOBAL":
            names.append(instruction.argval)
    for inner in (globals_read_by(each) for each in code.co_consts if isinstance(each, CodeType)):
        if inner is None:
            return None
        names += inner
    return tuple(dict.fromkeys(names))


def reachable_from(function: FunctionType) -> list[Any]:
    names = globals_read_by(function.__code__)
    if names is None or function.__dict__:
        raise UnknownError
    try:
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # an empty one
        raise UnknownError from None
    named = [function.__globals__.get(name, vars(builtins).get(name)) for name in names]
    return [function.__defaults__, *(function.__kwdefaults__ or {}).values(), *cells, *named]


def fingerprint(value: Any, tensors: dict[torch.Tensor, int], depth: int = 0) -> Hashable:
    """All that a recording can depend on. The tensors that it reaches are numbered in `tensors`, and are not held."""
    kind = type(value)
    if kind in PLAIN_TYPES:
        return kind, value
    if id(value) in PURE or kind is BuiltinFunctionType and value.__module__ in ("math", "torch"):
        return value
    if isinstance(value, torch.Tensor) and not value.__dict__:
        return tensors.setdefault(value, len(tensors)), value.dtype, value.shape
    if kind is FunctionType:
        head, parts = value.__code__, reachable_from(value)
    elif kind is partial:
        head, parts = tuple(value.keywords), [value.func, value.args, *value.keywords.values()]
    elif kind in (tuple, list):
        head, parts = kind, value
    else:
        raise UnknownError
    if depth == DEEPEST:
        raise UnknownError
    return head, *[fingerprint(part, tensors, depth + 1) for part in parts]


def fingerprint_of(*mods: Any) -> tuple[Hashable | None, dict[torch.Tensor, int]]:
    """None if they have none."""
    tensors: dict[torch.Tensor, int] = {}
    try:
        return (torch.is_grad_enabled(), fingerprint(mods, tensors)), tensors
    except UnknownError:
        return None, tensors
