"""Attention in plain PyTorch, on so small a sample that the check costs less than the timing."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from problem import Expected

ROW_STEP = 61
"""A prime below the height of any tile, so that the sample meets every tile, and every position in one."""

Logits = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]
"""From scaled scores, and the head, query position and key that broadcast over them: the logits, -inf where hidden."""


@dataclass
class Sequence:
    """Each is [tokens, heads, dim]. The queries are the last of the keys' positions."""

    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor


def causal_logits(scores: torch.Tensor, head: torch.Tensor, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
    return scores.masked_fill(key > query, float("-inf"))


def count_to(end: int) -> torch.Tensor:
    return torch.arange(end, device="cuda")


def attend(sequence: Sequence, rows: torch.Tensor, logits: Logits) -> tuple[torch.Tensor, torch.Tensor]:
    """These rows of the output, in fp32 and as its twin."""
    (queries, heads, dim), (keys, kv_heads, _), dtype = sequence.q.shape, sequence.k.shape, sequence.q.dtype
    q = sequence.q.float()[rows].unflatten(1, (kv_heads, -1)) * dim**-0.5
    scores = torch.einsum("qhgd,khd->hgqk", q, sequence.k.float())
    scores = logits(scores, count_to(heads).view(kv_heads, -1, 1, 1), rows[:, None] + keys - queries, count_to(keys))

    def output(precision: torch.dtype) -> torch.Tensor:
        weights = scores.to(precision).softmax(-1)
        return torch.einsum("hgqk,khd->qhgd", weights, sequence.v.to(precision)).flatten(1, 2)

    exact = output(torch.float32)
    if dtype.itemsize == 1:  # nothing computes in fp8, so the twin is off by the most that rounding a weight can cause
        return exact, exact * (1 + torch.finfo(dtype).eps / 2)
    return exact, output(dtype)


def expected_out(sequences: Iterable[Sequence], logits: Logits) -> Expected:
    """All heads of every row in a short sequence, and of a sample of the rows in a long one."""
    parts, start = [], 0
    for sequence in sequences:
        if length := len(sequence.q):
            rows = torch.arange(length - 1, -1, -ROW_STEP if length > ROW_STEP else -1, device="cuda")
            parts.append((start + rows, *attend(sequence, rows, logits)))
            start += length
    sampled, exact, twin = (torch.cat(column) for column in zip(*parts, strict=True))
    return Expected("out", exact, twin, lambda out: out.flatten(0, -3)[sampled])


def head_gradients(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, dout: torch.Tensor, head: torch.Tensor, logits: Logits
) -> tuple[torch.Tensor, ...]:
    """dq, dk and dv of one head of self-attention, each [tokens, dim], with every step in the inputs' dtype."""
    scale, positions = q.shape[-1] ** -0.5, count_to(len(q))
    scores = ((q * scale) @ k.T).requires_grad_()
    adjusted = logits(scores, head, positions[:, None], positions).to(q.dtype)
    weights = adjusted.detach().softmax(-1)
    delta = ((weights @ v) * dout).sum(-1, keepdim=True)
    (ds,) = torch.autograd.grad(adjusted, scores, (dout @ v.T).sub_(delta).mul_(weights))
    return ds @ k * scale, ds.T @ q * scale, weights.T @ dout


def expected_gradients(sequence: Sequence, dout: torch.Tensor, first_row: int, logits: Logits) -> list[Expected]:
    """dq, dk and dv of one sequence of the batch, for the last KV head and the query heads that use it."""
    heads, group = sequence.q.shape[1], sequence.q.shape[1] // sequence.k.shape[1]
    rows = slice(first_row, first_row + len(dout))

    def gradients(dtype: torch.dtype) -> list[torch.Tensor]:
        k, v = sequence.k[:, -1].to(dtype), sequence.v[:, -1].to(dtype)
        each = (
            head_gradients(sequence.q[:, head].to(dtype), k, v, dout[:, head].to(dtype), count_to(heads)[head], logits)
            for head in range(heads - group, heads)
        )
        dq, dk, dv = (torch.stack(column, 1) for column in zip(*each, strict=True))
        return [dq, dk.sum(1, keepdim=True), dv.sum(1, keepdim=True)]

    def expected(name: str, exact: torch.Tensor, twin: torch.Tensor) -> Expected:
        return Expected(name, exact, twin, lambda whole: whole.flatten(0, -3)[rows, -exact.shape[1] :])

    return list(map(expected, ("dq", "dk", "dv"), gradients(torch.float32), gradients(dout.dtype)))
