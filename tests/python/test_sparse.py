"""Sparse attention through PyTorch, JAX and compat.flash_mla."""

import math

import moonkiln.torch as mk
import pytest
import torch
from moonkiln.compat import flash_mla
from reference import DEVICE


def draw(*shape):
    return torch.randn(*shape, device=DEVICE).bfloat16()


def integers(*values):
    return torch.tensor(values, device=DEVICE, dtype=torch.int32)


def counted(q, k, v, counts, sinks=None):
    """In fp64, with key j counted counts[b, i, key head, j] times. Gives out and the LSE."""
    group = q.shape[2] // k.shape[2]
    k, v, counts = (x.double().repeat_interleave(group, 2) for x in (k, v, counts))
    logits = torch.einsum("bihd,bjhd->bihj", q.double(), k) * q.shape[-1] ** -0.5 + counts.log()
    lse = logits.logsumexp(-1) if sinks is None else torch.logaddexp(logits.logsumexp(-1), sinks.double())
    return torch.einsum("bihj,bjhd->bihd", (logits - lse[..., None]).exp(), v), lse.mT


def counts_of(indices, keys, block_size=1):
    return (indices[..., None] == torch.arange(keys, device=DEVICE) // block_size).sum(-2)


def assert_near(got, wanted, within=0.01):
    for index, (ours, exact) in enumerate(zip(got, wanted, strict=True)):
        assert ours.shape == exact.shape
        assert (ours.double() - exact.double()).norm() <= within * exact.double().norm(), index


def blocks_case():
    indices = torch.randint(-1, 7, (2, 3, 2, 4), device=DEVICE)
    indices[..., 0] = 0
    counts = counts_of(indices, 20, 3) * torch.ones(3, 20, device=DEVICE).tril(17)[:, None]
    return [3 * draw(2, 3, 6, 64), draw(2, 20, 2, 64), draw(2, 20, 2, 64), draw(6).float()], indices, counts


def gradients(results, leaves, weights):
    return torch.autograd.grad(sum((x * weight).sum() for x, weight in zip(results, weights, strict=True)), leaves)


@pytest.mark.parametrize("compiled", [False, True])
def test_causal_blocks_and_their_gradients(compiled):
    leaves, indices, counts = blocks_case()
    q, k, v, sinks = (x.requires_grad_() for x in leaves)
    attend = (
        torch.compile(mk.sparse_attention, backend="aot_eager", fullgraph=True) if compiled else mk.sparse_attention
    )
    got = attend(q, k, v, indices, block_size=3, causal=True, sinks=sinks, return_lse=True)
    wanted, weights = counted(q, k, v, counts, sinks), [draw(*x.shape) for x in got]
    assert_near(got, wanted)
    assert_near(gradients(got, leaves, weights), gradients(wanted, leaves, weights), within=0.02)


def test_jax_agrees_under_jit_and_grad():
    jax = pytest.importorskip("jax")
    import moonkiln.jax

    leaves, indices, counts = blocks_case()
    q, k, v, sinks = (x.requires_grad_() for x in leaves)
    arrays = [jax.numpy.asarray(x.detach().float().cpu().numpy(), str(x.dtype)[6:]) for x in leaves]
    lists = jax.numpy.asarray(indices.int().cpu().numpy())

    def loss(q, k, v, sinks):
        out = moonkiln.jax.sparse_attention(q, k, v, lists, block_size=3, causal=True, sinks=sinks)
        return (out.astype("float32") ** 2).sum()

    got = [
        torch.tensor(x.astype("float32").tolist(), device=DEVICE) for x in jax.jit(jax.grad(loss, range(4)))(*arrays)
    ]
    assert_near(got, torch.autograd.grad(counted(q, k, v, counts, sinks)[0].square().sum(), leaves), within=0.02)


def test_deterministic_gradients_are_refused():
    (q, k, v, _), indices, _ = blocks_case()
    out = mk.sparse_attention(q.requires_grad_(), k, v, indices)
    torch.use_deterministic_algorithms(True)
    try:
        with pytest.raises(RuntimeError, match="not deterministic"):
            out.sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)


def test_flash_mla_prefill_keeps_the_sink_out_of_the_lse():
    q, kv = draw(2, 1, 512) * 0, draw(4, 1, 512) * 0
    q[..., 0], kv[:, 0, 0], kv[:, 0, 1] = 1, draw(4).new_tensor([0, 9, 1, 9]), draw(4).new_tensor([4, 100, 8, 100])
    indices, sink = integers([[2, -1, 0, 4, 1]], [[0, 1, 2, 3, 0]]), torch.full((1,), math.log(4), device=DEVICE)
    out, peaks, lse = flash_mla.flash_mla_sparse_fwd(q, kv, indices, math.log(3), 512, sink, integers(4, 0))
    assert out[:, 0, 1].tolist() == [3.5, 0]
    assert peaks[:, 0].tolist() == pytest.approx([math.log(3), -math.inf])
    assert lse[:, 0].tolist() == pytest.approx([math.log(4), math.inf])


def v4_cache(pages, rows):
    """The cache as stored, and the rows that it stands for."""
    codes, rotary = draw(pages, rows, 448).to(torch.float8_e4m3fn), draw(pages, rows, 64)
    exponents = torch.randint(125, 129, (pages, rows, 8), device=DEVICE, dtype=torch.uint8)
    tokens = torch.cat([codes.view(torch.uint8), rotary.view(torch.uint8)], -1)
    stored = torch.cat([tokens.flatten(1), exponents.flatten(1)], 1).view(pages, rows, 1, 584)
    scales = (exponents[..., :7].double() - 127).exp2().repeat_interleave(64, -1)
    return stored.view(torch.float8_e4m3fn), torch.cat([codes.double() * scales, rotary.double()], -1).flatten(0, 1)


def test_flash_mla_decode_over_two_fp8_caches():
    q, (window, window_rows), (extra, extra_rows) = draw(2, 2, 3, 512), v4_cache(3, 4), v4_cache(2, 6)
    lists, extra_lists = (torch.randint(12, (2, 2, 5), device=DEVICE, dtype=torch.int32) for _ in range(2))
    arguments = {"indices": lists, "extra_k_cache": extra, "extra_indices_in_kvcache": extra_lists}
    arguments |= {"is_fp8_kvcache": True, "extra_topk_length": integers(5, 2)}
    got = flash_mla.flash_mla_with_kvcache(q, window, None, None, 512, *flash_mla.get_mla_metadata(), **arguments)
    extra_lists[1, :, 2:] = -1
    rows = torch.cat([window_rows, extra_rows])[None, :, None].expand(2, -1, -1, -1)
    counts = torch.cat([counts_of(lists, 12), counts_of(extra_lists, 12)], -1)[:, :, None]
    assert_near(got, counted(q, rows, rows, counts))


def test_flash_mla_dense_decode():
    q, cache, table = draw(1, 2, 3, 576), draw(2, 64, 1, 576), integers([1, 0])
    got = flash_mla.flash_mla_with_kvcache(
        q, cache, table, integers(70), 512, *flash_mla.get_mla_metadata(), causal=True
    )
    rows = cache.flip(0).flatten(0, 1)[None]
    assert_near(got, counted(q, rows, rows[..., :512], torch.ones(2, 128, device=DEVICE).tril(68)[None, :, None]))
    with pytest.raises(ValueError, match="attn_sink needs indices"):
        flash_mla.flash_mla_with_kvcache(q, cache, table, integers(70), 512, attn_sink=draw(3))
