"""The public functions, which moonkiln.torch and moonkiln.jax share. T is the framework's tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple

from moonkiln._block_masks import BlockMask, block_options, lists_of
from moonkiln._framework import Framework, T, dtype_name
from moonkiln._operations import FP8
from moonkiln._patterns import Pattern, chunked, inputs_of


class Routing(NamedTuple):
    """The T * C choices of T tokens, as the rows of a grouped GEMM. Rows past the last group hold 0."""

    offsets: Any  # [G]: the row at which each group ends
    tokens: Any  # each row's token
    choices: Any  # each row's token * C + choice
    token_weights: Any = None  # each row's weight, if weights were given


class Functions(Generic[T]):
    def __init__(self, framework: Framework[T]) -> None:
        self.framework = framework

    def attention(
        self,
        q: T,
        k: T,
        v: T | None,
        *,
        causal: bool = False,
        window: tuple[int, int] = (-1, -1),
        scale: float | None = None,
        cu_seqlens_q: T | None = None,
        cu_seqlens_k: T | None = None,
        max_seqlen_q: int | None = None,
        max_seqlen_k: int | None = None,
        deterministic: bool = False,
        return_lse: bool = False,
        seqlens_q: T | None = None,
        seqlens_k: T | None = None,
        page_table: T | None = None,
        batch_idx: T | None = None,
        top_left: bool = False,
        softcap: float = 0.0,
        alibi_slopes: T | None = None,
        mask: T | None = None,
        sinks: T | None = None,
        q_scale: T | None = None,
        k_scale: T | None = None,
        v_scale: T | None = None,
        fast_fp8: bool = False,
        pattern: Pattern | None = None,
        block_mask: BlockMask | None = None,
        chunk: int = 0,
        shared_prefix: T | None = None,
        batch_invariant: bool = False,
        qv: T | None = None,
        leftpad_k: T | None = None,
        dropout: float = 0.0,
        dropout_seed: T | None = None,
        out: T | None = None,
        k_format: str | None = None,
        v_format: str | None = None,
    ) -> Any:
        """softmax(scale q k^T) v. Gives out, shaped like q with v's head dim, or (out, lse) with return_lse.

        Rows outside every sequence, and rows that see no key, are 0.

        Args:
            q: [B, Sq, H, D], or packed [Tq, H, D], in bf16, f16 or e4m3.
            k, v: [B, Sk, Hk, D], packed [Tk, Hk, D], or paged [pages, page size, Hk, D]. Hk divides H.
                For MLA in one cache, a v of None is the first 512 columns of k.
            causal: A query sees no key past its position. Query i stands at i + Lk - Lq, or at i with top_left.
            window: How far a query sees to its (left, right); -1 is no bound.
            scale: 1 / sqrt(D) by default.
            cu_seqlens_q, cu_seqlens_k: [B + 1], for a packed side: the row at which each sequence starts.
            max_seqlen_q, max_seqlen_k: Hints that other libraries need. The results do not depend on them.
            deterministic: Equal calls give equal gradients, bit for bit.
            return_lse: Also gives the natural log of each row's sum, as f32 [B, H, Sq] or packed [H, Tq].
            seqlens_q, seqlens_k: [B]: how many of each sequence's rows are in use.
            page_table: [B, pages for a sequence]. It needs the keys' lengths.
            batch_idx: [B]: the row of k and v, or of page_table, that each sequence uses.
            softcap: If positive, a logit z becomes softcap * tanh(z / softcap).
            alibi_slopes: [H] or [B, H]: slope * |position - key| is subtracted from each logit.
            mask: [B, H, Sq, Sk], any of them 1. A float mask is added to the logits, and False hides a key.
            sinks: [H]: one more logit in every row's sum, with no value.
            q_scale, k_scale, v_scale: [1], [Hk] or [B, Hk]: what stored e4m3 values are multiplied by.
            fast_fp8: With e4m3, the softmax's weights may be rounded to e4m3 too, which drifts over many keys.
            pattern: A score, a mask or both, written as expressions.
            block_mask: The blocks to visit, from `block_mask` or the user's own. The other arguments still apply.
            chunk: If positive, a query at position p sees only the keys j with j // chunk == p // chunk.
            shared_prefix: [1], with page_table: how many keys at the start of every sequence are in the same pages.
            batch_invariant: A token's bits depend neither on the batch nor on how its prompt was cut into chunks.
            qv: For MLA in two caches, like q with v's head dim: qv v^T is added to q k^T. It has no gradient.
            leftpad_k: [B], with a dense k and seqlens_k: the rows before each sequence's keys.
            dropout: Under 1: the chance that a weight becomes 0. The others are divided by 1 - dropout.
            dropout_seed: In PyTorch int64 [2], by default from the device's generator. JAX needs a PRNG key.
            out: In PyTorch, the tensor to write to. The call then has no gradient.
            k_format, v_format: How a uint8 k or v is quantised, such as "q8_0". The call then has no gradient.
        """
        if chunk:
            pattern, window = chunked(chunk, window, pattern)
        q, k, v, qv = self.framework.autocast(q, k, v, qv)
        arrays = {
            "q": q,
            "k": k,
            "v": v,
            "cu_seqlens_q": cu_seqlens_q,
            "cu_seqlens_k": cu_seqlens_k,
            "seqlens_q": seqlens_q,
            "seqlens_k": seqlens_k,
            "page_table": page_table,
            "batch_idx": batch_idx,
            "q_scale": q_scale,
            "k_scale": k_scale,
            "v_scale": v_scale,
            "alibi_slopes": alibi_slopes,
            "mask": mask,
            "sinks": sinks,
            "shared_prefix": shared_prefix,
            "qv": qv,
            "leftpad_k": leftpad_k,
            "dropout_seed": self.framework.seed(q, dropout_seed) if dropout else None,
        }
        options = self.logits(causal, window, scale, softcap, top_left, return_lse)
        options |= {"fast_fp8": fast_fp8, "deterministic": deterministic, "batch_invariant": batch_invariant}
        if fast_fp8 and hasattr(k, "dtype") and dtype_name(k) == FP8:  # it has no gradient, and an LSE slows it
            options["with_lse"] = return_lse
        options["dropout"] = float(dropout)
        options["k_format"], options["v_format"] = k_format, v_format
        results = self.attend("attention", arrays, options, pattern, out, block_mask)
        return tuple(results) if return_lse else results[0]

    def block_mask(
        self,
        q: T,
        k: T,
        *,
        pattern: Pattern | None = None,
        mask: T | None = None,
        chunk: int = 0,
        causal: bool = False,
        window: tuple[int, int] = (-1, -1),
        top_left: bool = False,
        cu_seqlens_q: T | None = None,
        cu_seqlens_k: T | None = None,
        seqlens_q: T | None = None,
        seqlens_k: T | None = None,
        page_table: T | None = None,
        batch_idx: T | None = None,
        leftpad_k: T | None = None,
        max_seqlen_q: int | None = None,
        max_seqlen_k: int | None = None,
        block_size: int | tuple[int, int] = 128,
        per_head: bool = False,
    ) -> BlockMask:
        """Lists the blocks that `attention` must visit, once for all the calls that have these same arguments.

        Of q and k, only the shapes matter. Arguments that are not listed mean what they do in `attention`.

        Args:
            max_seqlen_q, max_seqlen_k: No sequence is longer. They keep the lists of a packed batch small.
            block_size: Queries and keys in a block: multiples of 128.
            per_head: Gives each head its own lists. Only a pattern given by name needs it, if its `visible` reads h.
        """
        if chunk:
            pattern, window = chunked(chunk, window, pattern)
        arrays = {"q": q, "k": k, "mask": mask, "cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
        arrays |= {"seqlens_q": seqlens_q, "seqlens_k": seqlens_k, "page_table": page_table, "batch_idx": batch_idx}
        arrays["leftpad_k"] = leftpad_k
        sizes = block_options(block_size)
        options: dict[str, Any] = {"causal": causal, "top_left": top_left, **sizes}
        options["window_left"], options["window_right"] = window
        options |= {"max_seqlen_q": max_seqlen_q, "max_seqlen_k": max_seqlen_k, "per_head": per_head}
        own_arrays, own_options = ({}, {}) if pattern is None else inputs_of(self.framework, pattern)
        lists = self.framework.run("block_mask", arrays | own_arrays, options | own_options)
        return BlockMask(lists[0], lists[1], lists[2], lists[3], (sizes["block_q"], sizes["block_k"]))

    def decode(
        self,
        q: T,
        k_cache: T,
        v_cache: T | None,
        seqlens: T | None,
        *,
        batch_idx: T | None = None,
        page_table: T | None = None,
        causal: bool = True,
        window: tuple[int, int] = (-1, -1),
        scale: float | None = None,
        return_lse: bool = False,
        cu_seqlens_q: T | None = None,
        cu_seqlens_k: T | None = None,
        seqlens_q: T | None = None,
        max_seqlen_q: int | None = None,
        split_size: int = 0,
        unmerged: bool = False,
        softcap: float = 0.0,
        alibi_slopes: T | None = None,
        mask: T | None = None,
        sinks: T | None = None,
        q_scale: T | None = None,
        k_scale: T | None = None,
        v_scale: T | None = None,
        pattern: Pattern | None = None,
        leftpad_k: T | None = None,
        out: T | None = None,
        k_format: str | None = None,
        v_format: str | None = None,
    ) -> Any:
        """Attention of a few new tokens over the first `seqlens` keys of a cache that already holds them.

        Gives out, or (out, lse) with return_lse. Arguments that are not listed mean what they do in `attention`.

        Args:
            q: [B, Sq, H, D], or packed [Tq, H, D] with cu_seqlens_q.
            k_cache, v_cache: [B, Sk, Hk, D], packed or paged, in 16 bits, e4m3 or a format.
            seqlens: [B]: the keys in use, the new ones included. None means all.
            max_seqlen_q: For a packed q, no sequence has more tokens than this; 16 by default.
            split_size: Keys in a split, so that a sequence gives the same bits in any batch. With 0, the batch's
                keys are dealt evenly to the GPU.
            unmerged: With a split_size, out is f32, and out and lse have a leading axis of splits for `merge`.
        """
        if unmerged and out is not None:
            raise ValueError("out cannot take unmerged splits")
        if pattern is not None and (split_size or unmerged):
            raise ValueError("split_size and unmerged do not go with pattern")
        q, k, v = self.framework.autocast(q, k_cache, v_cache)
        arrays = {
            "q": q,
            "k": k,
            "v": v,
            "seqlens_k": seqlens,
            "leftpad_k": leftpad_k,
            "page_table": page_table,
            "batch_idx": batch_idx,
            "cu_seqlens_q": cu_seqlens_q,
            "cu_seqlens_k": cu_seqlens_k,
            "seqlens_q": seqlens_q,
            "alibi_slopes": alibi_slopes,
            "mask": mask,
            "sinks": sinks,
            "q_scale": q_scale,
            "k_scale": k_scale,
            "v_scale": v_scale,
        }
        options = self.logits(causal, window, scale, softcap, False, return_lse)
        options["max_seqlen_q"], options["split_size"], options["unmerged"] = max_seqlen_q, split_size, unmerged
        options["k_format"], options["v_format"] = k_format, v_format
        results = self.attend("decode", arrays, options, pattern, out)
        return tuple(results) if return_lse else results[0]

    def attend(
        self,
        name: str,
        arrays: dict[str, T | None],
        options: dict[str, Any],
        pattern: Pattern | None,
        out: T | None,
        block_mask: BlockMask | None = None,
    ) -> Sequence[T]:
        if pattern is None and block_mask is None:
            return self.framework.run(name, arrays, options, out)
        own_arrays, own_options = ({}, {}) if pattern is None else inputs_of(self.framework, pattern)
        lists, sizes = ({}, {}) if block_mask is None else lists_of(self.framework, block_mask)
        # Only forward has kernels for a pattern, so they serve decode too.
        return self.framework.run("pattern_attention", arrays | own_arrays | lists, options | own_options | sizes, out)

    def logits(
        self, causal: bool, window: tuple[int, int], scale: float | None, softcap: float, top_left: bool, lse: bool
    ) -> dict[str, Any]:
        left, right = window
        return {
            "causal": causal,
            "window_left": left,
            "window_right": right,
            "scale": scale,
            "softcap": softcap,
            "top_left": top_left,
            "with_lse": lse or self.framework.may_differentiate(),
        }

    def merge(self, outs: T, lses: T) -> tuple[T, T]:
        """Combines results over disjoint keys, which lie along the leading axis, into one (out, lse).

        outs is [n, B, S, H, D] and lses f32 [n, B, H, S], or packed [n, T, H, D] and [n, H, T]."""
        out, lse = self.framework.run("merge", {"outs": outs, "lses": lses}, {})
        return out, lse

    def route(self, experts: T, groups: int, weights: T | None = None) -> Routing:
        """Sorts each token's choices of experts [T, C], and their weights, into groups that keep the tokens' order.

        A choice outside 0 to groups - 1 is dropped."""
        return Routing(*self.framework.run("route", {"experts": experts, "weights": weights}, {"groups": groups}))

    def grouped_gemm(
        self,
        x: T,
        w: T,
        *,
        sizes: T | None = None,
        offsets: T | None = None,
        x_scale: T | None = None,
        w_scale: T | None = None,
        fast_accum: bool = False,
        bias: T | None = None,
        token_weights: T | None = None,
        add_to: T | None = None,
        rows: T | None = None,
        x_rows: T | None = None,
        format: str = "plain",
    ) -> T:
        """(x w^T + bias) * token_weights, where each group of rows of x [M, K] has its own matrix in w [G, N, K].

        Gives [M, N], with 0 in the rows past the last group. An f32 x is rounded to w's dtype, and gives f32.

        Args:
            sizes, offsets: [G], one or the other: each group's count of rows, or the row at which it ends.
            x_scale, w_scale: What stored e4m3 values are multiplied by: one for each row of x, and [G, N] or [G].
            fast_accum: e4m3 sums may stay in the tensor cores, which keep fewer bits than f32.
            bias: [G, N].
            token_weights: [M].
            add_to: Row m is added to row rows[m] of this tensor, or to row m, and the sum is the result. It may be f32.
            rows: [M], with add_to.
            x_rows: [M]: row m of the groups is row x_rows[m] of x, which may then have any number of rows.
            format: With fp8_block, x and x_scale are as quantize gives them, and w_scale has a scale for each 128 x 128
                block of e4m3 w. With any other but plain, w is what pack_weights made. Neither has a gradient.
        """
        x, w = self.framework.autocast(x, w)
        arrays = {"x": x, "w": w, "sizes": sizes, "offsets": offsets, "x_scale": x_scale, "w_scale": w_scale}
        arrays |= {"bias": bias, "token_weights": token_weights, "x_rows": x_rows}
        options: dict[str, Any] = {"fast_accum": fast_accum} if format == "plain" else {"format": format}
        name = "grouped_gemm" if format == "plain" else "quantized_gemm"
        if add_to is None:
            if rows is not None:
                raise ValueError("rows needs add_to")
            return self.framework.run(name, arrays, options)[0]
        if rows is not None and self.framework.is_deterministic():
            raise RuntimeError("grouped_gemm with rows adds in no fixed order, but deterministic algorithms are on")
        arrays |= {"y": add_to, "y_rows": rows}
        return self.framework.run(f"{name}_add", arrays, options)[0]
