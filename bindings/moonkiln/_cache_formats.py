"""The formats of a quantised KV cache, by the names that Python gives them."""

from __future__ import annotations

from typing import Any

from moonkiln._library import API

FORMATS: dict[str, type] = {"k_format": str, "v_format": str}
GROUP_COLUMNS, GROUP_BYTES = 32, {"q8_0": 34, "q4_0": 18}
ROW_SCALE_BYTES = 4  # in the formats with one scale for a row


def format_constant(key: str, name: str | None) -> str:
    legal = [each.removeprefix("MK_CACHE_").lower() for each in API.constants if each.startswith("MK_CACHE_")]
    if name is not None and name not in legal:
        raise ValueError(f"{key} is {name!r}; it must be one of {', '.join(legal)}")
    return f"MK_CACHE_{(name or 'plain').upper()}"


def has_format(name: str | None) -> bool:
    return name not in (None, "plain")


def value_columns(name: str | None, width: Any) -> Any:
    """The head dim of a v whose last axis has this size. C refuses a size that the format does not have."""
    if name in GROUP_BYTES:
        return width // GROUP_BYTES[name] * GROUP_COLUMNS
    return width - ROW_SCALE_BYTES if has_format(name) else width
