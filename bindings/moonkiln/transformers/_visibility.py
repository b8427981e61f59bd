"""Which keys each query sees, in the kernels' terms.

While a graph is traced or captured nothing may wait for the GPU, so sizes then follow from shapes alone."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers.utils.import_utils import is_tracing

MOST_DECODED_TOKENS = 16
NO_WINDOW = (-1, -1)


@dataclass
class Packing:
    """The tokens of a [B, S] batch that count, end to end."""

    rows: tuple[Tensor, Tensor] | None  # their two indices, unless all count
    cu_seqlens: Tensor

    def gather(self, tensor: Tensor) -> Tensor:
        return tensor.flatten(0, 1) if self.rows is None else tensor[self.rows_on(tensor.device)]

    def scatter(self, packed: Tensor, batch: int, length: int) -> Tensor:
        if self.rows is None:
            return packed.unflatten(0, (batch, length))
        return packed.new_zeros(batch, length, *packed.shape[1:]).index_put_(self.rows_on(packed.device), packed)

    def rows_on(self, device: torch.device) -> tuple[Tensor, ...]:
        return tuple(index.to(device) for index in self.rows or ())


@dataclass
class Visibility:
    """What a [B, 1, Sq, Sk] mask means. Padding is either packed away, or hidden by `mask`."""

    shape: tuple[int, int, int, int]
    causal: bool = False
    window: tuple[int, int] = NO_WINDOW
    queries: Packing | None = None
    keys: Packing | None = None
    lengths: Tensor | None = None  # of a cache, which decoding does not repack
    mask: Tensor | None = None  # additive
    is_real: Tensor | None = None  # [B, Sk]: which keys are not padding
    bounds: Tensor | None = None  # where documents start in the flattened batch, and then its end
    knows_positions: bool = False  # whether the bounds already follow position_ids
    ignores_positions: bool = False  # whether the model keeps position_ids from its mask
    first_query: Any = None  # under a causal mask, the key that is the first query's own
    last_split: Any = None  # see split_into_documents

    @property
    def hides_nothing(self) -> bool:
        return not self.causal and self.window == NO_WINDOW and self.keys is None and self.mask is None

    def as_tensor(self, mask: Tensor) -> Visibility:
        """With the values of the mask in place of all that they say."""
        plain = replace(self, causal=False, window=NO_WINDOW, queries=None, keys=None, lengths=None)
        return replace(plain, mask=additive(mask), last_split=None)

    def fitted_to(self, shape: tuple[int, int, int, int]) -> Visibility | None:
        """For a layer whose queries or keys are not those that the mask was made for."""
        if shape == self.shape:
            return self
        if self.hides_nothing:
            return Visibility(shape, ignores_positions=self.ignores_positions)
        is_alike_for_all_queries = self.keys is not None and self.queries is None
        if is_alike_for_all_queries and (shape[0], shape[3]) == (self.shape[0], self.shape[3]):
            return replace(self, shape=shape, last_split=None)
        return None


def require(condition: Tensor, message: str) -> None:
    if is_tracing(condition):
        torch._assert_async(condition, message)
    elif not condition:
        raise ValueError(message)


def additive(mask: Tensor) -> Tensor:
    return torch.where(mask, 0.0, -math.inf).bfloat16() if mask.dtype == torch.bool else mask


def row_bounds(batch: int, length: int, device: Any) -> Tensor:
    return torch.arange(batch + 1, device=device) * length


def pack(is_real: Tensor | None, bounds: Tensor) -> Packing:
    """Makes a sequence of the real tokens between each two bounds."""
    if is_real is None:
        return Packing(None, bounds.int())
    flat, length = is_real.flatten(), is_real.shape[1]
    # In a graph the padding is kept, after the last sequence.
    order = (~flat).byte().argsort(stable=True) if is_tracing(flat) else flat.nonzero()[:, 0]
    return Packing((order // length, order % length), pad(flat.cumsum(0), (1, 0))[bounds].int())
