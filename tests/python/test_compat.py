import math
from functools import partial

import pytest
import reference as ref
import torch
from moonkiln.compat import fbgemm
from moonkiln.compat import transformer_engine as te
from reference import BF16, DEVICE, FP8, check, ints, normal, qkv, starts


def test_packed_forward_and_backward_in_upstream_order():
    (q, k, v), dout, cu = qkv((30,), (30,), grad=True), normal(30, 4, 64), starts([21, 9])
    out, lse = fbgemm.fmha_fwd(q, k, v, cu, cu, 21, 21, 0.2, False, None, None, None, 5, 2, False)
    gradients = fbgemm.fmha_bwd(dout, q, k, v, out, lse, cu, cu, 21, 21, 0.2, False, 5, 2, False, True)
    assert lse.shape == (1, 4, 30)
    theirs = partial(ref.packed_attention, lengths_q=[21, 9], lengths_k=[21, 9], scale=0.2, window=(5, 2))
    expected = ref.expected(theirs, [q, k, v], [dout, torch.zeros_like(lse[0])])
    for got, pair in zip([out, lse[0], *gradients], expected, strict=True):
        ref.assert_near(got, *pair)


@pytest.mark.parametrize("function", [fbgemm.cutlass_blackwell_fmha_func, fbgemm.cutlass_blackwell_fmha_custom_op])
@pytest.mark.parametrize("queries, bottom_right", [(1, True), (1, False), (12, True), (12, False)])
def test_the_differentiable_calls(function, queries, bottom_right):
    check(
        partial(function, softmax_scale=0.2, causal=True, bottom_right=bottom_right),
        lambda *t: ref.attention(*t, scale=0.2, causal=True, top_left=not bottom_right)[0],
        *qkv((2, queries), (2, 20), grad=True),
    )


@pytest.mark.parametrize("queries", [1, 12])
def test_dense_pages_take_seqlen_k(queries):
    table, inputs = ints([[2, 0], [1, 3]]), qkv((2, queries), (4, 16))
    ours = partial(fbgemm.cutlass_blackwell_fmha_func, page_table=table)
    check(
        partial(ours, seqlen_k=20),
        lambda q, *kv: ref.attention(q, *(cache[table].flatten(1, 2)[:, :20] for cache in kv))[0],
        *inputs,
    )
    with pytest.raises(ValueError, match="seqlen_k is 33"):
        ours(*inputs, seqlen_k=33)


def test_gen_fwd_splits_from_the_start_of_the_window():
    q, k, v = qkv((2, 1), (3, 200))
    out, lse = fbgemm.fmha_gen_fwd(q, k, v, ints([150, 20]), ints([2, 2]), 0, 64, -1, 32)
    assert (out.shape, out.dtype, lse.shape) == ((2, 4, 3, 64), torch.float32, (2, 3, 4))
    for b, splits in enumerate([[(85, 117), (117, 149), (149, 150)], [(0, 20), (0, 0), (0, 0)]]):
        for t, (low, high) in enumerate(splits):
            ours = out[b, :, t][None], lse[b, t][:, None]
            check(lambda *_, ours=ours: ours, ref.attention, q[b], k[2, low:high], v[2, low:high])
    out, lse = fbgemm.fmha_gen_fwd(q, k[:2], v[:2], ints([150, 20]), split_k_size=0)
    assert (out.shape, out.dtype, lse.shape) == ((2, 4, 1, 64), BF16, (2, 1, 4))


@pytest.mark.parametrize("with_starts", [False, True])
def test_decode_as_xformers_calls_it(with_starts):
    def ours(q, k, v):
        sequences = {"cu_seqlens_q": starts([1, 1]), "cu_seqlens_k": starts([300, 300])} if with_starts else {}
        out, lse = fbgemm.cutlass_blackwell_fmha_decode_forward(
            q=q[:, 0], k=k.flatten(0, 1), v=v.flatten(0, 1), seqlen_kv=ints([290, 7]), softmax_scale=0.2, **sequences
        )
        assert (out.shape, out.dtype, lse.shape) == ((2, 1, 4, 1, 64), BF16, (2, 1, 4, 1))
        return out.reshape(q.shape)

    check(ours, lambda *t: ref.decode(*t, [290, 7], scale=0.2)[0], *qkv((2, 1), (2, 300)))


@pytest.mark.parametrize("size, splits", [(1, 3), (257, 2)])
def test_split_sizes_are_rounded_up(size, splits):
    out, lse = fbgemm.cutlass_blackwell_fmha_decode_forward(*qkv((1, 1), (1, 600)), ints([9]), split_k_size=size)
    assert (out.shape, out.dtype, lse.shape) == ((1, 1, 4, splits, 64), torch.float32, (1, splits, 4, 1))


def test_the_split_heuristic():
    sizes = [fbgemm.get_splitk_heuristic(*call, sm_count=148) for call in ((1, 8192), (16, 32768), (2, 256))]
    assert sizes == [256, 3840, 0]


def test_grouped_gemm_with_bias_weights_and_scatter():
    sizes, rows, base = [2, 0, 30], torch.randperm(35, device=DEVICE), normal(35, 24)

    def ours(x, w, bias, weights):
        scatter = {"_output_tensor": base.clone(), "_scatter_add_indices": rows}
        y = fbgemm.grouped_gemm(x, w, ints(sizes).long(), bias=bias, token_weights=weights, **scatter)
        assert y is scatter["_output_tensor"]
        return y

    def theirs(x, w, bias, weights):
        return base.to(x.dtype).index_add(0, rows, ref.grouped_gemm(x, w.view(3, 24, 40), sizes, bias, weights))

    check(ours, theirs, normal(35, 40), normal(72, 40), normal(3, 24), normal(35))


def test_grouped_gemm_fp8_rowwise():
    sizes, x_scale, w_scale = [2, 0, 30], torch.rand(35, device=DEVICE), torch.rand(72, device=DEVICE)

    def theirs(x, w):
        return ref.grouped_gemm(x * x_scale[:, None], (w * w_scale[:, None]).view(3, 24, 32), sizes).to(x.dtype)

    ours = partial(fbgemm.grouped_gemm_fp8_rowwise, m_sizes=ints(sizes), x_scale=x_scale, w_scale=w_scale)
    check(ours, theirs, normal(35, 32, dtype=FP8), normal(72, 32, dtype=FP8))


def tokens(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device=DEVICE)[:, None, None].repeat(1, 1, 8)


def lse(*values):
    return torch.tensor(values, dtype=torch.float32, device=DEVICE)


def test_thd_halves():
    cu, close = ints([0, 4, 6]), partial(torch.testing.assert_close, atol=1e-4, rtol=0)
    close(te.thd_read_half_tensor(tokens(range(6), torch.int64), cu, 0), tokens([0, 1, 4], torch.int64))
    close(te.thd_read_half_tensor(tokens(range(6))[None], cu, 1), tokens([2, 3, 5])[None])
    whole, step = lse(range(6)), lse([2, -math.inf, 4])
    close(te.thd_read_second_half_lse(whole, cu, True, 4), lse([2, 3, 5, 0]))
    close(te.thd_read_second_half_lse(lse([[0, 1, 2, 3]], [[4, 5, 9, 9]]), cu, False, 2), lse([[2, 3]], [[5, 0]]))
    assert te.thd_second_half_lse_correction(whole, step, cu, True) is None
    close(whole, lse([0, 1, 2.6931, 3, 4, 5.3133]))
    te.thd_out_correction(out := tokens([1] * 6), tokens([10, 0, 30]), whole, step, cu, True, True)
    close(out, tokens([1, 1, 6, 1, 1, 9.0682]))
    te.thd_grad_correction(grad := tokens([1] * 6), tokens([10, 20, 30]), cu, "none", "add")
    close(grad, tokens([1, 1, 11, 21, 1, 31]))
    with pytest.raises(ValueError, match="they must differ"):
        te.thd_grad_correction(grad, grad, cu, "add", "add")


def test_thd_ranks():
    cu, rows = ints([0, 8, 12]), tokens(range(12), torch.int64)[:, 0]
    assert te.thd_get_partitioned_indices(cu, 12, 2, 1).tolist() == [2, 3, 4, 5, 9, 10]
    ordered = te.thd_sequence_order_to_cp_rank_order(rows, cu, 2, 12)
    assert ordered[:, 7].tolist() == [0, 1, 6, 7, 8, 11, 2, 3, 4, 5, 9, 10]
    assert torch.equal(te.thd_cp_rank_order_to_sequence_order(ordered, cu, 2, 12), rows)
    out = torch.full_like(rows[:8], -1)
    te.thd_copy_valid_tokens_from_per_split_to_rank_local(out, rows[:8], ints([1, 4, 8]), ints([0, 2, 5]))
    assert out[:, 0].tolist() == [-1, 1, 2, -1, 4, 5, 6, -1]
