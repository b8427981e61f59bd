"""Sparse attention, which moonkiln.torch and moonkiln.jax share: its C calls, its gradients and its public function."""

from __future__ import annotations

from types import SimpleNamespace as Arguments
from typing import Any, Generic

from moonkiln._cache_append import format_constant
from moonkiln._descriptor import Fields, Result
from moonkiln._framework import Framework, T, dtype_name
from moonkiln._gradients import GRADIENTS, KEPT_RESULTS, Forward, Gradients
from moonkiln._operations import Options, like, operation, taken

ARRAYS = "q k v indices lengths positions batch_idx page_table sinks extra_k extra_v extra_indices extra_lengths"
SUMMED = ("k", "v", "extra_k", "extra_v", "sinks")  # whose gradients the kernel adds up in f32
OPTIONS: Options = {
    "block_size": int,
    "scale": float,
    "causal": bool,
    "lse_without_sinks": bool,
    "batch_invariant": bool,
    "k_format": str,
}
LATENT_DIM = 512


def inputs(a: Arguments) -> Fields:
    stored = format_constant("k_format", a.k_format)
    return taken(a, " ".join([ARRAYS, *OPTIONS])) | {"has_scale": a.scale is not None, "k_format": stored}


@operation("sparse_attention", ARRAYS, **OPTIONS, with_max_logits=bool)
def sparse_attention(a: Arguments) -> Fields:
    q = a.q.shape
    v_dim = a.v.shape[-1:] if a.v else [min(dim, LATENT_DIM) for dim in q[-1:]]
    by_head = (*q[:-3], *q[-2:-1], *q[-3:-2])
    return inputs(a) | {
        "out": Result((*q[:-1], *v_dim), a.q.dtype),
        "lse": Result(by_head, "float32"),
        "max_logits": Result(by_head, "float32") if a.with_max_logits else None,
    }


@operation("sparse_attention_backward", "dout dlse out lse " + ARRAYS, **OPTIONS)
def sparse_attention_backward(a: Arguments) -> Fields:
    sums = {f"d{name}": Result(array.shape, "float32", fill=0) for name in SUMMED if (array := getattr(a, name))}
    return taken(a, "dout dlse") | {"forward": inputs(a) | taken(a, "out lse"), "dq": like(a.q), **sums}


def gradients(f: Framework[Any], call: Forward, dout: Any, dlse: Any, *_: Any) -> Gradients:
    if f.is_deterministic():
        raise RuntimeError("the gradients of sparse_attention are summed in no fixed order, so are not deterministic")
    out, lse = call.results
    given = {"dout": f.full(out, out.shape, 0) if dout is None else dout, "dlse": dlse, "out": out, "lse": lse}
    options = {name: call.options.get(name) for name in OPTIONS}
    results = f.run("sparse_attention_backward", {**given, **call.arrays}, options)
    names = [name for name in ("q", *SUMMED) if name in call.arrays]
    return {name: f.cast(found, dtype_name(call.arrays[name])) for name, found in zip(names, results, strict=True)}


GRADIENTS["sparse_attention"] = gradients
KEPT_RESULTS["sparse_attention"] = slice(2)


class Sparse(Generic[T]):
    def __init__(self, framework: Framework[T]) -> None:
        self.framework = framework

    def sparse_attention(
        self,
        q: T,
        k: T,
        v: T | None,
        indices: T,
        *,
        block_size: int = 1,
        scale: float | None = None,
        sinks: T | None = None,
        lengths: T | None = None,
        causal: bool = False,
        positions: T | None = None,
        batch_idx: T | None = None,
        page_table: T | None = None,
        extra_k: T | None = None,
        extra_v: T | None = None,
        extra_indices: T | None = None,
        extra_lengths: T | None = None,
        k_format: str | None = None,
        batch_invariant: bool = False,
        return_lse: bool = False,
        lse_without_sinks: bool = False,
        return_max_logits: bool = False,
    ) -> Any:
        """Attention of each token over the keys that its list names. Gives out, shaped like q with v's head dim, and
        after it the LSE and the largest logits, [B, H, Sq] or [H, T], if they are asked for.

        Args:
            q: [B, Sq, H, D], or packed [T, H, D], in bf16 or f16. "Tokens" below stands for its leading axes.
            k, v: [B, Sk, Hk, D], [pages, page size, Hk, D] or [rows, Hk, D]. A v of None is k, up to 512 columns.
                If q is packed and has no batch_idx, or k has three axes, all tokens count through all of k's rows.
            indices: [tokens, Hk, N], or [tokens, N]. Entry e lists block_size keys from e * block_size, and -1 none.
            scale: 1 / sqrt(D) by default.
            sinks: [H]: one more logit in every row's sum, which lse_without_sinks leaves out of the LSE.
            lengths: [tokens]: how many entries of each list are in use.
            causal: With a dense q and k, query i sees no key after i + Sk - Sq.
            positions: [tokens]: in place of that, the last key that each token may see.
            batch_idx: [tokens]: each token's row of k, or of page_table.
            page_table: [sequences, pages per sequence].
            extra_k, extra_v, extra_indices, extra_lengths: A second cache, whose entries are single keys.
            k_format: "mla_v32", "mla_v4" or "mla_v41", for uint8 caches. The call then has no gradient.
            batch_invariant: A token's bits do not depend on the rest of the batch.
            return_max_logits: No gradient flows through these.
        """
        q, k, v, extra_k, extra_v = self.framework.autocast(q, k, v, extra_k, extra_v)
        arrays = {"q": q, "k": k, "v": v, "indices": indices, "lengths": lengths, "positions": positions}
        arrays |= {"batch_idx": batch_idx, "page_table": page_table, "sinks": sinks, "extra_k": extra_k}
        arrays |= {"extra_v": extra_v, "extra_indices": extra_indices, "extra_lengths": extra_lengths}
        options: Fields = {"block_size": block_size, "scale": scale, "causal": causal, "k_format": k_format}
        options |= {"lse_without_sinks": lse_without_sinks, "batch_invariant": batch_invariant}
        options |= {"with_max_logits": return_max_logits}
        out, lse, *max_logits = self.framework.run("sparse_attention", arrays, options)
        others = [lse, *max_logits] if return_lse else max_logits
        return (out, *others) if others else out
