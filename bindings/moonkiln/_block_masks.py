"""Lists of the blocks of logits that attention visits, in FlexAttention's layout."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from moonkiln._dtypes import converted
from moonkiln._framework import Framework

LISTS = ["kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices"]


@dataclass(eq=False)
class BlockMask:
    """For each block of queries, the blocks of keys that it sees, in any order. Those in neither list are hidden.

    A pattern's `visible` decides in the first lists' blocks, and is not asked in the full ones. B and H may be 1."""

    kv_num_blocks: Any  # [B, H, blocks of queries]: how many entries of each list count
    kv_indices: Any  # [B, H, blocks of queries, n]
    full_kv_num_blocks: Any = None
    full_kv_indices: Any = None
    block_size: tuple[int, int] = (128, 128)  # queries and keys; multiples of 128


def block_options(block_size: Any) -> dict[str, int]:
    sizes = block_size if isinstance(block_size, (tuple, list)) else (block_size, block_size)
    if len(sizes) != 2 or not all(isinstance(size, int) and size > 0 for size in sizes):
        raise ValueError(f"block_size is {block_size!r}; it must be a multiple of 128, or a pair of them")
    return {"block_q": sizes[0], "block_k": sizes[1]}


def lists_of(f: Framework[Any], block_mask: BlockMask) -> tuple[dict[str, Any], dict[str, int]]:
    """The arrays and options that stand for it in an operation."""
    if not isinstance(block_mask, BlockMask):
        raise ValueError(f"block_mask is of type {type(block_mask).__name__}; it must be a moonkiln.BlockMask")
    if block_mask.kv_num_blocks is None:
        raise ValueError("block_mask has no kv_num_blocks")
    given = {name: getattr(block_mask, name) for name in LISTS}
    arrays = {name: converted(f, "indices", each) if hasattr(each, "dtype") else each for name, each in given.items()}
    return arrays, block_options(block_mask.block_size)
