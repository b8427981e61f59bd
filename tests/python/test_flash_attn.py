"""moonkiln.compat.flash_attn and flash_attn_3."""

import importlib.metadata
import importlib.util
import itertools
import math
import sys
from functools import partial

import pytest
import reference as ref
import torch
from moonkiln.compat import flash_attn as fa2
from moonkiln.compat import flash_attn_3 as fa3
from moonkiln.compat.flash_attn import bert_padding, rotary
from reference import DEVICE, check, ints, normal, qkv, starts


def out_of(reference, **options):
    return lambda *inputs: reference(*inputs, **options)[0]


@pytest.mark.parametrize("dim", [64, 59])
def test_arguments_go_by_position(dim):
    inputs = qkv((2, 20), (2, 31), dim=dim, grad=True)
    reference = partial(ref.attention, causal=True, window=(9, 0))
    window = torch.tensor([9, 3])
    check(lambda *qkv: fa2.flash_attn_func(*qkv, 0, None, True, window, 0, None, False, True)[:2], reference, *inputs)
    check(lambda *qkv: fa3.flash_attn_func(*qkv, None, True, *[None] * 4, window), out_of(reference), *inputs)


def test_packed_forms_equal_the_plain_one():
    both, cu = normal(2, 9, 3, 2, 64), starts([9, 9])
    (q, k, v), tokens = both.unbind(2), both.flatten(0, 1)
    expected = fa2.flash_attn_func(q, k, v, softmax_scale=0.4, causal=True)
    results = [
        fa2.flash_attn_qkvpacked_func(both, 0, 0.4, True),
        fa2.flash_attn_kvpacked_func(q, both[:, :, 1:], 0, 0.4, True),
        fa2.flash_attn_varlen_qkvpacked_func(tokens, cu, 9, 0, 0.4, True),
        fa2.flash_attn_varlen_kvpacked_func(tokens[:, 0], tokens[:, 1:], cu, cu, 9, 9, 0, 0.4, True),
        fa3.flash_attn_varlen_func(*tokens.unbind(1), cu, cu, 9, 9, None, None, 0.4, True),
        fa3.flash_attn_qkvpacked_func(both, 0.4, True),
        fa3.flash_attn_qkvpacked_func(both.flatten(2, 3), 0.4, True, num_heads_q=2),
    ]
    for result in results:
        torch.testing.assert_close(result.reshape(expected.shape), expected, atol=0.02, rtol=0.02)


def rotated(x, angles, positions):
    """By interleaved pairs, as complex numbers."""
    turns = torch.complex(angles.cos().to(x.dtype).float(), angles.sin().to(x.dtype).float())[positions, None]
    pairs = torch.view_as_complex(x[..., :32].float().unflatten(-1, (16, 2)))
    return torch.cat([torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype), x[..., 32:]], -1)


@pytest.mark.parametrize(
    ("module", "dim", "causal", "paged"), [(fa2, 59, True, False), (fa2, 64, False, False), (fa3, 64, True, True)]
)
def test_a_cache_is_appended_to_and_read(module, dim, causal, paged):
    q, k, v = qkv((2, 3), (2, 3), dim=dim)
    caches, angles = [normal(3, 24, 2, dim) for _ in "kv"], torch.rand(24, 16, device=DEVICE) * 6
    lengths, leftpad, rows = [5, 17], [2, 9], [2, 0]
    expected, pieces = [cache.clone() for cache in caches], []
    for b, (length, pad, row) in enumerate(zip(lengths, leftpad, rows, strict=True)):
        positions = torch.arange(length, length + 3, device=DEVICE)
        expected[0][row, positions], expected[1][row, positions] = rotated(k[b], angles, positions), v[b]
        queries = rotated(q[b], angles, positions if causal else positions[:1])
        pieces.append([queries, *(cache[row, pad : length + 3] for cache in expected)])
    pages = {"page_table": ints(range(18)).view(3, 6)} if paged else {}
    out = module.flash_attn_with_kvcache(
        *(q, *(cache.view(18, 4, 2, dim) if paged else cache for cache in caches), k, v),
        **{"rotary_cos": angles.cos().to(q.dtype), "rotary_sin": angles.sin().to(q.dtype), "causal": causal, **pages},
        **{"cache_seqlens": ints(lengths), "cache_leftpad": ints(leftpad), "cache_batch_idx": ints(rows)},
    )
    assert all(map(torch.equal, caches, expected))
    for got, piece in zip(out, pieces, strict=True):
        check(lambda *_, got=got: got, out_of(ref.attention, causal=causal), *piece)


def test_the_calls_of_engines():
    lengths_q, lengths_k, table = [1, 5], [11, 7], ints([[3, 0], [1, 2]])
    q, cache, sinks = normal(6, 4, 64), normal(4, 2, 8, 128), normal(4)
    k, v = cache.transpose(1, 2).chunk(2, -1)
    packed = [torch.cat([each[table[b]].flatten(0, 1)[:n] for b, n in enumerate(lengths_k)]) for each in (k, v)]
    reference = partial(ref.packed_attention, lengths_q=lengths_q, lengths_k=lengths_k, causal=True, sinks=sinks)
    shared = {"cu_seqlens_q": starts(lengths_q), "max_seqlen_q": 5, "causal": True, "return_softmax_lse": True}
    shared |= {"k_descale": torch.full((1,), 3.0, device=DEVICE).expand(2, 2), "out": torch.empty_like(q)}
    shared["scheduler_metadata"] = fa3.get_scheduler_metadata(2, 5, 11, 4, 2, 64, ints(lengths_k))
    vllm = {"seqused_k": ints(lengths_k), "max_seqlen_k": 11, "block_table": table, "s_aux": sinks, "fa_version": 3}
    sglang = {"cache_seqlens": ints(lengths_k), "page_table": table, "sinks": sinks, "ver": 3}
    for function, own in [
        (fa2.flash_attn_varlen_func, vllm | {"window_size": None}),
        (fa3.flash_attn_varlen_func, vllm),
        (fa3.flash_attn_with_kvcache, sglang | {"cu_seqlens_k_new": starts(lengths_k)}),
    ]:
        results = function(q, k, v, **shared, **own)[:2]
        assert results[0] is shared["out"]
        check(lambda *_, results=results: tuple(results), reference, q, *packed)


def test_keys_dealt_to_ranks_combine_to_the_whole():
    def dealt(q, k, v):
        parts = []
        for rank in range(2):
            keys = [each[rank::2] for each in (k, v)]
            ranks = {"cp_world_size": 2, "cp_rank": rank, "cp_tot_seqused_k": ints([11]), "causal": True}
            cu = starts([4]), starts([len(keys[0])])
            parts.append(fa3.flash_attn_varlen_func(q, *keys, *cu, **ranks, return_attn_probs=True))
        outs, lses = (torch.stack(each)[:, None] for each in zip(*parts, strict=True))
        out, lse = fa3.flash_attn_combine(outs.float(), lses.mT, out_dtype=q.dtype)
        return out[0], lse[0].mT

    check(dealt, partial(ref.attention, causal=True), *qkv((4,), (11,)))


def test_dropout_follows_the_generator_and_backward_drops_the_same():
    q, k, v = qkv((20,), (31,), kv_heads=4, grad=True)

    def dropped(q, k, v):
        with torch.random.fork_rng():
            torch.manual_seed(3)
            return fa2.flash_attn_varlen_func(q, k, v, starts([20]), starts([31]), 20, 31, 0.25, num_splits=1)

    def reference(q, k, v):
        weights = (torch.einsum("qhd,khd->qhk", q, k) / 8).softmax(-1)
        return torch.einsum("qhk,khd->qhd", weights * is_kept / 0.75, v)

    is_kept = dropped(q, k, torch.eye(31, 64, device=DEVICE).to(v.dtype)[:, None].expand_as(v))[..., :31] > 0
    assert 0.7 < is_kept.float().mean() < 0.8
    check(dropped, reference, q, k, v)


def test_chunks_are_counted_from_the_end_of_the_padding():
    q, k, v = qkv((1, 5), (1, 24))
    apart = torch.arange(12, 17, device=DEVICE)[:, None] // 7 != torch.arange(17, device=DEVICE) // 7
    lengths = {"cache_seqlens": 20, "cache_leftpad": ints([3])}
    out = fa3.flash_attn_with_kvcache(q, k, v, **lengths, attention_chunk=7, causal=True)
    reference = out_of(ref.attention, causal=True, mask=torch.where(apart, -math.inf, 0))
    check(lambda *_: out, reference, q, k[:, 3:20], v[:, 3:20])


@pytest.mark.parametrize("only_qv", [False, True])
def test_mla_in_two_caches(only_qv):
    q, cache = normal(1, 2, 4, 576), normal(1, 12, 1, 576)
    (qv, q_rope), (latent, k_rope) = q.split([512, 64], -1), cache.split([512, 64], -1)
    out = fa3.flash_attn_with_kvcache(q_rope, k_rope, latent, qv=qv, cache_seqlens=9, causal=True, only_qv=only_qv)
    used = slice(512 if only_qv else 576)
    check(lambda *_: out, out_of(ref.attention, causal=True), q[..., used], cache[:, :9, :, used], latent[:, :9])


def test_they_compile_whole():
    def attend(q, k, v, lengths):
        q = fa3.flash_attn_func(fa2.flash_attn_func(q, k, v, causal=True), k, v, window_size=(2, 0))
        return fa3.flash_attn_with_kvcache(q, k.clone(), v.clone(), k[:, :2], v[:, :2], cache_seqlens=lengths)

    inputs = *qkv((1, 2), (1, 8)), ints([5])
    assert torch.equal(torch.compile(attend, backend="aot_eager", fullgraph=True)(*inputs), attend(*inputs))


def test_refusals_name_the_argument():
    q, k, v = qkv((1, 2), (1, 8))
    with pytest.raises(ValueError, match="mask_mod is not supported"):
        fa3.flash_attn_func(q, k, v, mask_mod=print)
    with pytest.raises(TypeError, match="'casual'"):
        fa2.flash_attn_func(q, k, v, casual=True)
    with pytest.raises(ValueError, match="rotary_cos needs k and v"):
        fa2.flash_attn_with_kvcache(q, k, v, rotary_cos=q, rotary_sin=q)
    with pytest.raises(RuntimeError, match="9 keys, but block_table has room for 8"):
        fa2.flash_attn_with_kvcache(q, k, v, cache_seqlens=ints([9]), block_table=ints([[0]]))
    with pytest.raises(ValueError, match="num_heads_q"):
        fa3.flash_attn_qkvpacked_func(q, num_heads_q=3)


def test_the_helpers_of_padding_and_rotation():
    x, lengths, angles = normal(3, 6, 2, 64), [4, 0, 6], torch.rand(9, 16, device=DEVICE) * math.tau
    mask = torch.arange(6, device=DEVICE) < ints(lengths)[:, None]
    tokens, indices, cu_seqlens, longest, used = bert_padding.unpad_input(x, mask)
    assert (cu_seqlens.tolist(), longest, used.tolist()) == ([0, 4, 4, 10], 6, lengths)
    assert torch.equal(bert_padding.pad_input(tokens, indices, 3, 6), x * mask[..., None, None])
    documents = bert_padding.unpad_input_for_concatenated_sequences(x[:1], ints([[2, 3, 0, 0, 0, 0]]))
    assert torch.equal(documents[0], x[0, :5]) and documents[2].tolist() == [0, 2, 5]
    rotate = partial(rotary.apply_rotary_emb, cos=angles.cos().to(x.dtype), sin=angles.sin().to(x.dtype))
    expected = rotated(tokens, angles, ints([*itertools.chain(range(1, 5), range(3, 9))]))
    assert torch.equal(rotate(x, interleaved=True, seqlen_offsets=ints([1, 2, 3]))[mask], expected)
    assert torch.equal(
        rotate(tokens, interleaved=True, seqlen_offsets=ints([1, 2, 3]), cu_seqlens=cu_seqlens), expected
    )


@pytest.mark.skipif(importlib.util.find_spec("flash_attn") is not None, reason="flash_attn is installed")
def test_install_gives_upstream_s_names(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    try:
        fa2.install()
        fa3.install()
        from flash_attn import flash_attn_func
        from flash_attn.bert_padding import pad_input
        from flash_attn.layers.rotary import apply_rotary_emb
        from flash_attn_interface import flash_attn_combine

        assert (flash_attn_func, flash_attn_combine) == (fa2.flash_attn_func, fa3.flash_attn_combine)
        assert (pad_input, apply_rotary_emb) == (bert_padding.pad_input, rotary.apply_rotary_emb)
        assert importlib.util.find_spec("flash_attn") and importlib.metadata.version("flash_attn") == "2.8.4"
        assert importlib.metadata.packages_distributions()["flash_attn_interface"] == ["flash-attn-3"]
    finally:
        for name in [name for name in sys.modules if name.startswith("flash_attn")]:
            del sys.modules[name]
