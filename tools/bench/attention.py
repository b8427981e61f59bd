"""Self-attention's inputs, and each contender's call on them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import peers
import torch
from problem import DTYPES, Case, indices, normal
from reference import Sequence

SHAPE_KEYS = {"batch", "seq", "lengths", "heads", "kv_heads", "dim", "v_dim", "dtype", "logit_std"}
ATTENTION_KEYS = SHAPE_KEYS | {"causal", "window_left", "forward_only"}


class AttentionInputs:
    """[batch, seq, heads, dim], or packed [tokens, heads, dim] if the case has `lengths`."""

    def __init__(self, case: Case) -> None:
        self.packed = "lengths" in case
        self.lengths: list[int] = case["lengths"] if self.packed else [case["seq"]] * case["batch"]
        self.longest = max(self.lengths)
        self.heads: int = case["heads"]
        self.kv_heads: int = case.get("kv_heads") or self.heads
        self.dim: int = case["dim"]
        self.v_dim: int = case.get("v_dim") or self.dim
        self.causal: bool = case["causal"]
        self.window_left: int | None = case.get("window_left")
        self.dtype = DTYPES[case.get("dtype", "bf16")]
        self.is_fp8 = self.dtype.itemsize == 1
        self.out_dtype = torch.bfloat16 if self.is_fp8 else self.dtype

        tokens = (sum(self.lengths),) if self.packed else (len(self.lengths), self.longest)
        self.out_shape = (*tokens, self.heads, self.v_dim)
        self.q = normal(*tokens, self.heads, self.dim, dtype=self.dtype, deviation=case.get("logit_std", 1))
        self.k = normal(*tokens, self.kv_heads, self.dim, dtype=self.dtype)
        self.v = normal(*tokens, self.kv_heads, self.v_dim, dtype=self.dtype)
        self.starts = [0, *itertools.accumulate(self.lengths)]
        self.cu_seqlens = indices(self.starts) if self.packed else None

    def sequences(self) -> Iterator[Sequence]:
        for start, end in itertools.pairwise(self.starts):
            yield Sequence(*(tensor.flatten(0, -3)[start:end] for tensor in (self.q, self.k, self.v)))

    def logits(self, scores: torch.Tensor, head: torch.Tensor, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
        if self.causal:
            scores = scores.masked_fill(key > query, float("-inf"))
        if self.window_left is not None:
            scores = scores.masked_fill(key < query - self.window_left, float("-inf"))
        return scores

    def visible_pairs(self, length: int) -> int:
        reach = length if self.window_left is None else self.window_left
        return sum((row + 1 if self.causal else length) - max(0, row - reach) for row in range(length))

    def flops(self, backward: bool = False) -> float:
        pairs = sum(self.visible_pairs(length) * self.lengths.count(length) for length in set(self.lengths))
        return 2.0 * pairs * self.heads * (3 * self.dim + 2 * self.v_dim if backward else self.dim + self.v_dim)

    def options(self) -> dict[str, Any]:
        """What the descriptor and the Python function call by the same names."""
        return {"causal": self.causal, "cu_seqlens_q": self.cu_seqlens, "cu_seqlens_k": self.cu_seqlens}

    def descriptor_fields(self) -> dict[str, Any]:
        """Outputs aside."""
        window = {"has_window_left": self.window_left is not None, "window_left": self.window_left}
        return {"q": self.q, "k": self.k, "v": self.v} | self.options() | window

    def window(self, unbounded: int | None = -1) -> tuple[int | None, int | None]:
        return unbounded if self.window_left is None else self.window_left, unbounded

    def run_package(self, mk: ModuleType, *qkv: torch.Tensor, **more: Any) -> torch.Tensor:
        return mk.attention(*qkv, window=self.window(), **self.options(), **more)

    def peer_names(self) -> list[str]:
        if self.is_fp8:
            return peers.installed("fa3")
        cudnn = ["cudnn"] if not self.packed and self.window_left is None else []
        return cudnn + (["fa2"] if self.v_dim == self.dim else []) + peers.installed("fa3", "fa4")

    def run_peer(self, name: str, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        """The peer's output in Moonkiln's layout. It is differentiable."""
        if name == "cudnn":
            return peers.sdpa(name, q, k, v, self.causal)
        if name == "fa2":
            return self.fa2(q, k, v)
        if name == "fa4":
            return self.flash(name, q, k, v, window_size=self.window(unbounded=None))[0]
        return self.flash("fa3", q, k, v, window_size=self.window(), deterministic=name == "fa3-deterministic")

    def fa2(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        """The operator behind SDPA's flash back end, which also takes windows and packed batches."""
        window = {}
        if self.window_left is not None:
            window = {"window_size_left": self.window_left, "window_size_right": 0 if self.causal else -1}
        starts, longest = self.cu_seqlens, self.longest
        out: torch.Tensor = torch.ops.aten._flash_attention_forward(
            q, k, v, starts, starts, longest, longest, 0.0, self.causal, False, **window
        )[0]
        return out

    def flash(self, peer: str, *qkv: torch.Tensor, **options: Any) -> Any:
        """FlashAttention-3 and 4 name their functions and arguments alike."""
        module = peers.module_of(peer)
        if not self.packed:
            return module.flash_attn_func(*qkv, causal=self.causal, **options)
        options |= {"cu_seqlens_q": self.cu_seqlens, "cu_seqlens_k": self.cu_seqlens}
        options |= {"max_seqlen_q": self.longest, "max_seqlen_k": self.longest}
        return module.flash_attn_varlen_func(*qkv, causal=self.causal, **options)
