import contextlib
import math
import threading
from functools import partial

import moonkiln.torch as mk
import pytest
import reference as ref
import torch
from moonkiln import _operations
from moonkiln.torch import _gaps, _launch
from reference import BF16, DEVICE, FP8, check, ints, normal, qkv, starts
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

with_lse = partial(mk.attention, return_lse=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True, "scale": 0.3},
        {"causal": True, "top_left": True},
        {"window": (0, 0)},
        {"window": (7, 2**40)},
        {"scale": 0.0},
        {"softcap": 2.0},
    ],
    ids=str,
)
def test_attention_and_its_gradients(options):
    check(partial(with_lse, **options), partial(ref.attention, **options), *qkv((2, 33), (2, 50), grad=True))


@pytest.mark.parametrize("count", [1, 4])
def test_sinks_have_a_gradient(count):
    inputs = [*qkv((1, 20), (1, 9), grad=True), normal(count, dtype=torch.float32, grad=True)]
    check(
        lambda q, k, v, sinks: with_lse(q, k, v, causal=True, sinks=sinks),
        lambda q, k, v, sinks: ref.attention(q, k, v, causal=True, sinks=sinks),
        *inputs,
    )


def test_packed_rows_past_the_last_sequence_are_zero():
    lengths_q, lengths_k = [5, 0, 30, 9], [2, 4, 40, 0]
    ours = partial(with_lse, causal=True, cu_seqlens_q=starts(lengths_q), cu_seqlens_k=starts(lengths_k))
    theirs = partial(ref.packed_attention, lengths_q=lengths_q, lengths_k=lengths_k, causal=True)
    out, lse, dq, dk, dv = check(ours, theirs, *qkv((60,), (64,), grad=True))
    assert not any(rows.any() for rows in (out[44:], dq[44:], dk[46:], dv[46:]))
    assert (lse[:, 44:] == -math.inf).all()


@pytest.mark.parametrize(
    "layout",
    [
        lambda t: t.transpose(1, 2).contiguous().transpose(1, 2),
        lambda t: t.transpose(1, 3).contiguous().transpose(1, 3),
        lambda t: torch.nn.functional.pad(t, (0, 1))[..., :-1],
        lambda t: torch.cat([t.new_zeros(1), t.flatten()])[1:].view(t.shape),
    ],
    ids=["heads first", "last stride not 1", "odd strides", "odd address"],
)
def test_any_layout_gives_the_same_bits(layout):
    inputs = qkv((2, 17), (2, 17), grad=True)
    plain, moved = (mk.attention(*each, deterministic=True) for each in (inputs, map(layout, inputs)))
    assert torch.equal(plain, moved) and moved.is_contiguous()
    # The gradient of a sum has all strides 0.
    expected = torch.autograd.grad(plain, inputs, torch.ones_like(plain))
    assert all(map(torch.equal, torch.autograd.grad(moved.sum(), inputs), expected))


def test_a_gradient_through_lse_alone():
    check(
        lambda *t: with_lse(*t)[1],
        lambda q, k, v: ref.attention(q, k, v)[1] + 0 * v.sum(),
        *qkv((1, 9), (1, 9), grad=True),
    )


@pytest.mark.parametrize("batch, queries, keys", [(0, 3, 3), (1, 0, 3), (1, 3, 0)])
def test_empty_tensors(batch, queries, keys):
    check(with_lse, ref.attention, *qkv((batch, queries), (batch, keys), grad=True))


def test_fp8_with_scales_gives_bf16():
    scales = {name: torch.tensor([value], device=DEVICE) for name, value in (("k_scale", 0.25), ("v_scale", 0.5))}
    inputs = qkv((1, 20), (1, 30), dtype=FP8)
    (out,) = check(partial(mk.attention, **scales), lambda q, k, v: ref.attention(q, k * 0.25, v * 0.5)[0], *inputs)
    assert out.dtype == BF16


def test_fast_fp8_keeps_no_lse_for_a_gradient_that_it_lacks():
    q, k, v = qkv((1, 20), (1, 30), dtype=FP8)
    with ref.Recorder() as recorder:
        mk.attention(q, k, v, fast_fp8=True)
    ((op, arguments),) = recorder.calls
    assert len(op(*arguments)) == 1
    assert len(mk.attention(q, k, v, fast_fp8=True, return_lse=True)) == 2
    with pytest.raises(ValueError, match="no gradient with e4m3"):
        mk.attention(q.requires_grad_(), k, v, fast_fp8=True).sum().backward()


def test_decode_and_its_gradients():
    lengths = [70, 0, 3]
    ours = partial(mk.decode, seqlens=ints(lengths), window=(40, -1), return_lse=True)
    check(ours, partial(ref.decode, lengths=lengths, window=(40, -1)), *qkv((3, 2), (3, 80), grad=True))


def test_decode_from_remapped_pages():
    table, batch_idx, lengths = ints([[4, 1], [0, 5], [3, 2]]), ints([2, 0]), [20, 32]

    def unpaged(q, k, v):
        return ref.decode(q, *(cache[table[batch_idx]].flatten(1, 2) for cache in (k, v)), lengths)[0]

    check(
        partial(mk.decode, seqlens=ints(lengths), page_table=table, batch_idx=batch_idx), unpaged, *qkv((2, 1), (6, 16))
    )


@pytest.mark.parametrize("option", [{"shared_prefix": [128]}, {"batch_invariant": True}], ids=str)
def test_serving_options_keep_the_result(option):
    table, lengths = ints([[4, 1, 0], [4, 1, 5]]), [150, 131]
    option = {name: ints(value) if isinstance(value, list) else value for name, value in option.items()}
    ours = partial(mk.attention, causal=True, seqlens_k=ints(lengths), page_table=table, **option)

    def unpaged(q, k, v):
        return ref.decode(q, *(cache[table].flatten(1, 2) for cache in (k, v)), lengths)[0]

    check(ours, unpaged, *qkv((2, 3), (6, 64)))
    with pytest.raises(ValueError, match="shared_prefix does not go with batch_invariant"):
        ours(*qkv((2, 3), (6, 64)), shared_prefix=ints([128]), batch_invariant=True)


def test_unmerged_splits_merge_to_the_whole():
    def ours(q, k, v):
        outs, lses = mk.decode(q, k, v, ints([100, 10]), split_size=32, unmerged=True, return_lse=True)
        assert (outs.shape, outs.dtype, lses.shape) == ((4, 2, 1, 4, 64), torch.float32, (4, 2, 4, 1))
        return mk.merge(outs, lses)

    check(ours, partial(ref.decode, lengths=[100, 10]), *qkv((2, 1), (2, 100)))


def test_merge_has_gradients():
    def in_pieces(q, k, v):
        pieces = [with_lse(q, k[:, keys], v[:, keys]) for keys in (slice(7), slice(0), slice(7, None))]
        return mk.merge(*map(torch.stack, zip(*pieces, strict=True)))

    check(in_pieces, ref.attention, *qkv((2, 5), (2, 20), grad=True))


@pytest.mark.parametrize("groups", ["sizes", "offsets"])
def test_grouped_gemm_and_its_gradients(groups):
    sizes = [5, 0, 40]
    given = {groups: ints(sizes) if groups == "sizes" else starts(sizes)[1:]}
    inputs = [normal(*shape, grad=True) for shape in ((50, 32), (3, 24, 32), (3, 24))]
    y, dx, dw, _, _ = check(
        lambda x, w, bias, weights: mk.grouped_gemm(x, w, bias=bias, token_weights=weights, **given),
        lambda x, w, bias, weights: ref.grouped_gemm(x, w, sizes, bias, weights),
        *inputs,
        normal(50, dtype=torch.float32, grad=True),
    )
    assert not (y[45:].any() or dx[45:].any() or dw[1].any())


@pytest.mark.parametrize("seed", range(4))
def test_route_is_a_stable_sort(seed):
    tokens, choices, groups = 37 * seed, 1 + seed, 2 + 3 * seed
    experts = torch.randint(-1, groups + 1, (choices, tokens), dtype=torch.int32, device=DEVICE).T
    weights = normal(tokens, choices, dtype=torch.float32, grad=True)
    is_kept = ((experts >= 0) & (experts < groups)).flatten()
    order = experts.flatten().masked_fill(~is_kept, groups).argsort(stable=True)
    in_use = is_kept[order]

    routing = mk.route(experts, groups, weights)
    assert routing.offsets.tolist() == [int((is_kept & (experts.flatten() <= g)).sum()) for g in range(groups)]
    assert torch.equal(routing.choices, (order * in_use).int())
    assert torch.equal(routing.tokens, routing.choices // choices)
    ours, cotangents = ref.evaluate(lambda w: mk.route(experts, groups, w).token_weights, [weights])
    assert all(map(torch.equal, ours, ref.evaluate(lambda w: w.flatten()[order] * in_use, [weights], cotangents)[0]))
    unweighted = mk.route(experts, groups)
    assert unweighted.token_weights is None and all(map(torch.equal, unweighted[:3], routing[:3]))


def test_gathered_rows_have_gradients():
    sizes, rows = [4, 0, 3], [2, 0, 2, 4, 2, 1, 0]
    given = {"sizes": ints(sizes), "x_rows": ints([*rows, 999, -999])}  # entries past the last group are not read
    inputs = [normal(*shape, grad=True) for shape in ((5, 32), (3, 24, 32), (3, 24))]
    y, dx, *_ = check(
        lambda x, w, bias, weights: mk.grouped_gemm(x, w, bias=bias, token_weights=weights, **given),
        lambda x, w, bias, weights: ref.grouped_gemm(x[[*rows, 0, 0]], w, sizes, bias, weights),
        *inputs,
        normal(9, dtype=torch.float32, grad=True),
    )
    assert not (y[7:].any() or dx[3].any())


def test_gathered_fp8_rows_keep_their_scales():
    x, w, rows = normal(5, 32, dtype=FP8), normal(1, 24, 32, dtype=FP8), [4, 4, 0, 2, 1, 0]
    scales = {"x_scale": normal(5, dtype=torch.float32), "w_scale": torch.ones(1, 24, device=DEVICE)}
    ours = partial(mk.grouped_gemm, x_rows=ints(rows), **scales)
    check(ours, lambda x, w: (x * scales["x_scale"].to(x.dtype)[:, None])[rows] @ w[0].T, x, w)


def test_a_layer_of_experts():
    experts = ints([[0, 2], [2, 1], [5, 0], [1, 2]])  # expert 5 is on another rank

    def ours(x, w, weights):
        offsets, tokens, _, token_weights = mk.route(experts, 3, weights)
        options = {"offsets": offsets, "x_rows": tokens, "token_weights": token_weights}
        if x.requires_grad:
            return x.new_zeros(4, 24).index_add(0, tokens, mk.grouped_gemm(x, w, **options))
        return mk.grouped_gemm(x, w, add_to=x.new_zeros(4, 24), rows=tokens, **options)

    def theirs(x, w, weights):
        return torch.einsum("tk,tcnk,tc->tn", x, w[experts % 3], weights * (experts < 3))

    for grad in (False, True):
        weights = normal(4, 2, dtype=torch.float32, grad=grad)
        check(ours, theirs, normal(4, 32, grad=grad), normal(3, 24, 32, grad=grad), weights)


def test_thd_moves_have_gradients():
    cu_seqlens, order = starts([8, 4]), torch.cat([ref.rows_of_rank([8, 4], 2, rank) for rank in (0, 1)])
    for ours, rows in (
        (lambda t: mk.thd.read_half(t, cu_seqlens, 0), [0, 1, 2, 3, 8, 9]),
        (lambda t: mk.thd.read_half(t, cu_seqlens, 1), [4, 5, 6, 7, 10, 11]),
        (lambda t: mk.thd.to_rank_order(t, cu_seqlens, 2), order),
        (lambda t: mk.thd.to_sequence_order(t, cu_seqlens, 2), order.argsort()),
    ):
        check(ours, lambda t, rows=rows: t[rows], normal(12, 2, 8, grad=True))


def test_small_tensors_are_cast_to_the_kernels_dtypes():
    q, k, v = qkv((8,), (8,))
    sinks, ends = normal(4, grad=True), ints([0, 3, 5]).cumsum(0)
    got = mk.attention(q, k, v, cu_seqlens_q=ends, cu_seqlens_k=ends, sinks=sinks)
    exact = mk.attention(q, k, v, cu_seqlens_q=ends.int(), cu_seqlens_k=ends.int(), sinks=sinks.float())
    assert torch.equal(got, exact)
    assert torch.equal(*(torch.autograd.grad(out.sum(), sinks)[0] for out in (got, exact)))

    is_seen = torch.rand(1, 1, 8, 8, device=DEVICE) < 0.5
    inputs = q[None], k[None], v[None], None
    assert torch.equal(mk.decode(*inputs, mask=is_seen), mk.decode(*inputs, mask=is_seen.float().log()))

    weights, experts = normal(4, 8).topk(2)
    experts[0, 0] = 2**32 + 1  # out of range, and so dropped
    expected = mk.route(experts.clamp(max=8).int(), 8, weights.float())
    assert all(map(torch.equal, mk.route(experts, 8, weights), expected)) and expected.offsets[-1] == 7


@pytest.mark.parametrize("function", [mk.attention, partial(mk.decode, seqlens=None)], ids=["attention", "decode"])
@pytest.mark.parametrize("way", ["out", "out, watched", "out, no thd kernel", "out, older bundle", "large"])
@pytest.mark.parametrize("packed", [False, True])
def test_only_the_gaps_are_filled(function, way, packed, monkeypatch):
    inputs = qkv((12,) if packed else (2, 6), (2, 9))
    lengths = {"cu_seqlens_q": ints([1, 5, 10])} if packed else {"seqlens_q": ints([6, 2])}
    expected = function(*inputs, **lengths, return_lse=True)
    out = torch.full((*inputs[0].shape[:-1], 128), math.nan, dtype=BF16, device=DEVICE)[..., :64]
    monkeypatch.setattr(_launch, "prepared", {})
    monkeypatch.setattr(_operations, "bundles_know", lambda *_: way != "out, older bundle")
    monkeypatch.setattr(_gaps, "FEWEST_ELEMENTS", 0)
    monkeypatch.setattr(_gaps, "lacking_thd", {-1, 0} if way == "out, no thd kernel" else set())
    with ref.Recorder() if way == "out, watched" else contextlib.nullcontext():
        results = function(*inputs, **lengths, return_lse=True, out=None if way == "large" else out)
        alone = function(*inputs, **lengths, out=None if way == "large" else out)
    assert all(map(torch.equal, (*results, alone), (*expected, expected[0]))) and (alone is out or way == "large")
    folds = [call for call in _launch.prepared.values() if call.operation.name == "thd_fold"]
    assert bool(folds) == (way != "out, no thd kernel" and (function is not mk.attention or "older" in way))


@pytest.mark.parametrize("layout", ["packed", "packed, used", "padded", "no sequences"])
@pytest.mark.parametrize("options", [{}, {"batch_invariant": True}], ids=["plain", "split"])
def test_forward_clears_the_gaps_itself(layout, options):
    batch = 0 if layout == "no sequences" else 140  # more than a block of the tile table has threads
    room = torch.randint(4, (batch,), device=DEVICE) if layout != "padded" else torch.full((batch,), 3, device=DEVICE)
    used = room if layout == "packed" else (room - 2).clamp(0) * (torch.arange(batch, device=DEVICE) % 19 == 0)
    first = starts(room.tolist()) + (layout != "padded") * 2
    q, k, v = qkv((batch, 3) if layout == "padded" else (int(first[-1]) + 11,), (batch, 1), heads=2, kv_heads=1)
    lengths = {"cu_seqlens_q": None if layout == "padded" else first, "seqlens_q": None if layout == "packed" else used}
    out, lse = with_lse(q, k, v, **lengths, **options, out=torch.full_like(q, math.nan))
    expected = torch.zeros_like(q).flatten(0, -3)
    for b in range(batch):
        expected[first[b] : first[b] + used[b]] = v[b]  # the one key has all the weight
    assert torch.equal(out.flatten(0, -3), expected)
    assert torch.equal(lse.mT.flatten(0, -2).isneginf(), (expected == 0).all(-1))


@pytest.mark.skipif(DEVICE == "cuda" and torch.cuda.get_device_capability()[0] != 9, reason="qv needs Hopper")
def test_the_forms_of_mla_agree():
    q, cache = normal(1, 3, 4, 576), normal(1, 70, 1, 576)
    latent, rope = cache.split([512, 64], -1)
    check(lambda q, k: with_lse(q, k, None), lambda q, k: ref.attention(q, k, k[..., :512]), q, cache)
    apart = mk.attention(q[..., 512:], rope, latent, qv=q[..., :512])
    torch.testing.assert_close(apart, mk.attention(q, cache, None), atol=0.01, rtol=0.01)
    with pytest.raises(ValueError, match="no gradient with qv, or without v"):
        mk.attention(q.requires_grad_(), cache, None).sum().backward()


def test_out_is_checked():
    q, k, v = qkv((1, 9), (1, 9))
    with pytest.raises(ValueError, match=r"out is bfloat16 \[1, 9, 2, 64\]; it must be bfloat16 \[1, 9, 4, 64\]"):
        mk.attention(q, k, v, out=torch.empty_like(k))
    with pytest.raises(RuntimeError, match="attention with out works in place and has no gradient"):
        mk.attention(q, k, v.requires_grad_(), out=torch.empty_like(q))


def test_autocast():
    inputs = qkv((1, 9), (1, 9), dtype=torch.float32, grad=True)
    with torch.autocast(DEVICE, BF16):
        out = mk.attention(*inputs)
        assert mk.grouped_gemm(inputs[0][0, 0], inputs[1][0, :1].repeat(1, 4, 1)).dtype == BF16
    assert torch.equal(out, mk.attention(*(tensor.to(BF16) for tensor in inputs)))
    assert torch.autograd.grad(out.sum(), inputs)[0].dtype == torch.float32


@pytest.mark.parametrize("flag, mode", [(False, False), (True, False), (False, True)])
def test_determinism_reaches_the_descriptor(flag, mode):
    out = mk.attention(*qkv((1, 9), (1, 9), grad=True), deterministic=flag)
    _launch.prepared.clear()
    torch.use_deterministic_algorithms(mode)
    try:
        out.sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)
    (call,) = _launch.prepared.values()
    assert call.descriptor.root.deterministic == (flag or mode)


def test_autograd_sees_an_update_in_place():
    scale, total = normal(4, 1, 8, grad=True), normal(4, 1, 8)
    product = scale * total
    assert mk.thd.accumulate(total, normal(4, 1, 8)) is total
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_saved_tensors_go_through_hooks():
    inputs = qkv((1, 9), (1, 9), grad=True)
    plain = partial(mk.attention, deterministic=True)
    expected, cotangents = ref.evaluate(plain, inputs)
    recomputed, _ = ref.evaluate(partial(checkpoint, plain, use_reentrant=False), inputs, cotangents)
    assert all(map(torch.equal, recomputed, expected))


def test_inference_mode_shares_a_plan_with_ordinary_calls():
    inputs = qkv((1, 9), (1, 9))
    with torch.inference_mode():
        inside = mk.attention(*inputs, return_lse=True)[0]
        mk.thd.accumulate(inside[0], torch.zeros_like(inside[0]))
    outside = mk.attention(*inputs)
    assert inside.is_inference() and not outside.is_inference() and torch.equal(inside, outside)


def test_a_pytorch_without_inductors_allocator(monkeypatch):
    inputs = qkv((1, 9), (1, 9))
    expected = mk.attention(*inputs, causal=True)
    monkeypatch.setattr(_launch, "prepared", {})
    monkeypatch.delattr(torch._C._dynamo.guards, f"_empty_strided_{DEVICE}")
    assert torch.equal(mk.attention(*inputs, causal=True), expected)


def test_functorch_sees_the_op():
    inputs = qkv((1, 9), (1, 9))
    traced = make_fx(torch.func.functionalize(lambda q, k, v: mk.attention(q, k, v)))(*inputs)
    assert "moonkiln.attention" in traced.code and torch.equal(traced(*inputs), mk.attention(*inputs))


def test_threads_do_not_share_a_descriptor():
    inputs = [qkv((1, 9), (1, 9)) for _ in range(4)]
    results = [[] for _ in inputs]
    threads = [
        threading.Thread(target=lambda mine=mine, outs=outs: outs.extend(mk.attention(*mine) for _ in range(5)))
        for mine, outs in zip(inputs, results, strict=True)
    ]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    for mine, outs in zip(inputs, results, strict=True):
        assert len(outs) == 5 and all(torch.equal(out, mk.attention(*mine)) for out in outs)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda q, k, v: mk.attention(q[:, :, :3], k, v), "q has 3 heads and k has 2; those of q must be a positive"),
        (lambda q, k, v: mk.attention(q[0, 0, 0], k, v), "q.rank is 1; it must be from 3 to 4"),
        (lambda q, k, v: mk.attention(q[None, None], k, v), "q.rank is 6"),
        (lambda q, k, v: mk.attention(q.double(), k, v), "q.dtype is float64.*Cast q to bfloat16"),
        (lambda q, k, v: mk.attention(q.float(), k.float(), v.float()), "Cast q, k, v to bfloat16"),
        (lambda q, k, v: mk.attention(q, k, v, scale=math.nan), "scale is nan; it must be finite"),
        (lambda q, k, v: mk.attention(q, k, v, scale=normal()), "scale is a tensor"),
        (lambda q, k, v: mk.decode(q, k, v, [1]), "seqlens_k is of type list; it must be a tensor"),
        (lambda q, k, v: mk.decode(q, k, v, normal(1)), "seqlens_k.dtype is bf16"),
        (lambda q, k, v: mk.decode(q, k, v, ints([1]), split_size=2**32), "split_size is 4294967296; it must fit"),
        (lambda q, k, v: mk.decode(q, k, v, ints([1]), unmerged=True), "unmerged needs a split_size"),
        (lambda q, k, v: mk.decode(q, k, v, None, batch_idx=ints([0])).sum().backward(), "takes no batch_idx"),
        (lambda q, k, v: mk.grouped_gemm(q[0, 0], k[0]), "w has 9 groups, so sizes or offsets must be given"),
        (lambda q, k, v: mk.grouped_gemm(q[0, 0], k[0, :1], x_rows=ints([[0]])), "x_rows.rank is 2"),
        (lambda q, k, v: mk.route(ints([[0]]), -1), "groups is -1; it must be positive"),
        (lambda q, k, v: mk.route(ints([0]), 1), "experts.rank is 1"),
        (lambda q, k, v: mk.route(ints([[0]]), 1, ints([[1]])), "weights.dtype is i32"),
        (lambda q, k, v: mk.thd.read_half(q[0], ints([0, 8]), 2), "half is 2; it must be 0 or 1"),
    ],
)
def test_refusals_are_value_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(*qkv((1, 9), (1, 9), grad=True))


@pytest.mark.parametrize(
    "call, field",
    [
        (lambda q, k, v, n: mk.attention(q, k, v, seqlens_k=ints([n])), "seqlens_k"),
        (lambda q, k, v, n: mk.decode(q, k, v, ints([n])), "seqlens_k"),
        (lambda q, k, v, n: mk.grouped_gemm(q[0, :, 0], k[:, :, 0].contiguous(), sizes=ints([n])), "sizes"),
        (lambda q, k, v, n: mk.grouped_gemm(q[0, :, 0], k[:, :, 0].contiguous(), x_rows=ints([n - 1])), "x_rows"),
        (lambda q, k, v, n: mk.thd.read_half(q[0], ints([0, n]), 0), "cu_seqlens"),
    ],
)
def test_indices_are_checked_on_request(call, field, monkeypatch):
    monkeypatch.setenv("MOONKILN_CHECK_INDICES", "1")
    monkeypatch.setattr(_launch, "prepared", {})
    inputs = qkv((1, 8), (1, 8))
    call(*inputs, 8)
    with pytest.raises(ValueError, match=field):
        call(*inputs, 10)


@pytest.mark.parametrize("shape", [(1, 4, 70, 90), (2, 1, 1, 90)])
def test_a_mask_gets_its_gradient_beside_alibi_and_sinks(shape):
    slopes = torch.tensor([0.5, 0.25, 0.1, 0.01], device=DEVICE)
    distances = (torch.arange(20, 90, device=DEVICE)[:, None] - torch.arange(90, device=DEVICE)).abs()
    alibi = -slopes[:, None, None] * distances
    check(
        lambda q, k, v, mask, sinks: with_lse(q, k, v, causal=True, alibi_slopes=slopes, mask=mask, sinks=sinks),
        lambda q, k, v, mask, sinks: ref.attention(q, k, v, causal=True, mask=mask + alibi, sinks=sinks),
        *qkv((2, 70), (2, 90), dim=32, grad=True),
        normal(*shape, grad=True),
        normal(4, grad=True),
    )


def test_what_has_no_gradient_says_so():
    q, k, v = qkv((1, 9), (1, 9), grad=True)
    with pytest.raises(RuntimeError, match="works in place and has no gradient"):
        mk.thd.accumulate(torch.zeros_like(k), v)
    (dq,) = torch.autograd.grad(mk.attention(q, k, v).sum(), q, create_graph=True)
    with pytest.raises(RuntimeError, match="attention_backward has no gradient"):
        dq.sum().backward()
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="no forward-mode derivative"):
        mk.attention(forward_ad.make_dual(q, q), k, v)


def test_a_cpu_tensor_needs_the_emulator(monkeypatch):
    monkeypatch.delenv("MOONKILN_EMULATE", raising=False)
    with pytest.raises(ValueError, match="q is on cpu.*set MOONKILN_EMULATE=sm_90a"):
        mk.attention(*(tensor.cpu() for tensor in qkv((1, 11), (1, 13))))


@pytest.mark.gpu
def test_tensors_on_different_devices():
    with pytest.raises(ValueError, match="seqlens_k is on cpu, but q is on cuda:0"):
        mk.decode(*qkv((1, 1), (1, 9)), ints([1]).cpu())


@pytest.mark.gpu
def test_the_current_stream_orders_the_call():
    q, k, v = qkv((1, 256), (1, 256))
    expected, late = mk.attention(q, k, v), torch.zeros_like(q)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        out = mk.attention(late.copy_(q), k, v)
    torch.cuda.synchronize()
    assert torch.equal(out, expected)


@pytest.mark.gpu
def test_a_graph_replays_with_other_lengths():
    (q, k, v), lengths = qkv((2, 1), (2, 5000)), ints([16, 16])
    x, w, sizes = normal(300, 64), normal(2, 128, 64), ints([1, 2])

    def step():
        return mk.decode(q, k, v, lengths), mk.attention(k, k, v, seqlens_k=lengths), mk.grouped_gemm(x, w, sizes=sizes)

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = step()
    for new_lengths, new_sizes in (([5000, 77], [200, 100]), ([0, 0], [0, 9])):
        lengths.copy_(ints(new_lengths)), sizes.copy_(ints(new_sizes))
        graph.replay()
        assert all(map(torch.equal, results, step()))
