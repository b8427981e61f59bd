"""The attention function of Transformers' continuous batching, which reads the paged cache where it lies."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers.generation.continuous_batching import initialization

import moonkiln.torch as mk
from moonkiln.transformers._keywords import PAGED, options_for

NOT_SLIDING = 1  # the cache's window for a layer that has none
UNSERVED = ("position_bias", "indices", "block_indices")


def ask_for_block_tables() -> None:
    """Transformers keeps them for FlashAttention, and otherwise lists every cached key on the host at each step."""
    vet = initialization.ensure_decode_fast_path_is_available

    @functools.wraps(vet)
    def ensure_decode_fast_path_is_available(config: Any, *arguments: Any, **keywords: Any) -> None:
        if config._attn_implementation != "paged|moonkiln":
            vet(config, *arguments, **keywords)

    initialization.ensure_decode_fast_path_is_available = ensure_decode_fast_path_is_available


def stored(cache: Any, layer: int, rows: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
    """Writes [1, Hk, T, D] to these rows, and gives the layer's two caches as pages."""
    _, index = cache.layer_index_to_group_indices[layer]
    pairs = (cache.key_cache[index], key), (cache.value_cache[index], value)
    return [old.index_copy_(0, rows, new[0].transpose(0, 1)).unflatten(0, (-1, cache.block_size)) for old, new in pairs]


def last_rows(cache: Any, page_table: Tensor, lengths: Tensor) -> Tensor:
    """Where each sequence's newest token goes. The sequences that pad a batch have none."""
    last = (lengths.long() - 1).clamp(min=0)
    pages = page_table.gather(1, last[:, None] // cache.block_size)[:, 0]
    return torch.where(lengths > 0, pages * cache.block_size + last % cache.block_size, cache.write_trash_index)


def page_table_in(rows: Tensor, starts: Tensor, longest: int, page_size: int) -> Tensor:
    """From the row of each key. Entries past a sequence's last page are never read."""
    firsts = starts[:-1, None] + torch.arange(0, longest, page_size, device=rows.device)
    return (rows[firsts.clamp(max=len(rows) - 1)] // page_size).int()


def paged_attention_forward(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **keywords: Any
) -> tuple[Tensor, None]:
    """Takes the batch's new tokens as [1, H, T, D], stores their keys and values, and gives [1, T, H, D]."""
    cache, layer = keywords.get("cache"), module.layer_idx
    if cache is None:
        raise ValueError("'paged|moonkiln' is only for continuous batching; otherwise use 'moonkiln'")
    for name, given in ({name: keywords.get(name) for name in UNSERVED} | {"attention_mask": attention_mask}).items():
        if given is not None:
            raise ValueError(f"the model passes `{name}` to its attention, which Moonkiln lacks in continuous batching")
    options = options_for(query, key, {name: each for name, each in keywords.items() if name not in PAGED})
    (group, _), window = cache.layer_index_to_group_indices[layer], cache.sliding_windows[layer]
    kind = "full_attention" if window == NOT_SLIDING else "sliding_attention"
    starts, longest = (
        each[kind] if isinstance(each, dict) else each for each in (keywords["cu_seq_lens_k"], keywords["max_seqlen_k"])
    )
    q, width = query[0].transpose(0, 1), value.shape[-1]
    value = value if width == key.shape[-1] else pad(value, (0, key.shape[-1] - width))  # the caches are alike
    read, write = keywords["read_index"], keywords["write_index"]
    packed = {"cu_seqlens_q": keywords["cu_seq_lens_q"], "causal": True, **options}

    if keywords.get("block_table") is not None:  # each sequence has one new token
        page_table, lengths = keywords["block_table"][group], starts.diff()
        k, v = stored(cache, layer, last_rows(cache, page_table, lengths), key, value)
        out = mk.decode(q[:, None], k, v, lengths, page_table=page_table, **options)[:, 0]
    elif window == NOT_SLIDING and len(read[group]):
        k, v = stored(cache, layer, write[group], key, value)
        page_table = page_table_in(read[group], starts, longest, cache.block_size)
        out = mk.attention(q, k, v, seqlens_k=starts.diff(), page_table=page_table, **packed)
    else:  # nothing is cached yet, or some of a window's rows are about to be overwritten
        k, v = cache.update(key, value, layer, read, write)
        out = mk.attention(q, k, v, cu_seqlens_k=starts, window=(window - 1 or -1, -1), **packed)
    return out[None, ..., :width], None
