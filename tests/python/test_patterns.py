"""Patterns from PyTorch and JAX. The tests share one, as each needs kernels of its own."""

import math

import jax
import jax.numpy as jnp
import moonkiln.jax
import moonkiln.torch
import numpy as np
import pytest
import reference
import torch
from moonkiln import BlockMask, Pattern
from reference import DEVICE, check, ints, normal, qkv

TOKENS, REACH = 150, 8


def documents(doc, bias, cap=3.0, reach=REACH):
    score = "cap * tanh(s / cap) + bias[h, j - p + reach]"
    return Pattern(score=score, visible="doc[b, p] == doc[b, j]", doc=doc, bias=bias, cap=cap, reach=reach)


def inputs(queries=TOKENS, **options):
    doc = torch.arange(TOKENS, device=DEVICE) // torch.tensor([[40], [130]], device=DEVICE)
    return qkv((2, queries), (2, TOKENS), dim=32, **options), doc, normal(4, 2 * REACH + 1)


def as_mask(doc, bias, queries=TOKENS):
    keys = torch.arange(TOKENS, device=DEVICE)
    added = bias[:, (keys - keys[:, None] + REACH).clamp(0, 2 * REACH)]
    return torch.where(doc[:, None, :, None] == doc[:, None, None, :], added, -math.inf)[:, :, -queries:]


def as_jax(tensor):
    return jnp.asarray(tensor.detach().float().cpu().numpy(), jnp.bfloat16)


@pytest.mark.parametrize("cap", [3.0, 0.5])
def test_results_and_gradients_follow_the_expressions(cap):
    tensors, doc, bias = inputs(grad=True)
    check(
        lambda *each: moonkiln.torch.attention(*each, pattern=documents(doc, bias, cap), return_lse=True),
        lambda *each: reference.attention(*each, softcap=cap, mask=as_mask(doc, bias)),
        *tensors,
    )


ON_GPU = [pytest.param(score, marks=pytest.mark.gpu) for score in ("5 * tanh(s / 5)", "s - slope[h] * abs(p - j)")]


@pytest.mark.parametrize("score", ["cap * tanh(s / cap)", *ON_GPU])
def test_scores_that_are_rewritten_keep_their_values(score):
    size, dim = ((1, 70), 32) if DEVICE == "cpu" else ((8, 1500), 128)
    slopes, keys = 2 ** -torch.arange(1.0, 9, 2, device=DEVICE), torch.arange(size[1], device=DEVICE)
    arguments = {name: value for name, value in {"cap": -5.0, "slope": slopes}.items() if name in score}
    same = {"mask": -slopes[:, None, None] * (keys - keys[:, None]).abs()} if "slope" in score else {"softcap": 5}
    options = {"causal": True, "scale": 0.3}
    check(
        lambda *each: moonkiln.torch.attention(*each, pattern=Pattern(score=score, **arguments), **options),
        lambda *each: reference.attention(*each, **same, **options)[0],
        *qkv(size, size, dim=dim, grad=True),
    )


@pytest.mark.parametrize(("a", "b"), [(3.0, 2.0), (-3.0, 2.0), (3.0, -0.5), (0.0, 2.0), (1e-35, 1.0), (30.0, 40.0)])
def test_a_cap_takes_any_two_numbers(a, b):
    size, dim = ((1, 70), 32) if DEVICE == "cpu" else ((2, 1500), 128)
    pattern = Pattern(score="tanh(s / divisor) * cap", cap=a, divisor=b)
    check(
        lambda *each: moonkiln.torch.attention(*each, pattern=pattern, causal=True),
        lambda *each: reference.attention(*each, causal=True, softcap=abs(a), scale=dim**-0.5 * a / b)[0],
        *qkv(size, size, dim=dim, grad=True),
    )


def test_decode_takes_a_pattern():
    tensors, doc, bias = inputs(queries=3)
    check(
        lambda *each: moonkiln.torch.decode(*each, None, pattern=documents(doc, bias), return_lse=True),
        lambda *each: reference.attention(*each, causal=True, softcap=3, mask=as_mask(doc, bias, 3)),
        *tensors,
    )


def test_jax_gives_the_bits_of_pytorch():
    (q, k, v), doc, bias = inputs(grad=True)
    lists = moonkiln.torch.block_mask(q, k, pattern=documents(doc, bias))
    out = moonkiln.torch.attention(q, k, v, pattern=documents(doc, bias), block_mask=lists, deterministic=True)
    (dq,) = torch.autograd.grad(out.sum(), q)
    q, k, v, bias = (as_jax(each) for each in (q, k, v, bias))

    @jax.jit
    def attend(q, doc, lists):
        return moonkiln.jax.attention(q, k, v, pattern=documents(doc, bias), block_mask=lists, deterministic=True)

    def loss(q, doc):
        return attend(q, doc, moonkiln.jax.block_mask(q, k, pattern=documents(doc, bias))).sum()

    got = jax.grad(loss)(q, jnp.asarray(doc.int().cpu().numpy()))
    assert np.array_equal(got.astype("float32"), dq.float().cpu().numpy())


def lists_as_sets(lists, *line):
    pairs = (lists.kv_num_blocks, lists.kv_indices), (lists.full_kv_num_blocks, lists.full_kv_indices)
    return [set(indices[line][: counts[line]].tolist()) for counts, indices in pairs]


def test_a_block_mask_lists_what_is_visible_and_changes_no_result():
    tensors, doc, bias = inputs()
    lists = moonkiln.torch.block_mask(*tensors[:2], pattern=documents(doc, bias), causal=True)
    assert lists.kv_indices.shape == (2, 1, 2, 2)
    assert [lists_as_sets(lists, 0, 0, 0), lists_as_sets(lists, 1, 0, 0)] == [[{0}, set()], [set(), {0}]]
    assert lists_as_sets(lists, 0, 0, 1) == [{0}, {1}]

    def call(q, k, v, doc):
        pattern = documents(doc, bias)
        made = moonkiln.torch.block_mask(q, k, pattern=pattern, causal=True)
        return moonkiln.torch.attention(q, k, v, causal=True, pattern=pattern, block_mask=made)

    mask = as_mask(doc, bias)
    (eager,) = check(
        lambda *each: call(*each, doc),
        lambda *each: reference.attention(*each, causal=True, softcap=3, mask=mask)[0],
        *tensors,
    )
    assert torch.equal(torch.compile(call, fullgraph=True, backend="aot_eager")(*tensors, doc), eager)


def test_the_users_own_lists_hide_the_other_blocks():
    tensors, doc, bias = inputs(grad=True)
    counts, indices = torch.tensor([[[1, 1]]], device=DEVICE), torch.tensor([[[[1, 9], [0, 9]]]], device=DEVICE)
    blocks = torch.arange(TOKENS, device=DEVICE) // 128
    mask = as_mask(doc, bias).masked_fill(blocks == blocks[:, None], -math.inf)
    check(
        lambda *each: moonkiln.torch.attention(
            *each, pattern=documents(doc, bias), block_mask=BlockMask(counts, indices), return_lse=True
        ),
        lambda *each: reference.attention(*each, softcap=3, mask=mask),
        *tensors,
    )


def test_a_packed_batch_has_lists_for_each_sequence():
    (q, k, v), doc, bias = inputs()
    options = {
        "pattern": documents(doc, bias),
        "cu_seqlens_q": ints([0, 150, 300]),
        "cu_seqlens_k": ints([0, 150, 300]),
    }
    packed = [each.flatten(0, 1) for each in (q, k, v)]
    lists = moonkiln.torch.block_mask(*packed[:2], max_seqlen_q=TOKENS, max_seqlen_k=TOKENS, **options)
    dense = moonkiln.torch.block_mask(q, k, pattern=options["pattern"])
    assert torch.equal(lists.kv_indices, dense.kv_indices)
    out = moonkiln.torch.attention(q, k, v, pattern=options["pattern"], block_mask=dense)
    assert torch.equal(moonkiln.torch.attention(*packed, block_mask=lists, **options), out.flatten(0, 1))


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        (lambda one: (one, one[None]), "it must be a moonkiln.BlockMask"),
        (lambda one: BlockMask(None, None), "has no kv_num_blocks"),
        (lambda one: BlockMask(one, one), "kv_indices.rank"),
        (lambda one: BlockMask(one, one[..., None], block_size=(128, 64)), "block_k is 64"),
        (lambda one: BlockMask(one, one[..., None], block_size=(0, 128)), "block_size is"),
    ],
)
def test_bad_lists_are_refused(lists, message):
    with pytest.raises(ValueError, match=message):
        moonkiln.torch.attention(*inputs()[0], block_mask=lists(torch.ones(1, 1, 2, dtype=torch.int32, device=DEVICE)))


@pytest.mark.parametrize(("queries", "options"), [(TOKENS, {"causal": True}), (70, {"window": (9, -1)}), (160, {})])
def test_a_query_sees_only_its_chunk(queries, options):
    keys = torch.arange(TOKENS, device=DEVICE)
    positions = torch.arange(TOKENS - queries, TOKENS, device=DEVICE)[:, None]
    mask = torch.where(positions // 50 == keys // 50, 0, -math.inf)
    check(
        lambda *each: moonkiln.torch.attention(*each, chunk=50, return_lse=True, **options),
        lambda *each: reference.attention(*each, mask=mask, **options),
        *inputs(queries, grad=True)[0],
    )


def test_a_patterns_tensor_has_a_gradient():
    tensors, doc, bias = inputs(grad=True)
    check(
        lambda q, k, v, bias: moonkiln.torch.attention(q, k, v, pattern=documents(doc, bias), return_lse=True),
        lambda q, k, v, bias: reference.attention(q, k, v, softcap=3, mask=as_mask(doc, bias)),
        *tensors,
        bias.requires_grad_(),
    )

    moonkiln.torch.attention(*tensors, pattern=documents(doc, bias)).sum().backward()
    q, k, v, table = (as_jax(each) for each in (*tensors, bias))
    ids = jnp.asarray(doc.int().cpu().numpy())
    got = jax.grad(lambda table: moonkiln.jax.attention(q, k, v, pattern=documents(ids, table)).sum())(table)
    assert np.allclose(got.astype("float32"), bias.grad.float().cpu().numpy(), rtol=0.01, atol=0.01)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (Pattern(visible="j <= nope"), 'column 6: unknown name "nope"'),
        (Pattern(score='s" } } --\\'), "column 2: expected an operator"),
        (Pattern(score="s", spare=1), "declares spare, but never reads it"),
        (Pattern(score="s * x", x=[1.0]), "x must be a Python number, or a tensor"),
        (Pattern("unloaded"), 'unknown pattern "unloaded"'),
        ("j <= p", "it must be a moonkiln.Pattern"),
    ],
)
def test_a_bad_pattern_is_refused(pattern, message):
    with pytest.raises(ValueError, match=message):
        moonkiln.torch.attention(*inputs()[0], pattern=pattern)
