"""The public functions, which moonkiln.torch and moonkiln.jax share. T is the framework's tensor."""

from __future__ import annotations

from typing import Any, Generic, NamedTuple

from moonkiln._framework import Framework, T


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
        v: T,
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
    ) -> Any:
        """softmax(scale q k^T) v, on [B, S, H, D] or packed [T, H, D]. Gives out, or (out, lse) with return_lse.

        The arguments are the fields of mk_attention_desc. The kernels have no need of max_seqlen_q and max_seqlen_k."""
        q, k, v = self.framework.autocast(q, k, v)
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
        }
        options = self.logits(causal, window, scale, softcap, top_left, return_lse)
        options["fast_fp8"], options["deterministic"] = fast_fp8, deterministic
        results = self.framework.run("attention", arrays, options)
        return tuple(results) if return_lse else results[0]

    def decode(
        self,
        q: T,
        k_cache: T,
        v_cache: T,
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
    ) -> Any:
        """Attention of a few new tokens over the first `seqlens` keys of a cache that already holds them.

        With unmerged, out is f32, and out and lse have a leading axis of splits, which `merge` removes."""
        q, k, v = self.framework.autocast(q, k_cache, v_cache)
        arrays = {
            "q": q,
            "k": k,
            "v": v,
            "seqlens_k": seqlens,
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
        results = self.framework.run("decode", arrays, options)
        return tuple(results) if return_lse else results[0]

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
        """Combines results over disjoint keys, which lie along the leading axis, into one (out, lse)."""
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
    ) -> T:
        """(x w^T + bias) * token_weights, where each group of rows of x [M, K] has its own matrix in w [G, N, K].

        With x_rows, row m of the groups is row x_rows[m] of x, which may then have any number of rows.
        With add_to, row m is added to row rows[m] of that tensor, or to row m, and the sum is the result."""
        x, w = self.framework.autocast(x, w)
        arrays = {"x": x, "w": w, "sizes": sizes, "offsets": offsets, "x_scale": x_scale, "w_scale": w_scale}
        arrays |= {"bias": bias, "token_weights": token_weights, "x_rows": x_rows}
        if add_to is None:
            if rows is not None:
                raise ValueError("rows needs add_to")
            return self.framework.run("grouped_gemm", arrays, {"fast_accum": fast_accum})[0]
        if rows is not None and self.framework.is_deterministic():
            raise RuntimeError("grouped_gemm with rows adds in no fixed order, but deterministic algorithms are on")
        arrays |= {"y": add_to, "y_rows": rows}
        return self.framework.run("grouped_gemm_add", arrays, {"fast_accum": fast_accum})[0]
