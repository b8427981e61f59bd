"""The attention and mask functions, called as a model's layer calls them."""

import types
import warnings

import moonkiln.torch
import moonkiln.transformers
import pytest
import torch
import transformers
from reference import BF16, DEVICE, Recorder, assert_near, attention, check, normal


def layer(q, k, v, mask, module=None, **keywords):
    """On [B, S, H, D]."""
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    return moonkiln.transformers.attention_forward(module or torch.nn.Module(), q, k, v, mask, **keywords)[0]


def causal_mask(length):
    return moonkiln.transformers.make_mask(1, length, length, dtype=BF16, device=DEVICE)


def hide_first_key(mask):
    mask[:, :, 1:, 0] = -torch.inf
    return mask


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "edit, keys",
    [(hide_first_key, 20), (lambda mask: torch.nn.functional.pad(mask, (0, 3)), 23), (lambda mask: mask.mT, 20)],
    ids=["in place", "extended", "a view"],
)
def test_a_model_may_edit_its_mask(edit, keys, mode):
    inputs = normal(1, 20, 2, 64), normal(1, keys, 2, 64), normal(1, keys, 2, 64)
    plain = edit(torch.full((1, 1, 20, 20), -torch.inf, device=DEVICE).triu(1))
    with mode():
        got = layer(*inputs, edit(causal_mask(20)))
    assert_near(got, *(attention(*(t.to(dtype) for t in inputs), mask=plain)[0] for dtype in (torch.float32, BF16)))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("edit", [hide_first_key, lambda mask: mask], ids=["edited", "as it was made"])
def test_a_graph_may_edit_its_mask(edit, mode):
    def step(*inputs):
        return layer(*inputs, edit(causal_mask(20)))

    def backend(graph, _):
        (call,) = (node for node in graph.graph.nodes if str(node.target).startswith("moonkiln."))
        assert len(call.all_input_nodes) == (4 if edit is hide_first_key else 3)
        return graph

    inputs = [normal(1, 20, 2, 64) for _ in "qkv"]
    torch._dynamo.reset()
    with mode():
        assert torch.equal(torch.compile(step, fullgraph=True, backend=backend)(*inputs), step(*inputs))


def test_a_mask_that_nothing_reads_takes_no_memory():
    mask = causal_mask(2**22).detach().to(torch.float16)
    assert mask.shape == (1, 1, 2**22, 2**22) and mask.visibility.causal


def test_text_without_images_needs_no_mask_tensor():
    masking = transformers.masking_utils
    for blocks, window in (([-1] * 20, (3, -1)), ([-1] * 17 + [0] * 3, (-1, -1))):
        images = masking.blockwise_overlay(torch.tensor([blocks], device=DEVICE))
        pattern = masking.or_masks(masking.causal_mask_function, images)
        pattern = masking.and_masks(pattern, masking.sliding_window_overlay(4))
        seen = moonkiln.transformers.make_mask(1, 20, 20, mask_function=pattern, device=DEVICE).visibility
        assert seen.window == window and (seen.mask is None) == (max(blocks) < 0)


def test_keys_that_the_mask_does_not_cover_are_refused():
    with pytest.raises(ValueError, match=r"the attention mask is \[1, 1, 20, 20\]"):
        layer(normal(1, 20, 2, 64), normal(1, 23, 2, 64), normal(1, 23, 2, 64), causal_mask(20))


@pytest.mark.parametrize(
    "keywords, meaning",
    [
        ({"sliding_window": 3}, {"causal": True, "window": (2, -1)}),
        ({"sliding_window": 3, "is_causal": False}, {"window": (2, 2)}),
        ({"scaling": 0.3, "softcap": 2.0}, {"causal": True, "scale": 0.3, "softcap": 2.0}),
        ({"s_aux": (2,)}, {"causal": True, "sinks": (2,)}),
        ({"position_bias": (1, 2, 9, 9)}, {"causal": True, "mask": (1, 2, 9, 9)}),
    ],
)
def test_keywords_are_honoured(keywords, meaning):
    inputs = [normal(1, 9, 2, 64) for _ in "qkv"]
    for theirs, ours in (("s_aux", "sinks"), ("position_bias", "mask")):
        if theirs in keywords:
            tensor = 3 * normal(*keywords[theirs])
            keywords, meaning = keywords | {theirs: tensor}, meaning | {ours: tensor}
    expected = (attention(*(t.to(dtype) for t in inputs), **meaning)[0] for dtype in (torch.float32, BF16))
    assert_near(layer(*inputs, None, **keywords), *expected)


def test_dropout_follows_the_generator():
    inputs = [normal(1, 9, 2, 64) for _ in "qkv"]
    torch.manual_seed(1)
    expected = moonkiln.torch.attention(*inputs, causal=True, dropout=0.25)
    torch.manual_seed(1)
    first, second = (layer(*inputs, causal_mask(9), dropout=0.25) for _ in range(2))
    assert torch.equal(first, expected) and not torch.equal(second, expected)


@pytest.mark.parametrize("padding", [0, 5])
@pytest.mark.parametrize(
    "block_size, queries, listed, function",
    [(1, 40, 9, "attention"), (1, 40, 2, "sparse"), (4, 40, 3, "attention"), (4, 40, 1, "sparse"), (4, 2, 3, "sparse")],
)
def test_a_query_sees_what_is_listed_unless_the_mask_hides_it(block_size, queries, listed, function, padding):
    keys, heads, groups, is_training = 42, 4, 1 if block_size == 1 else 2, queries > 2
    inputs = [normal(1, length, count, 64, grad=is_training) for length, count in ((queries, 4), (keys, 2), (keys, 2))]
    lists = torch.rand(1, groups, queries, -(-keys // block_size), device=DEVICE).argsort()[..., :listed]
    lists[..., ::3, 0] = -1
    is_real, key = torch.arange(keys, device=DEVICE)[None] >= padding, torch.arange(keys, device=DEVICE)
    is_seen = (lists[..., None] == key // block_size).any(-2).repeat_interleave(heads // groups, 1) & is_real
    is_seen &= key <= torch.arange(keys - queries, keys, device=DEVICE)[:, None]
    module = types.SimpleNamespace(indexer=types.SimpleNamespace(block_size=block_size))
    keywords = {"indices": lists[:, 0].int()} if block_size == 1 else {"block_indices": lists}
    with torch.set_grad_enabled(is_training), Recorder() as recorder:
        mask = moonkiln.transformers.make_mask(
            1, queries, keys, keys - queries, attention_mask=is_real, dtype=BF16, device=DEVICE
        )
        check(
            lambda *each: layer(*each, mask, module, **keywords),
            lambda *each: attention(*each, mask=torch.where(is_seen, 0, -torch.inf))[0],
            *inputs,
        )
    assert recorder.calls[0][0].name().startswith(f"moonkiln::{function}")


def test_other_keywords_are_refused_or_warned_of_once():
    inputs, tensor = [normal(1, 9, 2, 64) for _ in "qkv"], normal(1)
    for name, value in {"indices": tensor, "head_mask": tensor, "novel": tensor, "nested": [(tensor,)]}.items():
        with pytest.raises(ValueError, match=f"`{name}`"):
            layer(*inputs, None, **{name: value})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            layer(*inputs, None, temperature=2, indices=None, num_items_in_batch=tensor, output_attentions=False)
    assert len(caught) == 1 and "`temperature`" in str(caught[0].message)


def test_every_keyword_that_transformers_declares_is_known():
    declared = transformers.utils.TransformersKwargs.__annotations__
    assert set(declared) - moonkiln.transformers._keywords.ACCEPTED == {"output_attentions"}
