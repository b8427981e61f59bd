"""The parameter grids of FBGEMM's and TransformerEngine's own tests, through moonkiln.compat. They need a GPU."""

import itertools
import random
from functools import partial

import moonkiln.torch as mk
import pytest
import reference as ref
import torch
from moonkiln.compat import fbgemm
from moonkiln.compat import transformer_engine as te
from reference import BF16, DEVICE, FP8, check, ints, normal, qkv, starts

grid = itertools.product
BOTH, NO_WINDOW = (False, True), (-1, -1)
each_dim = pytest.mark.parametrize("dim", [64, 128])
pytestmark = pytest.mark.gpu


@pytest.fixture
def draw(request):
    return random.Random(request.node.name)


def check_attention(draw, dim, size, batch, kv_heads, causal, gqa, packed, window, page=0, grad=False, **options):
    queries, keys = size[0], sum(size)
    heads, causal = kv_heads * (draw.randint(2, 8) if gqa else 1), causal or (keys > queries and not grad)
    cuts = [draw.randint(0, min(20, queries - 1)) * packed for _ in range(batch)]
    lengths_q, lengths_k = [queries - cut for cut in cuts], [keys - cut for cut in cuts]
    if packed:
        options |= {"cu_seqlens_q": starts(lengths_q), "cu_seqlens_k": starts(lengths_k)}
        options |= {"max_seq_len_q": queries, "max_seq_len_k": keys}
    shapes = [(sum(lengths_q),), (sum(lengths_k),)] if packed else [(batch, queries), (batch, keys)]
    if page:
        shapes[1] = (batch * -(-keys // page), page)
        options |= {"page_table": torch.randperm(shapes[1][0], device=DEVICE).view(batch, -1).int(), "seqlen_k": keys}
    logits = {"causal": causal, "window": window, "scale": options.get("softmax_scale")}

    def theirs(q, *kv):
        if page:
            kv = [cache[options["page_table"]].flatten(1, 2)[:, :keys] for cache in kv]
            kv = [torch.cat([cache[b, :n] for b, n in enumerate(lengths_k)]) for cache in kv] if packed else kv
        return (
            ref.packed_attention(q, *kv, lengths_q, lengths_k, **logits) if packed else ref.attention(q, *kv, **logits)
        )[0]

    ours = partial(fbgemm.cutlass_blackwell_fmha_func, causal=causal, window_size=window, **options)
    inputs = qkv(*shapes, heads, kv_heads, dim, grad=grad)
    check(ours, theirs, *inputs)
    if options.get("deterministic"):
        first, cotangents = ref.evaluate(ours, inputs)
        assert all(map(torch.equal, first, ref.evaluate(ours, inputs, cotangents)[0]))


@each_dim
@pytest.mark.parametrize("window", [NO_WINDOW, (128, 0), (200, 0)], ids=str)
@pytest.mark.parametrize(
    "size", [(101, 0), (111, 2), (256, 0), (1024, 0), (113, 90), (128, 90), (256, 90), (256, 128), (1024, 128)], ids=str
)
def test_forward(draw, dim, size, window):
    causal = [True] if size[1] else BOTH
    for case in grid([1, 2, 8], [1, 2, 3, 4], causal, BOTH, BOTH):
        check_attention(draw, dim, size, *case, window)


@each_dim
@pytest.mark.parametrize("size", [(101, 0), (113, 90), (256, 0), (256, 128), (1024, 25)], ids=str)
def test_paged(draw, dim, size):
    for case in grid([1, 4], [1, 2], [True] if size[1] else BOTH, BOTH, BOTH, [NO_WINDOW, (23, 0)], [128, 256]):
        check_attention(draw, dim, size, *case)


@each_dim
@pytest.mark.parametrize("size", [(8, 0), (103, 0), (256, 0), (256, 1024), (1024, 8192)], ids=str)
def test_backward(draw, dim, size):
    windows = [NO_WINDOW, (128, -1), (256, -1), (512, -1), (128, 128), (-1, 128)]
    for causal, deterministic, window in grid(BOTH, BOTH, windows):
        check_attention(draw, dim, size, 2, 2, causal, True, True, window, grad=True, deterministic=deterministic)
    for causal in BOTH:
        check_attention(draw, dim, size, 2, 2, causal, True, True, NO_WINDOW, grad=True, softmax_scale=1 / dim)


@each_dim
def test_lse(dim):
    sizes = [(1, 0), (101, 0), (256, 0), (1024, 0), (128, 90)]
    for size, batch, kv_heads, causal, window in grid(sizes, [1, 2], [1, 2], BOTH, [NO_WINDOW, (128, 0)]):
        inputs = qkv((batch, size[0]), (batch, sum(size)), 2 * kv_heads, kv_heads, dim)
        _, lse = fbgemm.fmha_fwd(*inputs, causal=causal, window_size_left=window[0], window_size_right=window[1])
        assert (lse - ref.attention(*(t.float() for t in inputs), causal, window)[1]).abs().max() < 1e-2


def test_seqlen_kv_equals_packing(draw):
    for capacity, batch, heads in grid([128, 256, 512, 1024], [2, 8], [8, 16]):
        lengths = [draw.randint(1, capacity) for _ in range(batch)]
        q, *kv = qkv((sum(lengths),), (batch, capacity), heads, 1, 128)
        tight = [torch.cat([cache[b, :n] for b, n in enumerate(lengths)]) for cache in kv]
        packed, _ = fbgemm.fmha_fwd(q, *tight, starts(lengths), starts(lengths), capacity, capacity, causal=True)
        slots = [starts(lengths), starts([capacity] * batch), capacity, capacity]
        padded, _ = fbgemm.fmha_fwd(
            q, *(cache.flatten(0, 1) for cache in kv), *slots, causal=True, seqlen_kv=ints(lengths)
        )
        assert (packed - padded).abs().max() < 1e-5


def check_decode(inputs, lengths, left=-1):
    def ours(q, k, v):
        return fbgemm.fmha_gen_fwd(q, k, v, ints(lengths), window_left=left, split_k_size=0)[0].transpose(1, 2)

    check(ours, lambda *t: ref.decode(*t, lengths, window=(left, -1))[0], *inputs)


@each_dim
@pytest.mark.parametrize("keys", [64, 128, 256, 1024, 8192])
def test_decode(draw, dim, keys):
    for batch, kv_heads in grid([1, 2], [1, 2, 8]):
        inputs = qkv((batch, 1), (batch, keys), 8, kv_heads, dim)
        for left in (-1, 0, 128, 1024, 1, keys - 1, keys, keys + 1):
            check_decode(inputs, [keys, draw.randint(1, keys)][:batch], left)
        if dim == 128:
            check_decode([tensor.to(FP8) for tensor in inputs], [keys] * batch)


@pytest.mark.parametrize("keys", [512, 1023, 1024, 1025, 2047, 2048, 3000, 4096])
def test_split_decode(keys):
    for batch, heads, kv_heads, left in grid([1, 2, 4], [8, 16], [1, 2], [-1, 1024, 1025, 1536, 2048]):
        (q, k, v), lengths = qkv((batch, 1), (batch, keys), heads, kv_heads, 128), ints([keys] * batch)
        outs, lses = fbgemm.fmha_gen_fwd(q, k, v, lengths, window_left=left)
        for split, low in enumerate(range(max(0, keys - left - 1) if left >= 0 else 0, keys, 1024)):
            ours = outs[:, None, :, split], lses[:, split, :, None]
            check(lambda *_, ours=ours: ours, ref.attention, q, k[:, low : low + 1024], v[:, low : low + 1024])
        out, lse = mk.merge(outs.permute(2, 0, 1, 3)[:, :, None], lses.transpose(0, 1)[..., None])
        whole_out, whole_lse = fbgemm.fmha_gen_fwd(q, k, v, lengths, window_left=left, split_k_size=0)
        assert (out[:, 0] - whole_out[:, :, 0]).abs().max() < 1e-2 and (
            lse[..., 0] - whole_lse[:, 0]
        ).abs().max() < 1e-3


def test_empty_splits_stay_finite():
    inputs = qkv((2, 1), (2, 32768), 8, 1, 128)
    for length, size in grid([512, 4096], [256, 1024]):
        lengths = ints([length] * 2)
        outs = [fbgemm.fmha_gen_fwd(*inputs, lengths, split_k_size=size)[0] for _ in range(600)]
        assert torch.stack(outs).isfinite().all()


@pytest.mark.parametrize("packed", BOTH)
@pytest.mark.parametrize("queries", [1, 64])
def test_compile(queries, packed):
    sequences = [starts([queries] * 2), starts([128] * 2), queries, 128] if packed else []

    def call(q, k, v):
        return fbgemm.cutlass_blackwell_fmha_func(q, k, v, None, True, *sequences)

    def theirs(*t):
        return (ref.packed_attention(*t, [queries] * 2, [128] * 2, causal=True) if packed else ref.attention(*t, True))[
            0
        ]

    for kv_heads in (2, 8):
        torch.compiler.reset()
        shapes = [(2 * queries,), (256,)] if packed else [(2, queries), (2, 128)]
        check(torch.compile(call, fullgraph=True), theirs, *qkv(*shapes, 8, kv_heads, 128, grad=True))


def check_gemm(draw, groups, m, n, k, dtype=BF16, scatter=False, **options):
    ends = [*sorted(draw.randint(0, m) for _ in range(groups - 1)), m]
    sizes, rows = [end - start for start, end in itertools.pairwise([0, *ends])], torch.arange(m, device=DEVICE)
    x, w, function = normal(m, k, dtype=dtype), normal(groups * n, k, dtype=dtype), fbgemm.grouped_gemm
    exact_x, exact_w, atol = x.double(), w.double(), 1e-4  # f32 sums in another order differ by more than 1e-5
    if dtype == FP8:
        options |= {"x_scale": torch.rand(m, device=DEVICE), "w_scale": torch.rand(groups * n, device=DEVICE)}
        exact_x, exact_w = exact_x * options["x_scale"][:, None], exact_w * options["w_scale"][:, None]
        function, atol = fbgemm.grouped_gemm_fp8_rowwise, 5e-2 if m == 16384 else 2e-2
    if scatter:
        rows = torch.randperm(m, device=DEVICE)
        options |= {"_output_tensor": normal(m, n).zero_(), "_scatter_add_indices": rows.int()}
    exact = ref.grouped_gemm(
        exact_x, exact_w.view(groups, n, k), sizes, options.get("bias"), options.get("token_weights")
    )
    y = function(x, w, ints(sizes), **options)
    assert y.dtype == BF16
    torch.testing.assert_close(y[rows].double(), exact, atol=atol, rtol=1.6e-2)


@pytest.mark.parametrize("groups", [1, 2, 4, 8, 16, 128])
def test_grouped_gemm(draw, groups):
    for m, scatter in grid([0, 64, 128, 512, 2048, 16384], BOTH):
        for n, k in grid([256, 451], [100, 256, 257]):
            check_gemm(draw, groups, m, n, k, scatter=scatter)
            if not scatter:
                check_gemm(draw, groups, m, n, k, bias=normal(groups, n), token_weights=normal(m))


@pytest.mark.parametrize("groups", [1, 2, 4, 8, 16, 128])
def test_grouped_gemm_fp8(draw, groups):
    for m, scatter, k, fast in grid([0, 64, 128, 512, 2048, 16384], BOTH, [64, 128, 256], BOTH):
        check_gemm(draw, groups, m, 256, k, FP8, scatter, use_fast_accum=fast)


@pytest.mark.parametrize("lengths, ranks", [([8, 8], 2), ([8, 16, 16], 4)])
def test_thd(lengths, ranks):
    cu, total, tensor = starts(lengths), sum(lengths), normal(sum(lengths), 12, 128)
    rows = [ref.rows_of_rank(lengths, ranks, rank) for rank in range(ranks)]
    assert all(torch.equal(te.thd_get_partitioned_indices(cu, total, ranks, r), rows[r].int()) for r in range(ranks))
    ordered = te.thd_sequence_order_to_cp_rank_order(tensor, cu, ranks, total)
    assert torch.equal(ordered, tensor[torch.cat(rows)])
    assert torch.equal(te.thd_cp_rank_order_to_sequence_order(ordered, cu, ranks, total), tensor)
    for half in (0, 1):
        halves = torch.cat([sequence.chunk(2)[half] for sequence in tensor.split(lengths)])
        assert torch.equal(te.thd_read_half_tensor(tensor, cu, half), halves)
    lse = te.thd_read_second_half_lse(tensor[..., 0].T.float().contiguous(), cu, True, total // 2)
    assert torch.equal(lse, halves[..., 0].T.float())
