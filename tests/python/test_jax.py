"""moonkiln.jax launches what moonkiln.torch does, so both must give the same."""

import jax
import jax.numpy as jnp
import moonkiln.jax
import moonkiln.torch
import numpy as np
import pytest
import torch
from reference import DEVICE, FP8, evaluate, ints, normal, qkv, starts


def to_jax(tensor):
    return jnp.asarray(tensor.detach().cpu().float().numpy()).astype(str(tensor.dtype).removeprefix("torch."))


def assert_same(arrays, tensors):
    for array, tensor in zip(arrays, tensors, strict=True):
        assert array.dtype == to_jax(tensor).dtype
        # The frameworks' own arithmetic, in some gradients, may round differently.
        np.testing.assert_allclose(array.astype("float32"), to_jax(tensor).astype("float32"), rtol=2**-7, atol=1e-4)


def f32(*shape, **options):
    return normal(*shape, dtype=torch.float32, **options)


def routed(mk, x, w, weights, experts):
    routing = mk.route(experts, 3, weights)
    return mk.grouped_gemm(x, w, offsets=routing.offsets, x_rows=routing.tokens, token_weights=routing.token_weights)


CASES = {
    "attention": (
        lambda mk, q, k, v, sinks: mk.attention(q, k, v, causal=True, sinks=sinks, deterministic=True, return_lse=True),
        lambda: [*qkv((2, 20), (2, 33), grad=True), f32(4, grad=True)],
    ),
    "packed": (
        lambda mk, q, k, v, cu: mk.attention(q, k, v, cu_seqlens_q=cu, cu_seqlens_k=cu, deterministic=True),
        lambda: [*qkv((30,), (30,), grad=True), starts([7, 0, 15])],
    ),
    "fp8": (lambda mk, q, k, v: mk.attention(q, k, v), lambda: qkv((1, 9), (1, 9), dtype=FP8)),
    "decode": (
        lambda mk, q, k, v, lengths: mk.decode(q, k, v, lengths),
        lambda: [*qkv((2, 1), (2, 70), grad=True), ints([70, 3])],
    ),
    "splits": (
        lambda mk, *inputs: mk.merge(*mk.decode(*inputs, split_size=32, unmerged=True, return_lse=True)),
        lambda: [*qkv((2, 1), (2, 70)), ints([70, 3])],
    ),
    "merge": (lambda mk, *inputs: mk.merge(*inputs), lambda: [normal(3, 5, 2, 8, grad=True), f32(3, 2, 5, grad=True)]),
    "gemm": (
        lambda mk, x, w, bias, weights, sizes: mk.grouped_gemm(x, w, sizes=sizes, bias=bias, token_weights=weights),
        lambda: [
            *(normal(*s, grad=True) for s in ((30, 32), (3, 24, 32), (3, 24))),
            f32(30, grad=True),
            ints([5, 0, 20]),
        ],
    ),
    "route": (lambda mk, experts: mk.route(experts, 3)[:3], lambda: [torch.randint(4, (9, 2), device=DEVICE).int()]),
    "routed gemm": (
        routed,
        lambda: [
            *(normal(*s, grad=True) for s in ((9, 32), (3, 24, 32))),
            f32(9, 2, grad=True),
            torch.randint(4, (9, 2), device=DEVICE).int(),
        ],
    ),
    "gemm add": (
        lambda mk, x, w, y, rows: mk.grouped_gemm(x, w, add_to=y * 2, rows=rows),
        lambda: [normal(3, 32), normal(1, 24, 32), normal(5, 24), ints([4, 0, 2])],
    ),
    "thd moves": (
        lambda mk, t, cu: (mk.thd.read_half(mk.thd.to_rank_order(t, cu, 2), cu, 1), mk.thd.to_sequence_order(t, cu, 2)),
        lambda: [normal(12, 2, 8, grad=True), starts([8, 4])],
    ),
    "thd updates": (
        lambda mk, t, lse, cu: (
            mk.thd.partition(cu, 12, 2, 1),
            mk.thd.correct_second_half_lse(lse * 2, mk.thd.read_second_half_lse(lse, cu), cu),
            mk.thd.correct_out(t * 2, t, lse, lse * 2, cu),
            mk.thd.correct_grad(t * 2, t, cu, "add", "copy"),
            mk.thd.copy_valid(t * 2, t, cu, cu // 2),
            mk.thd.accumulate(t * 2, t),
            *mk.thd.fold(t * 2, lse * 2, t, lse),
        ),
        lambda: [normal(12, 2, 8), f32(2, 12), starts([8, 4])],
    ),
}


@pytest.mark.parametrize("function, make", CASES.values(), ids=CASES)
def test_jit_grad_and_vmap_agree_with_pytorch(function, make):
    batch = [make(), make()]
    count = sum(tensor.requires_grad for tensor in batch[0])  # these come first

    def with_gradients(inputs, cotangents):
        def call(*leaves):
            return jax.tree.leaves(function(moonkiln.jax, *leaves, *inputs[count:]))

        if not count:
            return call()
        results, pull_back = jax.vjp(call, *inputs[:count])
        return [*results, *pull_back([c.astype(r.dtype) for c, r in zip(cotangents, results, strict=True)])]

    expected, cotangents = evaluate(lambda *inputs: function(moonkiln.torch, *inputs), batch[0])
    second, _ = evaluate(lambda *inputs: function(moonkiln.torch, *inputs), batch[1], cotangents)
    first_inputs, second_inputs, cotangents = jax.tree.map(to_jax, [*batch, cotangents])
    assert_same(with_gradients(first_inputs, cotangents), expected)
    stacked = jax.tree.map(lambda *each: jnp.stack(each), first_inputs, second_inputs)
    mapped = jax.jit(jax.vmap(with_gradients, in_axes=(0, None)))
    assert "custom_call @moonkiln" in mapped.lower(stacked, cotangents).as_text()
    assert_same(mapped(stacked, cotangents), map(torch.stack, zip(expected, second, strict=True)))


def test_grad_of_one_argument():
    q, k, v = qkv((1, 9), (1, 9), grad=True)
    gradient = jax.grad(lambda k: moonkiln.jax.attention(to_jax(q), k, to_jax(v)).sum())(to_jax(k))
    assert_same([gradient], torch.autograd.grad(moonkiln.torch.attention(q, k, v).sum(), k))


def test_an_update_leaves_its_argument_alone():
    ones = jnp.ones((4, 1, 8))
    assert (moonkiln.jax.thd.accumulate(ones, ones) == 2).all() and (ones == 1).all()


def test_refusals_come_while_tracing(monkeypatch):
    q, k, v = map(to_jax, qkv((1, 5), (1, 7), heads=3))
    with pytest.raises(ValueError, match="q has 3 heads and k has 2"):
        jax.jit(moonkiln.jax.attention).trace(q, k, v)
    with pytest.raises(ValueError, match="scale is a JAX array"):
        jax.jit(moonkiln.jax.attention)(k, k, v, scale=0.5)
    if DEVICE == "cpu":
        monkeypatch.delenv("MOONKILN_EMULATE")
        with pytest.raises(ValueError, match="set MOONKILN_EMULATE=sm_90a"):
            moonkiln.jax.attention(k, k, v)
