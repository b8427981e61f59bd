"""What flash_attn and flash_attn_3 share: their arguments and their forks', in terms of Moonkiln's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

import moonkiln.torch as mk
from moonkiln._patterns import Pattern
from moonkiln.compat import _heads
from moonkiln.compat._heads import is_given
from moonkiln.compat._padding import FP8, aligned, column_step

Options = dict[str, Any]

# The keywords that vLLM and SGLang add.
RENAMED = {
    "out": "out",
    "sinks": "sinks",
    "s_aux": "sinks",
    "q_v": "qv",
    "only_qv": "only_qv",
    "block_table": "page_table",
    "page_table": "page_table",
    "seqused_k": "seqlens_k",
    "alibi_slopes": "alibi_slopes",
    "dropout_p": "dropout",
    "q_descale": "q_scale",
    "k_descale": "k_scale",
    "v_descale": "v_scale",
    "return_softmax_lse": "return_lse",
    "cp_world_size": "cp_world_size",
    "cp_rank": "cp_rank",
    "cp_tot_seqused_k": "cp_tot_seqused_k",
}
HINTS = ("fa_version", "ver", "scheduler_metadata")  # they only tell upstream how to compute the same result
LACKING = ("mask_mod", "score_mod", "aux_tensors")
WIDEST_SPLIT_V = 256  # past it, only MLA's keys are ever split


def logits(softmax_scale: float | None, causal: bool, window_size: Any, softcap: float) -> Options:
    """Upstream takes any pair as a window, a tensor too."""
    left, right = (-1, -1) if window_size is None else (-1 if each is None else int(each) for each in window_size)
    return {"scale": softmax_scale, "causal": bool(causal), "window": (left, right), "softcap": max(softcap, 0.0)}


def with_forks(options: Options, forks: Mapping[str, Any]) -> Options:
    options = dict(options)
    for name, value in forks.items():
        if name not in RENAMED and name not in HINTS + LACKING:
            raise TypeError(f"unexpected keyword argument '{name}'")
        if name in LACKING and value is not None:
            raise ValueError(f"{name} is not supported; moonkiln.torch.attention takes a pattern")
        if name in RENAMED and is_given(value):
            if is_given(options.get(RENAMED[name])):
                raise ValueError(f"{name} is also given under another name")
            options[RENAMED[name]] = value
    return options


def attend(q: Tensor, k: Tensor, v: Tensor | None, options: Options) -> Any:
    """Consumes the options that are not Moonkiln's own."""
    if options.pop("only_qv", False):
        q = options.pop("qv", None)
        if q is None or v is None:
            raise ValueError("only_qv needs qv and v")
        k, v = v, None if v.shape[-1] == 512 else v  # which selects the MLA kernel
    if k.dtype != FP8:  # upstream ignores the descales of 16-bit tensors, and engines count on that
        options["k_scale"] = options["v_scale"] = None
    if q.dtype != FP8:
        options["q_scale"] = None
    if options.pop("is_unsplit", False) and not options.get("dropout"):  # with which keys are never split
        options["batch_invariant"] = v is None or v.shape[-1] <= WIDEST_SPLIT_V or options.get("qv") is not None
    ranks, rank, totals = (options.pop(name, None) for name in ("cp_world_size", "cp_rank", "cp_tot_seqused_k"))
    if ranks is not None and ranks != 1:
        options |= dealt_keys(options, ranks, rank or 0, totals)
    return _heads.attend(q, k, v, **options)


def dealt_keys(options: Options, ranks: int, rank: int, totals: Tensor | None) -> Options:
    """vLLM's context parallelism deals a sequence's keys to the ranks in turn."""
    if not 0 <= rank < ranks:
        raise ValueError(f"cp_rank is {rank} and cp_world_size {ranks}; the rank must be from 0 to under the size")
    if max(options["window"]) >= 0 or any(is_given(options.get(name)) for name in ("chunk", "alibi_slopes")):
        raise ValueError("cp_world_size does not go with window_size, attention_chunk or alibi_slopes")
    if not options["causal"]:
        return {}
    if totals is None:
        raise ValueError("a causal call with cp_world_size needs cp_tot_seqused_k")
    visible = "j * ranks + rank <= i + totals[b] - Lq"
    return {"causal": False, "pattern": Pattern(visible=visible, ranks=ranks, rank=rank, totals=totals)}


@torch.no_grad()
def attend_to_cache(
    q: Tensor,
    caches: tuple[Tensor, Tensor],
    new: tuple[Tensor | None, Tensor | None],
    lengths: int | Tensor | None,
    leftpad: Tensor | None,
    rotary: Options,
    options: Options,
    cu_seqlens_new: Tensor | None = None,
) -> Any:
    """`lengths` is before the new tokens, and counts the padding."""
    k, v = new
    if (k is None) != (v is None):
        raise ValueError("k and v must be given together")
    if k is None and rotary["cos"] is not None:
        raise ValueError("rotary_cos needs k and v")
    if k is not None and lengths is None:
        raise ValueError("k and v need cache_seqlens")
    table, starts = options.get("page_table"), options.get("cu_seqlens_q")
    if lengths is None and (table is not None or leftpad is not None):
        lengths = capacity(caches[1], table)
    if isinstance(lengths, int):
        batch = (options["qv"] if q is None else q).shape[0] if starts is None else starts.shape[0] - 1
        lengths = torch.full((batch,), lengths, dtype=torch.int32, device=caches[1].device)
    if k is not None and v is not None and lengths is not None:
        q = append(q, caches, k, v, lengths, cu_seqlens_new, rotary, options)
        lengths = lengths + (k.shape[1] if cu_seqlens_new is None else cu_seqlens_new.diff())
    if leftpad is not None and lengths is not None:
        lengths = (lengths - leftpad).clamp(0)
        if table is None:
            options["leftpad_k"] = leftpad
        else:
            options["page_table"] = rows_after(leftpad, table, options.pop("batch_idx"), caches[1].shape[1])
            caches = caches[0].flatten(0, 1)[:, None], caches[1].flatten(0, 1)[:, None]
    return attend(q, *caches, options | {"seqlens_k": lengths, "is_cache": True})


def capacity(cache: Tensor, table: Tensor | None) -> int:
    return cache.shape[1] * (1 if table is None else table.shape[1])


def rows_after(leftpad: Tensor, table: Tensor, batch_idx: Tensor | None, page_size: int) -> Tensor:
    """A table of pages of one row each, which starts after the padding."""
    table = table if batch_idx is None else table[batch_idx]
    rows = table.shape[1] * page_size
    keys = (torch.arange(rows, device=table.device) + leftpad[:, None]).clamp(max=rows - 1)
    return table.gather(1, keys // page_size) * page_size + (keys % page_size).int()


def append(
    q: Tensor,
    caches: tuple[Tensor, Tensor],
    k: Tensor,
    v: Tensor,
    lengths: Tensor,
    cu_seqlens: Tensor | None,
    rotary: Options,
    options: Options,
) -> Tensor:
    """Stores k and v, and gives q, rotated as k is."""
    if (k.dtype, v.dtype) != (caches[0].dtype, caches[1].dtype):
        raise ValueError(f"k and v are {k.dtype} and {v.dtype}; they must have the dtypes of the caches")
    step = column_step(k)
    if (k.shape[-1], v.shape[-1]) != (caches[0].shape[-1], caches[1].shape[-1]):
        raise ValueError(f"the head dims of k and v are {k.shape[-1]} and {v.shape[-1]}; they must be the caches'")
    given = {"page_table": options.get("page_table"), "batch_idx": options["batch_idx"], "cu_seqlens": cu_seqlens}
    if rotary["cos"] is not None or rotary["sin"] is not None:
        is_local = options["causal"] or max(options["window"]) >= 0 or options.get("chunk")
        given |= rotary | {"cos": widened(rotary["cos"]), "sin": widened(rotary["sin"])}
        given |= {"q": widened(aligned(q, step)), "cu_seqlens_q": options.get("cu_seqlens_q")}
        given["one_query_position"] = not is_local
    k, v = widened(aligned(k, step)), widened(aligned(v, step))
    wide_caches = aligned(caches[0], step), aligned(caches[1], step)
    *_, rotated = mk.cache_append(k, v, *wide_caches, lengths, **given)
    for cache, wide in zip(caches, wide_caches, strict=True):
        if wide is not cache:
            cache.copy_(wide[..., : cache.shape[-1]])
    return q if rotated is None else rotated[..., : q.shape[-1]].to(q.dtype)


def widened(tensor: Any) -> Any:
    return tensor.bfloat16() if tensor is not None and tensor.dtype == FP8 else tensor
