"""The indexer in PyTorch and JAX, and under DeepGEMM's names."""

import jax
import jax.numpy as jnp
import moonkiln.jax
import moonkiln.torch as mk
import pytest
import torch
from moonkiln.compat import deep_gemm
from reference import DEVICE, ints

FP8 = torch.float8_e4m3fn
HEADS, DIM, PAGE = 40, 32, 8


def small(*shape):
    """With these every score is exact, and many are equal."""
    return torch.randint(-2, 3, shape, device=DEVICE).float()


def plain_scores(q, k, weights, k_scale, start, end):
    scores = (torch.einsum("...hd,nd->...hn", q.float(), k.float()).relu() * weights[..., None]).sum(-2) * k_scale
    keys = torch.arange(len(k), device=DEVICE)
    return scores.masked_fill((keys < start[..., None]) | (keys >= end[..., None]), -torch.inf)


def plain_lists(scores, top):
    best, keys = (each[..., :top] for each in scores.sort(descending=True, stable=True))
    keys = keys.masked_fill(best == -torch.inf, 10**6).sort().values
    return keys.masked_fill(keys == 10**6, -1).int()


def prefill():
    q, k = small(5, HEADS, DIM).to(FP8), small(70, DIM).to(FP8)
    return q, k, small(5, HEADS), small(70) + 3, ints([0, 0, 20, 20, 69]), ints([1, 2, 50, 70, 69])


def test_the_worked_example():
    def padded(rows):
        return torch.nn.functional.pad(torch.tensor(rows, device=DEVICE), (0, DIM - 2)).to(FP8)

    q, k = padded([[[1.0, 0], [0, 1]] * 20]), padded([[2.0, -1], [1, 4], [-3, -3]])
    weights = torch.tensor([[1, -0.5] + [0] * 38], device=DEVICE)
    assert mk.index_scores(q, k, weights).tolist() == [[2, -1, 0]]
    assert mk.index_topk(q, k, weights, 2).tolist() == [[0, 2]]
    assert mk.index_topk(q, k, weights, 4).tolist() == [[0, 1, 2, -1]]


def test_shared_keys():
    q, k, weights, k_scale, start, end = prefill()
    scores = plain_scores(q, k, weights, k_scale, start, end)
    assert torch.equal(deep_gemm.fp8_mqa_logits(q, (k, k_scale), weights, start, end), scores)
    lists = mk.index_topk(q, k, weights.bfloat16(), 9, k_scale=k_scale, start=start.long(), end=end, slab_bytes=1)
    assert torch.equal(lists, plain_lists(scores, 9))


@pytest.mark.parametrize("lengths", [[21, 9], [[20, 21], [8, 9]]], ids=["of sequences", "of queries"])
def test_pages_that_hold_their_scales(lengths):
    q, weights, codes, scales = small(2, 2, HEADS, DIM).to(FP8), small(4, HEADS), small(6, PAGE, DIM), small(6, PAGE)
    cache = torch.cat([codes.to(FP8).flatten(1).view(torch.uint8), scales.view(torch.uint8)], 1).view(6, PAGE, 1, -1)
    table, end = ints([[4, 0, 2], [5, 1, 3]]), ints([[20, 21], [8, 9]])
    pairs = zip(q, table, weights.view(2, 2, HEADS), end, strict=True)
    scores = torch.stack(
        [plain_scores(a, codes[t].flatten(0, 1), w, scales[t].flatten(), 0 * e, e) for a, t, w, e in pairs]
    )

    meta = deep_gemm.get_paged_mqa_logits_metadata(ints(lengths), PAGE, 132)
    logits = deep_gemm.fp8_paged_mqa_logits(q, cache, weights, ints(lengths), table, meta, 30)
    assert torch.equal(logits, torch.nn.functional.pad(scores, (0, 6), value=-torch.inf).flatten(0, 1))

    keys = plain_lists(scores, 12)
    rows = table.gather(1, (keys.clamp(min=0) // PAGE).flatten(1).long()).view_as(keys) * PAGE + keys % PAGE
    lists = mk.index_topk(q, cache, weights.view(2, 2, HEADS), 12, end=end, page_table=table, physical=True)
    assert torch.equal(lists, rows.masked_fill(keys < 0, -1))


def test_jax_makes_lists_inside_a_differentiated_function():
    inputs = prefill()
    q, k, weights, k_scale, start, end = (jnp.asarray(each.float().cpu().numpy()) for each in inputs)
    q, k = (each.astype(jnp.float8_e4m3fn) for each in (q, k))
    options = {"k_scale": k_scale, "start": start.astype("int32"), "end": end.astype("int32")}

    def loss(weights):
        lists = moonkiln.jax.index_topk(q, k, weights, 9, **options)
        return (weights[:, :9] * lists).sum()

    scores = plain_scores(*inputs)
    assert moonkiln.jax.index_scores(q, k, weights, **options).tolist() == scores.tolist()
    assert jax.grad(loss)(weights)[:, :9].tolist() == plain_lists(scores, 9).tolist()


def test_refusals():
    q, k, weights, k_scale, start, end = prefill()
    with pytest.raises(ValueError, match="top is -1"):
        mk.index_topk(q, k, weights, -1)
    with pytest.raises(ValueError, match=r"k_scale.shape\[0\] is 69"):
        mk.index_topk(q, k, weights, 4, k_scale=k_scale[1:])
    with pytest.raises(ValueError, match="q.rank is 2"):
        mk.index_scores(q[0], k, weights)
    with pytest.raises(ValueError, match="max_seqlen_k is 64"):
        deep_gemm.fp8_mqa_logits(q, (k, k_scale), weights, start, end, False, 64)
    with pytest.raises(RuntimeError, match="index_scores has no gradient"):
        mk.index_scores(q, k, weights.requires_grad_()).sum().backward()
