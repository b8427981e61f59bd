"""The transforms of torch.func give what a loop and autograd do."""

import moonkiln.torch as mk
import pytest
import torch
from reference import Recorder, ints, normal, qkv
from torch.func import grad, jvp, vmap


def loss(q, k, v, sinks=None):
    out, lse = mk.attention(q, k, v, causal=True, sinks=sinks, return_lse=True)
    return out.float().square().sum() + lse.sum()


def looped(function, dims, *inputs):
    picks = [
        [each if dim is None else each.select(dim, i) for each, dim in zip(inputs, dims, strict=True)] for i in (0, 1)
    ]
    return [torch.stack(each) for each in zip(*(function(*pick) for pick in picks), strict=True)]


def by_autograd(*inputs):
    inputs = [each.detach().requires_grad_() for each in inputs]
    return torch.autograd.grad(loss(*inputs), inputs)


@pytest.mark.parametrize(("dims", "calls"), [((0, 1, 0), 1), ((1, None, None), 2)], ids=["one batch", "a loop"])
def test_vmap(dims, calls):
    def attend(q, k, v):
        return mk.attention(q, k, v, causal=True, return_lse=True)

    inputs = qkv((2, 2, 5), (2, 9) if dims[1] is None else (2, 2, 9))
    with Recorder() as recorder:
        results = vmap(attend, dims)(*inputs)
    assert len(recorder.calls) == calls
    torch.testing.assert_close(list(results), looped(attend, dims, *inputs), atol=0.02, rtol=0.02)


@pytest.mark.parametrize("sinks", [False, True])
def test_gradients_for_each_sample(sinks):
    inputs = qkv((2, 1, 5), (2, 1, 9)) + [normal(4, dtype=torch.float32)] * sinks
    dims = (0, 0, 0, None)[: len(inputs)]
    results = vmap(grad(loss, tuple(range(len(inputs)))), dims)(*inputs)
    torch.testing.assert_close(list(results), looped(by_autograd, dims, *inputs), atol=0.05, rtol=0.02)


def test_autograd_through_vmap():
    inputs = qkv((2, 1, 5), (2, 1, 9), grad=True)
    results = torch.autograd.grad(vmap(loss)(*inputs).sum(), inputs)
    torch.testing.assert_close(list(results), looped(by_autograd, (0, 0, 0), *inputs), atol=0.05, rtol=0.02)


def test_grad_of_another_operation():
    x, w = normal(6, 64), normal(2, 64, 64, grad=True)

    def total(w):
        return mk.grouped_gemm(x, w, sizes=ints([2, 4])).float().square().sum()

    assert torch.equal(grad(total)(w), torch.autograd.grad(total(w), w)[0])


def test_other_derivatives_are_refused():
    q, k, v = qkv((1, 5), (1, 9))
    with pytest.raises(RuntimeError, match="no forward-mode derivative"):
        jvp(lambda q: loss(q, k, v), (q,), (q,))
    with pytest.raises(RuntimeError, match="attention_backward has no gradient"):
        grad(lambda q: grad(loss)(q, k, v).float().sum())(q)


def test_a_transform_inside_a_compiled_function():
    inputs = qkv((1, 5), (1, 9))
    assert torch.equal(torch.compile(grad(loss), backend="aot_eager", fullgraph=True)(*inputs), by_autograd(*inputs)[0])
