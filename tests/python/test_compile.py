"""Fakes, opcheck, torch.compile and torch.export, on a call of every op."""

from functools import partial

import moonkiln.torch as mk
import pytest
import torch
from functorch.compile import make_boxed_func
from moonkiln._operations import OPERATIONS
from moonkiln.compat import deep_gemm, fbgemm
from moonkiln.torch import _launch, thd
from reference import FP8, Recorder, evaluate, ints, normal, qkv, starts
from test_patterns import documents
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_map_only

f32 = partial(normal, dtype=torch.float32)


def packed(q, k, v, cu):
    return mk.attention(q, k, v, cu_seqlens_q=cu, cu_seqlens_k=cu, deterministic=True, return_lse=True)


def split(q, k, v, lengths, window=(-1, -1), **options):
    return mk.decode(q, k, v, lengths, window=window, split_size=32, unmerged=True, return_lse=True, **options)


def routed(weights, x, w, experts):
    routing = mk.route(experts, w.shape[0], weights)
    return mk.grouped_gemm(x, w, offsets=routing.offsets, x_rows=routing.tokens, token_weights=routing.token_weights)


def block_scaled(x, w, w_scale):
    (codes, x_scale), y = mk.quantize(x), x.new_zeros(x.shape[0], 16)
    operands = {"x_scale": x_scale, "w_scale": w_scale, "format": "fp8_block"}
    deep_gemm.fp8_gemm_nt((codes, x_scale), (w[0], w_scale[0]), y)
    return mk.grouped_gemm(codes, w, **operands), mk.grouped_gemm(codes, w, **operands, add_to=y)


def mxfp4_layer(x, codes, scales, experts, weights):
    w_up, w_down = (mk.pack_weights(codes[:, :n], scales[:, :n], format="mxfp4") for n in (128, 64))
    return mk.moe(x, w_up, w_down, experts, weights, format="mxfp4")


def routed_layer(logits, x, w_up, w_down):
    return mk.moe(x, w_up, w_down, *mk.router(logits, 2))


def into_given_results(x, w, sizes):
    y = fbgemm.grouped_gemm_dgrad(x, w, sizes, out=x.new_zeros(x.shape[0], 24))
    return y, fbgemm.grouped_gemm_wgrad(y, x, sizes, output=torch.zeros_like(w), output_accum=True)


def delta_inputs(n, grad=False):
    keys = [(normal(2, n, 2, 64) / 8).requires_grad_(grad) for _ in "qkv"]
    return [*keys, (-f32(2, n, 2).abs()).requires_grad_(grad), normal(2, n, 2).sigmoid().requires_grad_(grad)]


def in_pools(q, k, v, g, beta, states, x, weight, last_inputs, slots):
    results = [mk.gated_delta(q, k, v, g, beta, state=states.clone(), slots=slots, decode=d) for d in (False, True)]
    return *results[0], *results[1], *mk.causal_conv(x, weight, state=last_inputs.clone(), slots=slots)


def appends(q, k, v, cache, positions):
    choices = [(values, queries) for values in (v, None) for queries in (q, None)]
    calls = [
        mk.cache_append(k, v, cache.clone(), v if v is None else cache.clone(), positions, q=q) for v, q in choices
    ]
    return tuple(result for call in calls for result in call if result is not None)


def bytes_near(value, *shape):
    return (f32(*shape) + value).to(torch.uint8)


def lse_shaped(n, pieces=1):
    return f32(2, 4 * n // pieces)


def rows(n, pieces=1, **options):
    return normal(4 * n // pieces, 2, 8, **options)


# A function, and its inputs at a size n.
CASES = {
    "dense": (
        partial(mk.attention, causal=True, deterministic=True),
        lambda n: qkv((3, n), (3, 2 * n + 1), grad=True),
    ),
    "packed": (packed, lambda n: [*qkv((n,), (n,), grad=True), starts([3, n - 5])]),
    "fp8": (partial(mk.attention, return_lse=True), lambda n: qkv((3, n), (3, n), dtype=FP8)),
    "decode": (mk.decode, lambda n: [*qkv((3, 1), (3, 7 * n), grad=True), ints([n, 5, 0])]),
    "split decode": (split, lambda n: [*qkv((3, 1), (3, 7 * n)), ints([n, 5, 0])]),
    "windowed split decode": (partial(split, window=(32, -1)), lambda n: [*qkv((3, 1), (3, 7 * n)), ints([n, 5, 0])]),
    "packed paged split decode": (
        lambda q, k, v, lengths, cu, table: split(q, k, v, lengths, cu_seqlens_q=cu, page_table=table),
        lambda n: [*qkv((3,), (n, 16)), ints([n, 5]), starts([1, 2]), ints([list(range(n))] * 2)],
    ),
    "append": (appends, lambda n: [*(normal(2, 3, 2, 8) for _ in "qkv"), normal(2, n, 2, 8), ints([4, 0])]),
    "indexer": (
        lambda q, k, weights: (mk.index_scores(q, k, weights), mk.index_topk(q, k, weights, 4)),
        lambda n: [normal(3, 40, 32, dtype=FP8), normal(n, 32, dtype=FP8), f32(3, 40)],
    ),
    "merge": (mk.merge, lambda n: [normal(3, n, 2, 8, grad=True), f32(3, 2, n, grad=True)]),
    "gemm": (
        lambda x, w, sizes: mk.grouped_gemm(x, w, sizes=sizes),
        lambda n: [normal(n, 32, grad=True), normal(3, 24, 32, grad=True), ints([2, 0, n - 3])],
    ),
    "fp8 gemm": (
        lambda x, w, sizes, x_scale, w_scale: mk.grouped_gemm(x, w, sizes=sizes, x_scale=x_scale, w_scale=w_scale),
        lambda n: [normal(n, 32, dtype=FP8), normal(3, 24, 32, dtype=FP8), ints([2, 0, n - 3]), f32(n), f32(3, 24)],
    ),
    "route": (
        lambda experts: mk.route(experts, 3)[:3],
        lambda n: [ints([[token % 3, token % 4] for token in range(n)])],
    ),
    "routed gemm": (
        routed,
        lambda n: [f32(n, 2, grad=True), normal(n, 32, grad=True), normal(3, 24, 32, grad=True), ints([[0, 3]] * n)],
    ),
    "gemm add": (
        lambda x, w, y: mk.grouped_gemm(x, w, add_to=y.clone()),
        lambda n: [normal(n, 32), normal(1, 24, 32), normal(n, 24)],
    ),
    "block fp8": (block_scaled, lambda n: [normal(n, 160), normal(1, 16, 160, dtype=FP8), f32(1, 1, 2)]),
    "mxfp4 layer": (
        mxfp4_layer,
        lambda n: [
            normal(n, 64),
            bytes_near(42, 2, 128, 32),
            bytes_near(122, 2, 128, 2),
            ints([[0, 1]] * n),
            f32(n, 2),
        ],
    ),
    "layer": (
        routed_layer,
        lambda n: [f32(n, 3, grad=True), *(normal(*s, grad=True) for s in ((n, 32), (3, 64, 32), (3, 32, 32)))],
    ),
    "gemm into": (into_given_results, lambda n: [normal(n, 32), normal(3, 24, 32), ints([2, 0, n - 2])]),
    "gated delta": (mk.gated_delta, partial(delta_inputs, grad=True)),
    "gated delta decode": (partial(mk.gated_delta, decode=True), lambda n: delta_inputs(n - 3)),
    "convolution": (mk.causal_conv, lambda n: [normal(2, n, 16), normal(16, 4)]),
    "pools": (
        in_pools,
        lambda n: [
            *delta_inputs(n - 3),
            f32(3, 2, 64, 64),
            normal(2, n, 16),
            normal(16, 4),
            normal(3, 16, 3),
            ints([2, 0]),
        ],
    ),
    "thd moves": (
        lambda t, cu: thd.read_half(thd.to_sequence_order(thd.to_rank_order(t, cu, 2), cu, 2), cu, 1),
        lambda n: [rows(n, grad=True), starts([4, 4 * n - 4])],
    ),
    "thd indices": (
        lambda t, cu: (
            thd.partition(cu, t.shape[0], 2, 1),
            thd._run("ring_spans", {"cu_seqlens": cu}, ranks=2)[..., :2],
        ),
        lambda n: [rows(n), starts([4, 4 * n - 4])],
    ),
    "thd lse": (
        lambda lse, cu: thd.correct_second_half_lse(lse.clone(), thd.read_second_half_lse(lse, cu), cu),
        lambda n: [lse_shaped(n), starts([4, 4 * n - 4])],
    ),
    "thd updates": (
        lambda t, lse, cu: (
            thd.correct_out(t.clone(), t, lse, lse, cu),
            thd.copy_valid(torch.zeros_like(t), t, cu, cu // 2),
            thd.accumulate(t.float(), t),
            *thd.fold(t.float(), lse.clone(), t, lse),
        ),
        lambda n: [rows(n), lse_shaped(n), starts([4, 4 * n - 4])],
    ),
    "pattern": (
        lambda q, k, v, doc, bias: mk.attention(q, k, v, pattern=documents(doc, bias), deterministic=True),
        lambda n: [*qkv((2, n), (2, n), dim=32, grad=True), ints([[0] * 3 + [1] * (n - 3)] * 2), normal(4, 17)],
    ),
    "block mask": (
        lambda q, k: mk.block_mask(q, k, causal=True).kv_num_blocks,
        lambda n: qkv((2, n), (2, n))[:2],
    ),
    "sparse": (
        mk.sparse_attention,
        lambda n: [*qkv((2, 3), (2, n), grad=True), ints([[[0, -1], [1, 4], [n - 1, 2]]] * 2)],
    ),
    "fbgemm": (
        lambda q, k, v, cu: fbgemm.cutlass_blackwell_fmha_func(q, k, v, None, True, cu, cu, 99, 99, deterministic=True),
        lambda n: [*qkv((n,), (n,), grad=True), starts([3, n - 3])],
    ),
    "fbgemm decode": (
        partial(fbgemm.fmha_gen_fwd, split_k_size=32),
        lambda n: [*qkv((3, 1), (3, 7 * n)), ints([n, 5, 0])],
    ),
}
each_case = pytest.mark.parametrize("function, make", CASES.values(), ids=CASES)


def calls_made_by(function, inputs):
    with Recorder() as recorder:
        evaluate(function, inputs)
    assert recorder.calls
    return recorder.calls


def ops_in(graph):
    """In-place ops appear as an argument of auto_functionalized."""
    targets = (target for node in graph.graph.nodes for target in (node.target, *node.args[:1]))
    return {target for target in targets if getattr(target, "namespace", None) == "moonkiln"}


def assert_same(function, traced, inputs):
    expected, cotangents = evaluate(function, inputs)
    torch.testing.assert_close(evaluate(traced, inputs, cotangents)[0], expected)


def test_the_cases_reach_every_op():
    reached = {op.name() for function, make in CASES.values() for op, _ in calls_made_by(function, make(10))}
    assert reached == {f"moonkiln::{name}" for name in OPERATIONS}


@each_case
def test_symbolic_fakes_equal_the_real_results_and_the_plan(function, make):
    def layout(tensor):
        return [int(n) for n in (*tensor.shape, *tensor.stride(), tensor.storage_offset())], tensor.dtype, tensor.device

    for op, arguments in calls_made_by(function, make(10)):
        _launch.prepared.clear()
        real = op(*arguments) or []
        with FakeTensorMode(shape_env=ShapeEnv()) as mode:
            fake = op(*tree_map_only(torch.Tensor, mode.from_tensor, arguments)) or []
        assert list(map(layout, fake)) == list(map(layout, real))
        (call,) = _launch.prepared.values()
        for tensor, planned in zip(fake, call.plan.outputs, strict=False):
            assert layout(tensor)[0] == [*planned.shape[: planned.rank], *planned.stride[: planned.rank], 0]
            assert tensor.element_size() == call.library["mk_dtype_bytes"](planned.dtype)


@each_case
def test_opcheck(function, make):
    inputs = make(10)
    for index, (op, arguments) in enumerate(calls_made_by(function, inputs)):
        checks = ["test_schema", "test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic"]
        if any(getattr(argument, "dtype", None) == FP8 for argument in arguments):
            checks.remove("test_schema")  # it compares the inputs with allclose, which PyTorch lacks for fp8
        # With gradients, the last check cannot add up integer and float results.
        if op in (torch.ops.moonkiln.route.default, torch.ops.moonkiln.router.default):
            torch.library.opcheck(op, arguments, test_utils=checks.pop())
        if index == 0:
            for declared, argument in zip(op._schema.arguments, arguments, strict=False):
                if inputs[0].requires_grad and torch.is_tensor(argument) and argument.is_floating_point():
                    argument.requires_grad_(not declared.name.startswith("pattern_"))
        torch.library.opcheck(op, arguments, test_utils=checks)


@pytest.mark.parametrize("dynamic", [pytest.param(False, marks=pytest.mark.gpu), True], ids=["static", "dynamic"])
@each_case
def test_compile_captures_every_op(function, make, dynamic):
    graphs = []

    def keep(graph, _):
        graphs.append(graph)
        return make_boxed_func(graph)

    torch.compiler.reset()
    backend = aot_autograd(fw_compiler=keep, bw_compiler=keep)
    compiled = torch.compile(lambda *inputs: function(*inputs), backend=backend, fullgraph=True, dynamic=dynamic)
    for size in (10, 14) if dynamic else (10,):
        assert_same(function, compiled, make(size))
    inputs = make(10)
    assert len(graphs) == (2 if inputs[0].requires_grad else 1)
    assert set().union(*map(ops_in, graphs)) == {op for op, _ in calls_made_by(function, inputs)}


@pytest.mark.parametrize("mode", [None, pytest.param("reduce-overhead", marks=pytest.mark.gpu)])
def test_inductor(mode):
    function, make = CASES["dense"]
    torch.compiler.reset()
    compiled = torch.compile(lambda *inputs: function(*inputs), fullgraph=True, dynamic=True, mode=mode)
    for size in (10, 10, 10, 14):
        assert_same(function, compiled, make(size))


@each_case
def test_export(function, make):
    class Model(torch.nn.Module):
        def forward(self, inputs):
            return function(*inputs)

    small, large = make(10), make(14)
    varying = [
        {axis: torch.export.Dim.DYNAMIC for axis in range(a.dim()) if a.shape[axis] != b.shape[axis]}
        for a, b in zip(small, large, strict=True)
    ]
    program = torch.export.export(Model(), (small,), dynamic_shapes=(varying,))
    assert ops_in(program)
    assert_same(function, lambda *inputs: program.module()(list(inputs)), large)


def test_meta_tensors_need_no_kernel():
    q, k, v = (tensor.to("meta") for tensor in qkv((2, 5), (2, 9), dim=40))
    assert mk.attention(q, k, v).shape == q.shape
