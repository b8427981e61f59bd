"""Inputs, plain PyTorch references and the error bound."""

import itertools
import math
import os

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

DEVICE = "cpu" if os.getenv("MOONKILN_EMULATE") else "cuda"
BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn
EPSILON = torch.finfo(BF16).eps


def normal(*shape, dtype=BF16, grad=False):
    return torch.randn(shape, device=DEVICE).to(dtype).requires_grad_(grad)


def ints(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def starts(lengths):
    return ints([0, *itertools.accumulate(lengths)])


def qkv(queries, keys, heads=4, kv_heads=2, dim=64, **options):
    """queries and keys are the leading axes."""
    return [normal(*axes, dim, **options) for axes in ((*queries, heads), (*keys, kv_heads), (*keys, kv_heads))]


def attention(q, k, v, causal=False, window=(-1, -1), scale=None, top_left=False, softcap=0, mask=None, sinks=None):
    """out and lse of [..., S, H, D], with every step in the dtype of the inputs."""
    k, v = (tensor.repeat_interleave(q.shape[-2] // k.shape[-2], -2) for tensor in (k, v))
    logits = torch.einsum("...qhd,...khd->...hqk", q, k) * (q.shape[-1] ** -0.5 if scale is None else scale)
    logits = softcap * torch.tanh(logits / softcap) if softcap else logits
    logits = logits if mask is None else logits + mask.to(q.dtype)
    queries, keys = logits.shape[-2:]
    position = torch.arange(queries, device=q.device)[:, None] + (0 if top_left else keys - queries)
    ahead = torch.arange(keys, device=q.device) - position
    left, right = window[0], 0 if causal else window[1]
    logits = logits.masked_fill((left >= 0) & (ahead < -left) | (right >= 0) & (ahead > right), -math.inf)
    sink = logits.new_full((1,), -math.inf) if sinks is None else sinks.to(q.dtype)
    logits = torch.cat([logits, sink[:, None, None].expand(*logits.shape[:-1], 1)], -1)
    is_blind = (logits == -math.inf).all(-1, keepdim=True)
    logits = logits.masked_fill(is_blind, 0)
    weights = logits.softmax(-1).masked_fill(is_blind, 0)[..., :-1]
    return torch.einsum("...hqk,...khd->...qhd", weights, v), logits.logsumexp(-1).masked_fill(
        is_blind[..., 0], -math.inf
    )


def packed_attention(q, k, v, lengths_q, lengths_k, **options):
    """Rows past the last sequence give 0 and -inf."""
    lengths_q, lengths_k = [*lengths_q, len(q) - sum(lengths_q), 0], [*lengths_k, 0, len(k) - sum(lengths_k)]
    pieces = zip(q.split(lengths_q), k.split(lengths_k), v.split(lengths_k), strict=True)
    outs, lses = zip(*(attention(*piece, **options) for piece in pieces), strict=True)
    return torch.cat(outs), torch.cat(lses, 1)


def decode(q, k, v, lengths, **options):
    results = [attention(q[b], k[b, :n], v[b, :n], **{"causal": True, **options}) for b, n in enumerate(lengths)]
    return tuple(torch.stack(each) for each in zip(*results, strict=True))


def grouped_gemm(x, w, sizes, bias=None, token_weights=None):
    *groups, rest = x.split([*sizes, len(x) - sum(sizes)])
    parts = [rows @ w[g].T + (0 if bias is None else bias[g]) for g, rows in enumerate(groups)]
    y = torch.cat([*parts, x.new_zeros(len(rest), w.shape[1])])
    return y if token_weights is None else y * token_weights[:, None]


def rows_of_rank(lengths, ranks, rank):
    sequences = torch.arange(sum(lengths), device=DEVICE).split(lengths)
    return torch.cat(
        [rows.view(2 * ranks, len(rows) // (2 * ranks))[[rank, -1 - rank]].flatten() for rows in sequences]
    )


def assert_near(got, exact, low, what="the result"):
    """Within twice the error of the same mathematics in bf16, plus one rounding of the largest element."""
    assert got.shape == exact.shape, what
    if exact.numel():
        got, exact, low = (tensor.detach().float() for tensor in (got, exact, low))
        error, low_error = ((each - exact).abs().masked_fill(each == exact, 0).max() for each in (got, low))
        bound = 2 * low_error + EPSILON / 2 * exact.nan_to_num(neginf=0).abs().max() + 1e-4
        assert (error <= bound) & (bound < math.inf), f"{what} is off by {error}, and may be by {bound}"


def evaluate(function, inputs, cotangents=None):
    """The results, then the gradients of the inputs that require one; and the cotangents that gave those."""
    results = function(*inputs)
    results = list(results) if isinstance(results, tuple) else [results]
    cotangents = cotangents or [normal(*result.shape) for result in results]
    if leaves := [tensor for tensor in inputs if tensor.requires_grad]:
        results += torch.autograd.grad(
            results, leaves, [c.to(r.dtype) for c, r in zip(cotangents, results, strict=True)]
        )
    return results, cotangents


def expected(reference, inputs, cotangents):
    """Pairs of what the reference gives in f32 and in bf16."""
    copies = ([t.detach().to(dtype).requires_grad_(t.requires_grad) for t in inputs] for dtype in (torch.float32, BF16))
    return list(zip(*(evaluate(reference, each, cotangents)[0] for each in copies), strict=True))


def check(function, reference, *inputs):
    """Holds the function's results and gradients to the reference's, and returns them."""
    results, cotangents = evaluate(function, inputs)
    for index, (got, (exact, low)) in enumerate(zip(results, expected(reference, inputs, cotangents), strict=True)):
        assert_near(got, exact, low, f"result {index}")
    return results


class Recorder(TorchDispatchMode):
    """Keeps each call of one of our ops, with copies of its arguments."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        if op.namespace == "moonkiln":
            self.calls.append((op, tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), arguments)))
        return op(*arguments, **keywords or {})
