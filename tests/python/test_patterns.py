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
from moonkiln import Pattern
from reference import DEVICE, check, normal, qkv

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


@pytest.mark.parametrize("cap", [3.0, 0.5])
def test_results_and_gradients_follow_the_expressions(cap):
    tensors, doc, bias = inputs(grad=True)
    check(
        lambda *each: moonkiln.torch.attention(*each, pattern=documents(doc, bias, cap), return_lse=True),
        lambda *each: reference.attention(*each, softcap=cap, mask=as_mask(doc, bias)),
        *tensors,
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
    out = moonkiln.torch.attention(q, k, v, pattern=documents(doc, bias), deterministic=True)
    (dq,) = torch.autograd.grad(out.sum(), q)
    q, k, v, bias = (jnp.asarray(each.detach().float().cpu().numpy(), jnp.bfloat16) for each in (q, k, v, bias))

    @jax.jit
    def loss(q, doc):
        return moonkiln.jax.attention(q, k, v, pattern=documents(doc, bias), deterministic=True).sum()

    got = jax.grad(loss)(q, jnp.asarray(doc.int().cpu().numpy()))
    assert np.array_equal(got.astype("float32"), dq.float().cpu().numpy())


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


def test_a_tensor_that_wants_a_gradient_is_named():
    tensors, doc, bias = inputs()
    with pytest.raises(ValueError, match="no gradient for bias"):
        moonkiln.torch.attention(*tensors, pattern=documents(doc, bias.requires_grad_())).sum().backward()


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
