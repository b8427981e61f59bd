"""moonkiln.compat.flex. The tests share their mods, as each pair needs kernels of its own."""

import math

import pytest
import torch
from moonkiln.compat.flex import flex_attention
from reference import DEVICE, check, ints, normal
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, and_masks, create_block_mask

QUERIES, KEYS = 140, 270


def score_with(bias, cap=3.0):
    return lambda score, b, h, i, j: cap * torch.tanh(score / cap) + bias[h, i - j]  # which counts from the end too


def documents(offset=KEYS - QUERIES):
    doc = torch.arange(KEYS, device=DEVICE) // torch.tensor([[60], [260]], device=DEVICE)
    return and_masks(lambda b, h, i, j: i + offset >= j, lambda b, h, i, j: doc[b, i + offset] == doc[b, j])


def inputs(dim=32, key_batch=2, **options):
    q, k, v = (normal(*axes, dim, **options) for axes in ((2, 2, QUERIES), *[(key_batch, 1, KEYS)] * 2))
    return q, k, v, normal(2, KEYS, **options)


def dense(q, k, v, score_mod, mask_mod):
    b, h, i, j = torch.meshgrid(*(torch.arange(n, device=DEVICE) for n in (*q.shape[:3], KEYS)), indexing="ij")
    is_seen = mask_mod(b, h, i, j)
    is_blind = ~is_seen.any(-1, keepdim=True)
    logits = score_mod(q @ k.mT * q.shape[-1] ** -0.5, b, h, i, j).masked_fill(~is_seen & ~is_blind, -math.inf)
    return logits.softmax(-1).masked_fill(is_blind, 0) @ v, logits.logsumexp(-1).masked_fill(
        is_blind[..., 0], -math.inf
    )


def check_against(mask_mod, block_mask, tensors, attend=flex_attention):
    check(
        lambda q, k, v, bias: attend(q, k, v, score_with(bias), block_mask, enable_gqa=True, return_lse=True),
        lambda q, k, v, bias: dense(q, k, v, score_with(bias), mask_mod),
        *tensors,
    )


def made_from(mask_mod):
    return create_block_mask(mask_mod, 2, None, QUERIES, KEYS, DEVICE)


@pytest.mark.parametrize("options", [{}, {"dim": 28, "key_batch": 1}], ids=["plain", "odd head dim, shared keys"])
def test_results_and_gradients_follow_the_mods(options):
    check_against(documents(), made_from(documents()), inputs(grad=True, **options))


def test_it_compiles_to_one_graph_that_follows_what_is_captured():
    torch._dynamo.reset()
    compiled = torch.compile(flex_attention, fullgraph=True, backend="aot_eager")
    for offset in (KEYS - QUERIES, 7):
        check_against(documents(offset), made_from(documents(offset)), inputs(grad=True), compiled)


@pytest.mark.parametrize("size", [128, 96])
def test_lists_made_by_hand_decide_where_mask_mod_applies(size):
    """Out of order, with rubbish after the counts. The first row of blocks sees nothing in its partial one."""
    partial, full = (
        (ints([[[1, 1]]]), ints([[[[2, 0, 0], [1, 2, 2]]]])),
        (ints([[[0, 2]]]), ints([[[[1] * 3, [2, 0, 1]]]])),
    )
    mask_mod = documents(7)
    block_mask = BlockMask.from_kv_blocks(*partial, *full, size, mask_mod, seq_lengths=(QUERIES, KEYS))

    def meaning(b, h, i, j):
        is_partial = j // size == 2 - i // size
        return torch.where(is_partial, mask_mod(b, h, i, j), i >= size)

    check_against(meaning, block_mask, inputs(grad=size == 128))


def test_the_lse_comes_as_an_auxiliary_output():
    q, k, v, bias = inputs()
    arguments = (q, k, v, score_with(bias), made_from(documents()), None, True)
    out, aux = flex_attention(*arguments, return_aux=AuxRequest(lse=True))
    assert torch.equal(out, flex_attention(*arguments)) and aux.max_scores is None
    assert torch.equal(aux.lse, flex_attention(*arguments, return_lse=True)[1])


@pytest.mark.parametrize(
    "options, message",
    [
        (lambda: {"enable_gqa": False}, "needs enable_gqa=True"),
        (lambda: {"return_aux": AuxRequest(max_scores=True)}, "max_scores"),
        (
            lambda: {"block_mask": create_block_mask(documents(0), 2, 1, 100, KEYS, DEVICE)},
            r"made for \[2, 1, 100, 270",
        ),
        (lambda: {"block_mask": documents()}, "it must be FlexAttention's BlockMask"),
    ],
)
def test_a_bad_call_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        flex_attention(*inputs()[:3], **{"enable_gqa": True} | options())
