"""The gated delta rule and its convolution, through PyTorch, JAX, compat.fla and Transformers."""

import copy
import sys
from itertools import pairwise

import moonkiln.torch as mk
import pytest
import torch
import torch.nn.functional as F
from moonkiln.compat import fla
from reference import DEVICE

HEADS, DIM = 2, 64


def draw(*shape, dtype=torch.bfloat16):
    return torch.randn(*shape, device=DEVICE).to(dtype)


def tokens(*rows, by_channel=False):
    q, k, v = draw(*rows, 1, DIM), draw(*rows, 1, DIM), draw(*rows, HEADS, DIM)
    g = -0.1 * torch.rand(*rows, HEADS, *[DIM] * by_channel, device=DEVICE)
    return [q, k, v, g, draw(*rows, HEADS).sigmoid()]


def states(count):
    return draw(count, HEADS, DIM, DIM, dtype=torch.float32)


def recurrence(q, k, v, g, beta, state):
    """In fp64, with q and k normalised."""
    q, k, v, g, beta, state = (tensor.double() for tensor in (q, k, v, g, beta, state))
    q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    outs = []
    for t in range(q.shape[1]):
        state = state * g[:, t].exp().reshape(*state.shape[:2], -1, 1)
        residual = v[:, t] - (state * k[:, t, :, :, None]).sum(-2)
        state = state + k[:, t, :, :, None] * (beta[:, t, :, None] * residual)[:, :, None]
        outs.append((state * q[:, t, :, :, None]).sum(-2) * DIM**-0.5)
    return torch.stack(outs, 1), state


def assert_near(got, wanted, within=0.012):
    for index, (ours, exact) in enumerate(zip(got, wanted, strict=True)):
        assert ours.shape == exact.shape
        assert (ours.double() - exact.double()).norm() <= within * exact.double().norm(), index


def gradients(results, leaves, weights):
    return torch.autograd.grad(sum((x * weight).sum() for x, weight in zip(results, weights, strict=True)), leaves)


@pytest.mark.parametrize(("by_channel", "lower_bound"), [(False, None), (True, -5.0)])
def test_gradients_reach_every_input_through_the_fused_gates(by_channel, lower_bound):
    q, k, v, g, beta = tokens(2, 70, by_channel=by_channel)
    a_log, dt_bias = draw(HEADS, dtype=torch.float32) / 4, draw(*g.shape[2:], dtype=torch.float32) / 4 - 3
    leaves = [x.requires_grad_() for x in (q, k, v, draw(*g.shape), draw(*beta.shape), states(2), a_log, dt_bias)]
    q, k, v, a, b, state, a_log, dt_bias = leaves
    gates = {"a_log": a_log, "dt_bias": dt_bias, "lower_bound": lower_bound, "beta_limit": 2}
    got = mk.gated_delta(q, k, v, a, b, state=state, normalize=True, **gates)

    rate, x = a_log.exp().reshape(-1, *[1] * by_channel), a.double() + dt_bias
    g = lower_bound * (rate * x).sigmoid() if lower_bound else -rate * F.softplus(x)
    wanted, weights = recurrence(q, k, v, g, 2 * b.double().sigmoid(), state), [draw(*x.shape) for x in got]
    assert_near(got, wanted)
    ours, exact = gradients(got, leaves, weights), gradients(wanted, leaves, weights)
    assert_near(ours[:6], exact[:6])
    assert_near(ours[6:], exact[6:], within=0.02)


def test_packed_sequences_are_apart_and_spare_rows_are_zero():
    inputs, state, starts = tokens(72), states(2), [0, 65, 70]
    out, final = mk.gated_delta(*inputs, state=state, cu_seqlens=torch.tensor(starts, device=DEVICE), normalize=True)
    for index, (start, end) in enumerate(pairwise(starts)):
        wanted = recurrence(*(x[None, start:end] for x in inputs), state[index, None])
        assert_near((out[None, start:end], final[index, None]), wanted)
    assert not out[70:].any()


@pytest.mark.parametrize("compiled", [False, True])
def test_decode_keeps_the_state_after_each_draft_in_the_pool(compiled):
    inputs, pool = tokens(1, 3), states(4)
    before, slots = pool.clone(), torch.tensor([[2, 0, 3]], device=DEVICE)

    def step(pool):
        return mk.gated_delta(*inputs, state=pool, slots=slots[:, 0], final_slots=slots, normalize=True, decode=True)[0]

    out = (torch.compile(step, fullgraph=True, backend="aot_eager") if compiled else step)(pool)
    for count, slot in enumerate(slots[0].tolist(), 1):
        wanted_out, wanted_state = recurrence(*(x[:, :count] for x in inputs), before[2, None])
        assert_near([pool[slot, None]], [wanted_state], within=1e-5)
    assert_near([out], [wanted_out])
    assert torch.equal(pool[1], before[1])


def test_the_convolution_goes_on_from_its_state():
    x, weight, bias = draw(2, 70, 16), draw(16, 4), draw(16)
    wanted = F.silu(F.conv1d(F.pad(x.mT.double(), (3, 0)), weight[:, None].double(), bias.double(), groups=16)).mT
    first, pool = mk.causal_conv(x[:, :69], weight, bias, silu=True)
    last, _ = mk.causal_conv(x[:, 69:], weight, bias, state=pool, slots=torch.arange(2, device=DEVICE), silu=True)
    assert_near([first, last], [wanted[:, :69], wanted[:, 69:]], within=0.004)
    assert torch.equal(pool, x[:, -3:].mT)


def test_bad_arguments_are_refused_by_name():
    q, k, v, g, beta = tokens(1, 2)
    with pytest.raises(ValueError, match=r"beta.shape\[1\] is 1"):
        mk.gated_delta(q, k, v, g, beta[:, :1])
    with pytest.raises(ValueError, match="need a pool"):
        mk.gated_delta(q, k, v, g, beta, slots=torch.zeros(1, dtype=torch.int32, device=DEVICE))
    with pytest.raises(ValueError, match="cp_context"):
        fla.chunk_gated_delta_rule(q, k, v, g, beta, cp_context=object())
    with pytest.raises(TypeError, match="scael"):
        fla.chunk_kda(q, k, v, g, beta, scael=1)


def test_jax_gives_what_pytorch_gives():
    import jax
    import moonkiln.jax

    def to_jax(tensors):
        return [jax.dlpack.from_dlpack(x.detach().clone()) for x in tensors]

    def loss(module, *inputs):
        out, state = module.gated_delta(*inputs[:5], state=inputs[5], a_log=inputs[6], normalize=True)
        return out.sum() + state.sum()

    leaves = [x.requires_grad_() for x in (*tokens(1, 66), states(1), draw(HEADS, dtype=torch.float32) - 3)]
    found = jax.jit(jax.grad(lambda inputs: loss(moonkiln.jax, *inputs)))(to_jax(leaves))
    assert_near([torch.from_dlpack(x) for x in found], torch.autograd.grad(loss(mk, *leaves), leaves), within=1e-4)

    inputs, pool, slots = tokens(1, 1), states(2), torch.ones(1, dtype=torch.int32, device=DEVICE)
    *arrays, jax_pool, jax_slots = to_jax([*inputs, pool, slots])
    found = moonkiln.jax.gated_delta(*arrays, state=jax_pool, slots=jax_slots, decode=True)
    assert_near([torch.from_dlpack(x) for x in found], mk.gated_delta(*inputs, state=pool, slots=slots, decode=True), 0)


@pytest.mark.parametrize(
    ("function", "by_channel"),
    [(fla.chunk_kda, True), (fla.fused_recurrent_gated_delta_rule, False), (fla.fused_recurrent_kda, True)],
)
def test_fla_takes_upstreams_keywords(function, by_channel):
    (q, k, v, a, b), state, a_log = tokens(1, 5, by_channel=by_channel), states(1), draw(HEADS, dtype=torch.float32)
    dt_bias = draw(*a.shape[2:], dtype=torch.float32)
    flags = "output_final_state use_qk_l2norm_in_kernel use_gate_in_kernel use_beta_sigmoid_in_kernel allow_neg_eigval"
    keywords = dict.fromkeys([*flags.split(), "state_v_first"], True) | {"A_log": a_log, "dt_bias": dt_bias.flatten()}
    starts = torch.tensor([0, 5], device=DEVICE)
    out, final = function(q, k, v, g=a, beta=b, initial_state=state.mT.contiguous(), cu_seqlens=starts, **keywords)
    g = -a_log.exp().reshape(-1, *[1] * by_channel) * F.softplus(a + dt_bias)
    assert_near((out, final.mT), recurrence(q, k, v, g, 2 * b.double().sigmoid(), state))


def test_a_tiny_qwen_matches_transformers_own_code(monkeypatch):
    from transformers import Qwen3_5ForCausalLM, Qwen3_5TextConfig

    sizes = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 64}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "linear_num_key_heads": 1, "linear_num_value_heads": 2}
    linear = {"linear_key_head_dim": DIM, "linear_value_head_dim": DIM, "initializer_range": 0.1}
    config = Qwen3_5TextConfig(**sizes, **heads, **linear, layer_types=["linear_attention", "full_attention"])
    model = Qwen3_5ForCausalLM(config).to(DEVICE, torch.bfloat16)
    model.model.layers[0].linear_attn.A_log.data -= 5  # so that the state outlives a chunk
    ids = torch.randint(64, (2, 81), device=DEVICE)

    def run(model):
        trained = model(ids, labels=ids, use_cache=False)
        with torch.no_grad():
            decoded = model(ids[:, -1:], past_key_values=model(ids[:, :-1], use_cache=True).past_key_values)
        return trained.logits, decoded.logits, *torch.autograd.grad(trained.loss, list(model.parameters()))

    exact, theirs = run(copy.deepcopy(model).float()), run(model)
    module = sys.modules[Qwen3_5ForCausalLM.__module__]
    for name in ("torch_chunk_gated_delta_rule", "torch_recurrent_gated_delta_rule"):
        monkeypatch.setattr(module, name, None)
    fla.use_in_transformers(model)
    for ours, twin, wanted in zip(run(model), theirs, exact, strict=True):
        assert (ours - wanted).norm() <= 2 * (twin - wanted).norm() + 0.02 * wanted.norm()
