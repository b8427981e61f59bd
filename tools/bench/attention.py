"""Inputs, reference and peers that the attention benchmarks share."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from problem import DTYPES, Case, Expected, normal
from torch.nn.attention import SDPBackend, sdpa_kernel

SCORES_AT_ONCE = 1 << 28


class AttentionInputs:
    """Self-attention over [batch, seq, heads, dim], or packed [tokens, heads, dim] if the case has `lengths`."""

    def __init__(self, case: Case) -> None:
        self.packed = "lengths" in case
        self.lengths: list[int] = case["lengths"] if self.packed else [case["seq"]] * case["batch"]
        self.longest = max(self.lengths)
        self.heads: int = case["heads"]
        self.kv_heads: int = case["kv_heads"]
        self.dim: int = case["dim"]
        self.v_dim: int = case.get("v_dim") or self.dim
        self.causal: bool = case["causal"]
        self.window_left: int | None = case.get("window_left")
        self.dtype = DTYPES[case.get("dtype", "bf16")]
        self.is_fp8 = self.dtype.itemsize == 1
        self.out_dtype = torch.bfloat16 if self.is_fp8 else self.dtype

        tokens = (sum(self.lengths),) if self.packed else (len(self.lengths), self.longest)
        self.out_shape = (*tokens, self.heads, self.v_dim)
        self.q = normal(*tokens, self.heads, self.dim, dtype=self.dtype)
        self.k = normal(*tokens, self.kv_heads, self.dim, dtype=self.dtype)
        self.v = normal(*tokens, self.kv_heads, self.v_dim, dtype=self.dtype)
        self.starts = [0, *itertools.accumulate(self.lengths)]
        self.cu_seqlens = torch.tensor(self.starts, dtype=torch.int32, device="cuda") if self.packed else None

    def visible_pairs(self, length: int) -> int:
        reach = length if self.window_left is None else self.window_left
        return sum((row + 1 if self.causal else length) - max(0, row - reach) for row in range(length))

    def forward_flops(self) -> float:
        pairs = sum(self.visible_pairs(length) * self.lengths.count(length) for length in set(self.lengths))
        return 2.0 * pairs * self.heads * (self.dim + self.v_dim)

    def moonkiln_fields(self) -> dict[str, Any]:
        """The descriptor's fields, outputs aside."""
        fields: dict[str, Any] = {"q": self.q, "k": self.k, "v": self.v, "causal": self.causal}
        if self.window_left is not None:
            fields |= {"has_window_left": True, "window_left": self.window_left}
        if self.packed:
            fields |= {"cu_seqlens_q": self.cu_seqlens, "cu_seqlens_k": self.cu_seqlens}
        return fields

    def hidden_keys(self, length: int) -> torch.Tensor | None:
        if not self.causal and self.window_left is None:
            return None
        visible = torch.ones(length, length, dtype=torch.bool, device="cuda")
        if self.causal:
            visible.tril_()
        if self.window_left is not None:
            visible.triu_(-self.window_left)
        return ~visible

    def blocks(self, of_heads: torch.Tensor | None = None) -> Iterator[tuple[slice, torch.Tensor, torch.Tensor | None]]:
        """Splits the problem into pieces whose scores fit in memory: (tokens, query heads, hidden keys)."""
        wanted = torch.arange(self.heads, device="cuda") if of_heads is None else of_heads
        for start, end in itertools.pairwise(self.starts):
            if length := end - start:
                hidden = self.hidden_keys(length)
                for heads in wanted.split(max(1, SCORES_AT_ONCE // length**2)):
                    yield slice(start, end), heads, hidden

    def block_of(self, tensor: torch.Tensor, tokens: slice, heads: torch.Tensor) -> torch.Tensor:
        """[heads, tokens, dim] in fp32; a KV head is repeated for each of its query heads."""
        rows = tensor.flatten(0, -3)[tokens].to(self.out_dtype)
        return rows[:, heads // (self.heads // rows.shape[1])].transpose(0, 1).float()

    def twin_probabilities(self, scores: torch.Tensor) -> torch.Tensor:
        if not self.is_fp8:
            return scores.to(self.dtype).softmax(-1)
        unnormalised = (scores - scores.amax(-1, keepdim=True)).exp_()
        return (unnormalised.to(self.dtype).float() / unnormalised.sum(-1, keepdim=True)).to(self.out_dtype)

    def expected_out(self) -> Expected:
        """Every element of the output, as [tokens, heads, dim]."""
        exact = torch.empty(self.starts[-1], self.heads, self.v_dim, device="cuda")
        twin = torch.empty_like(exact, dtype=self.out_dtype)
        for tokens, heads, hidden in self.blocks():
            q, k, v = (self.block_of(tensor, tokens, heads) for tensor in (self.q, self.k, self.v))
            scores = (q * self.dim**-0.5) @ k.transpose(1, 2)
            if hidden is not None:
                scores.masked_fill_(hidden, float("-inf"))
            exact[tokens, heads] = (scores.softmax(-1) @ v).transpose(0, 1)
            twin[tokens, heads] = (self.twin_probabilities(scores) @ v.to(self.out_dtype)).transpose(0, 1)
        return Expected("out", exact, twin)

    def peer_names(self) -> list[str]:
        if self.is_fp8:
            return []
        cudnn = ["cudnn"] if not self.packed and self.window_left is None else []
        return cudnn + (["fa2"] if self.v_dim == self.dim else [])

    def run_peer(self, name: str, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        """The peer's output in Moonkiln's layout. It is differentiable."""
        return {"cudnn": self.cudnn, "fa2": self.fa2}[name](q, k, v)

    def cudnn(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            out = torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=self.causal, enable_gqa=self.heads != self.kv_heads
            )
        return out.transpose(1, 2)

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
