"""Calls an operation by the fields of its C descriptor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax

from moonkiln._own import names_in, own_operation
from moonkiln.jax._launch import launch, ordinals


def call(operation: str, /, *, returns: str | Sequence[str], **fields: Any) -> Any:
    """Runs mk_<operation>, which a bundle given to load_bundle may declare, with these fields in its descriptor.

    The fields that `returns` names are allocated as the plan's outputs, in order. One name gives an array, and a list
    of them a tuple. The operation must write to nothing else."""
    arrays = {name: value for name, value in fields.items() if isinstance(value, jax.Array)}
    options = {name: value for name, value in fields.items() if name not in arrays}
    results = launch(own_operation(operation, " ".join(arrays), names_in(returns), ordinals()[0]), arrays, options)
    return results[0] if isinstance(returns, str) else tuple(results)
