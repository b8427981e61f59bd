"""moonkiln.compat.sdpa against PyTorch's own function, and moonkiln.compat.xformers."""

import math
import sys
from functools import partial
from types import ModuleType, SimpleNamespace

import pytest
import reference as ref
import torch
import torch.nn.functional as F
from moonkiln.compat import sdpa, xformers
from reference import DEVICE, Recorder, check, ints, normal, qkv, starts
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right


def theirs(q, k, v, attn_mask=None, **options):
    with sdpa_kernel(SDPBackend.MATH):
        return torch._C._nn.scaled_dot_product_attention(q, k, v, attn_mask, **options)


@pytest.mark.parametrize(
    ("of_q", "of_k", "of_v", "options"),
    [
        ((2, 3), (2, 3), (2, 3), {"is_causal": True}),
        ((), (), (), {"scale": -0.2}),
        ((3,), (1,), (1,), {}),
        ((2, 1, 1), (2, 2), (1, 2), {}),
        ((1, 6), (1, 2), (1, 3), {"enable_gqa": True, "is_causal": True}),
    ],
    ids=str,
)
def test_leading_axes_broadcast(of_q, of_k, of_v, options):
    inputs = normal(*of_q, 7, 60, grad=True), normal(*of_k, 11, 60, grad=True), normal(*of_v, 11, 50, grad=True)
    out, *_ = check(partial(sdpa.scaled_dot_product_attention, **options), partial(theirs, **options), *inputs)
    assert out.is_contiguous()


@pytest.mark.parametrize("shape", [(11,), (20, 11), (2, 1, 1, 11), (2, 1, 3, 20, 1)], ids=str)
def test_masks_broadcast(shape):
    inputs = normal(2, 2, 3, 20, 64), normal(2, 2, 3, 11, 64), normal(2, 2, 3, 11, 64)
    check(sdpa.scaled_dot_product_attention, theirs, *inputs, normal(*shape))
    visible = {"attn_mask": (normal(*shape) > -0.5).expand(*shape[:-2], 20, 11)}
    check(partial(sdpa.scaled_dot_product_attention, **visible), partial(theirs, **visible), *inputs)


def test_refusals():
    q, k = normal(1, 4, 3, 64), normal(1, 2, 5, 64)
    with pytest.raises(ValueError, match="4, 2 and 2 heads; without enable_gqa"):
        sdpa.scaled_dot_product_attention(q, k, k)
    with pytest.raises(ValueError, match=r"attn_mask is \[3, 6\]; it must broadcast to \[1, 4, 3, 5\]"):
        sdpa.scaled_dot_product_attention(q, k, k, normal(3, 6), enable_gqa=True)


def test_install_takes_16_bits_and_leaves_the_rest(monkeypatch):
    monkeypatch.setattr(F, "scaled_dot_product_attention", F.scaled_dot_product_attention)
    sdpa.install()
    visible = torch.ones(20, 30, dtype=torch.bool, device=DEVICE).tril(10)
    inputs, bias = [normal(1, 2, length, 64) for length in (20, 30, 30)], causal_lower_right(20, 30)
    for dtype, calls in [(torch.bfloat16, 1), (torch.float32, 0)]:
        with Recorder() as recorder:
            attend = partial(F.scaled_dot_product_attention, attn_mask=bias)
            check(attend, partial(theirs, attn_mask=visible), *(each.to(dtype) for each in inputs))
        assert len(recorder.calls) == calls


def test_it_compiles_whole(monkeypatch):
    monkeypatch.setattr(F, "scaled_dot_product_attention", F.scaled_dot_product_attention)
    sdpa.install()

    def attend(q, mask):
        return F.scaled_dot_product_attention(F.scaled_dot_product_attention(q, q, q, is_causal=True), q, q, mask)

    inputs = normal(2, 2, 20, 64), normal(20, 20) > -1
    assert torch.equal(torch.compile(attend, backend="eager", fullgraph=True, dynamic=True)(*inputs), attend(*inputs))


def bias_of(kind, **attributes):
    """Stands for an object of xformers.ops.fmha.attn_bias."""
    return type(kind, (), attributes)()


def test_xformers_dense_layouts():
    attend, (q, k, v) = xformers.memory_efficient_attention, qkv((2, 9), (2, 12))

    def grouped(q, k, v):
        k, v = (each.unsqueeze(3).expand(-1, -1, -1, 2, -1) for each in (k, v))
        return attend(q.unflatten(2, (2, 2)), k, v, bias_of("LowerTriangularMask"), scale=0.3).flatten(2, 3)

    check(grouped, lambda *qkv: ref.attention(*qkv, causal=True, top_left=True, scale=0.3)[0], q, k, v)
    check(attend, theirs, q[:, :, 0], k[:, :, 0], v[:, :, 0], normal(2, 9, 12).masked_fill(normal(12) > 1, -math.inf))
    with pytest.raises(ValueError, match="attn_bias is a Unknown"):
        attend(q, k, v, bias_of("Unknown"))


def test_xformers_documents(monkeypatch):
    monkeypatch.setitem(sys.modules, "xformers.ops", ops := ModuleType("xformers.ops"))
    xformers.install()
    queries, keys = (
        SimpleNamespace(seqstart=starts([4, 5])),
        SimpleNamespace(seqstart=starts([7, 7]), seqlen=ints([7, 6])),
    )
    bias = bias_of("BlockDiagonalCausalLocalAttentionPaddedKeysMask", q_seqinfo=queries, k_seqinfo=keys, _window_size=3)

    def reference(q, k, v):
        return ref.packed_attention(q[0], k[0], v[0], [4, 5], [7, 6], causal=True, window=(2, 0))[0][None]

    check(partial(ops.memory_efficient_attention, attn_bias=bias), reference, *qkv((1, 9), (1, 14), grad=True))
