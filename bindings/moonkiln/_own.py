"""Describes a call of any operation that a bundle declares, from its descriptor and its plan alone."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace as Arguments

from moonkiln import _bundles
from moonkiln._descriptor import DTYPE_NAMES, Descriptor, Fields, Result
from moonkiln._operations import Operation


def names_in(returns: str | Sequence[str]) -> tuple[str, ...]:
    return (returns,) if isinstance(returns, str) else tuple(returns)


@cache
def own_operation(name: str, arrays: str, returns: tuple[str, ...], ordinal: int) -> Operation:
    """`arrays` is as Operation takes it. The fields in `returns` get the plan's outputs, in order."""

    def describe(arguments: Arguments) -> Fields:
        fields = vars(arguments)
        for field in returns:
            if fields.pop(field, None) is not None or returns.count(field) > 1:
                raise ValueError(f"{field} is named twice; a result is named once, in returns")
        _, plan = _bundles.serve(Descriptor(name, fields), ordinal)
        if len(returns) > plan.output_count:
            raise ValueError(f"returns names {len(returns)} results, but the plan of {name} has {plan.output_count}")
        for field, output in zip(returns, plan.outputs, strict=False):
            fields[field] = Result(tuple(output.shape[: output.rank]), DTYPE_NAMES[output.dtype])
        return fields

    return Operation(name, arrays, {}, describe)
