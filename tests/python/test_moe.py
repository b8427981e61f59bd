"""The layer of experts and its router, in PyTorch, JAX and Transformers."""

import copy
import importlib

import jax
import jax.numpy as jnp
import moonkiln.jax
import moonkiln.torch as mk
import moonkiln.transformers
import pytest
import torch
import transformers
from moonkiln.compat import fbgemm
from moonkiln.transformers._experts import OWN_GATES, activation_of
from reference import BF16, DEVICE, grouped_gemm, ints, normal
from torch.nn.functional import silu

TOKENS, TOP, GROUPS, WIDTH, UNITS = 21, 2, 3, 32, 24


def assert_close(got, exact, tolerance=0.02):
    assert got.shape == exact.shape
    assert (got.double() - exact).norm() <= tolerance * exact.norm()


def layer_inputs(grad=True):
    w_up, w_down = normal(GROUPS, 2 * UNITS, WIDTH) / 4, normal(GROUPS, WIDTH, UNITS) / 4
    floats = [normal(TOKENS, WIDTH), w_up, w_down, normal(TOKENS, TOP)]
    return [each.requires_grad_(grad) for each in floats], torch.randint(-1, GROUPS + 1, (TOKENS, TOP), device=DEVICE)


def plain_layer(x, w_up, w_down, experts, weights):
    gate, up = torch.einsum("td,gnd->tgn", x, w_up).chunk(2, -1)
    shares = (experts[..., None] == torch.arange(len(w_up), device=DEVICE)) * weights[..., None]
    return torch.einsum("tg,tgi,gdi->td", shares.sum(1), silu(gate) * up, w_down)


def with_gradients(layer, floats, experts, dy):
    y = layer(*floats[:3], experts, floats[3])
    return [y, *torch.autograd.grad(y, floats, dy.to(y.dtype))]


def exact_results(floats, experts, dy):
    return with_gradients(plain_layer, [each.double() for each in floats], experts, dy)


def stored_transposed(x, w_up, w_down, *choices):
    return mk.moe(x, w_up.mT.contiguous(), w_down.mT.contiguous(), *choices, transposed=True)


def by_rank(x, w_up, w_down, *choices):
    return mk.moe(x, w_up[:1], w_down[:1], *choices) + mk.moe(x, w_up[1:], w_down[1:], *choices, first_expert=1)


def updated_in_place(*inputs):
    return mk.moe(*inputs).mul_(2).div_(2)


def compiled(*inputs):
    return torch.compile(mk.moe, fullgraph=True, dynamic=True, backend="aot_eager")(*inputs)


@pytest.mark.parametrize("layer", [mk.moe, stored_transposed, by_rank, updated_in_place, compiled])
def test_a_layer_and_its_gradients(layer):
    (floats, experts), dy = layer_inputs(), normal(TOKENS, WIDTH)
    for got, exact in zip(with_gradients(layer, floats, experts, dy), exact_results(floats, experts, dy), strict=True):
        assert_close(got, exact)


def test_backward_keeps_only_the_inputs_and_the_pre_activations():
    (x, w_up, w_down, weights), experts = layer_inputs(grad=False)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor.shape) or tensor, lambda t: t):
        y = mk.moe(x.requires_grad_(), w_up, w_down, experts, weights)
    assert kept == [x.shape, w_up.shape, w_down.shape, experts.shape, weights.shape, (TOKENS * TOP, 2 * UNITS)]
    y.sum().backward()
    exact = torch.func.grad(lambda x: plain_layer(x, w_up.double(), w_down.double(), experts, weights.double()).sum())
    assert_close(x.grad, exact(x.detach().double()))


@pytest.mark.gpu
def test_a_large_training_step_fits_its_memory():
    def step(x, w_router, w_up, w_down):
        y = mk.moe(x, w_up, w_down, *mk.router(x @ w_router.T, 8, normalize=True))
        return torch.autograd.grad(y, (x, w_router, w_up, w_down), dy)

    shapes = [(16384, 2048), (128, 2048), (128, 2 * 768, 2048), (128, 2048, 768)]
    inputs = [torch.randn(shape, dtype=BF16, device=DEVICE).div_(32).requires_grad_() for shape in shapes]
    dy = torch.randn_like(inputs[0])
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated() - inputs[0].nbytes - dy.nbytes  # only the weights are free
    gradients = step(*inputs)
    assert sum(each.nbytes for each in gradients) < torch.cuda.max_memory_allocated() - before <= 2.6e9


def test_bad_arguments_are_named():
    (x, w_up, w_down, weights), experts = layer_inputs(grad=False)
    for options, words in [({"activation": "tanh"}, "activation is"), ({"limit": 7}, "does not clamp")]:
        with pytest.raises(ValueError, match=words):
            mk.moe(x, w_up, w_down, experts, weights, **options)
    with pytest.raises(ValueError, match=r"w_up.rank is 2"):
        mk.moe(x, w_up[0], w_down, experts, weights, transposed=True)
    with pytest.raises(ValueError, match="scoring is 'max'"):
        mk.router(x, 2, scoring="max")


def test_grouped_gemm_takes_and_gives_f32():
    x, w = normal(9, WIDTH).float().requires_grad_(), normal(2, UNITS, WIDTH, grad=True)
    y, exact, dy = (
        mk.grouped_gemm(x, w, sizes=ints([3, 4])),
        grouped_gemm(x.double(), w.double(), [3, 4]),
        normal(9, 24),
    )
    assert y.dtype == torch.float32
    assert_close(y, exact, 1e-6)
    for got, wanted in zip(*(torch.autograd.grad(each, (x, w), dy.to(each.dtype)) for each in (y, exact)), strict=True):
        assert_close(got, wanted, 1e-6 if got.dtype == torch.float32 else 0.01)
    with torch.no_grad():
        total = mk.grouped_gemm(x, w, sizes=ints([3, 4]), add_to=torch.ones_like(y), rows=ints([0] * 9))
    assert_close(total[0], 1 + exact.sum(0), 1e-6)


def test_mslk_s_gradients():
    x, w, dy, sizes = normal(7, WIDTH), normal(3, UNITS, WIDTH), normal(7, UNITS), ints([3, 0, 4]).long()
    inputs = [each.double().requires_grad_() for each in (x, w)]
    dx, dw = torch.autograd.grad(grouped_gemm(*inputs, sizes.tolist()), inputs, dy.double())
    room, total = normal(8 * WIDTH), torch.ones_like(w, dtype=torch.float32)
    assert_close(fbgemm.grouped_gemm_dgrad(dy, w.mT, sizes), dx)
    fbgemm.grouped_gemm_dgrad(dy, w.mT, sizes, out=room)
    assert_close(room[: dx.numel()], dx.flatten())
    assert_close(fbgemm.grouped_gemm_wgrad(dy, x, sizes), dw)
    assert fbgemm.grouped_gemm_wgrad(dy, x, sizes, total, output_accum=True) is total
    assert_close(total, dw + 1, 1e-6)


def plain_router(logits):
    weights, experts = logits.softmax(-1).topk(TOP)
    return experts, 2 * weights / weights.sum(-1, keepdim=True)


def test_the_router_and_its_gradient():
    logits, dweights = (4 * normal(TOKENS, 40, dtype=torch.float32)).requires_grad_(), normal(TOKENS, TOP).float()
    (experts, weights), exact = mk.router(logits, TOP, normalize=True, scale=2), plain_router(logits.double())
    assert torch.equal(experts.long(), exact[0])
    assert_close(weights, exact[1], 1e-5)
    assert_close(*(torch.autograd.grad(each, logits, dweights)[0] for each in (weights, exact[1])), 1e-4)


def test_jax_gives_what_pytorch_does():
    def layer(package, x, w_up, w_down, logits, bias):
        return package.moe(x, w_up, w_down, *package.router(logits, TOP, scoring="sigmoid", bias=bias))

    def to_jax(tensor):
        return jnp.asarray(tensor.detach().float().cpu().numpy(), str(tensor.dtype).removeprefix("torch."))

    inputs, dy = [*layer_inputs()[0][:3], normal(TOKENS, GROUPS, grad=True), normal(GROUPS, grad=True)], normal(21, 32)
    y = layer(mk, *inputs)
    ours, pull = jax.vjp(jax.jit(lambda *arrays: layer(moonkiln.jax, *arrays)), *map(to_jax, inputs))
    for got, wanted in zip([ours, *pull(to_jax(dy))], [y, *torch.autograd.grad(y, inputs, dy)], strict=True):
        assert (got == to_jax(wanted)).all()
    assert (layer(moonkiln.jax, *map(to_jax, inputs)) == ours).all()


SIZES = {
    "vocab_size": 64,
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "initializer_range": 0.2,
}
SIZES |= {"num_key_value_heads": 2, "num_experts_per_tok": 2, "intermediate_size": 24}
QWEN = SIZES | {"num_experts": 4, "moe_intermediate_size": 24}
DEEPSEEK = {"n_routed_experts": 4, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 0, "q_lora_rank": 16}
MODELS = {
    "qwen3": lambda: transformers.Qwen3MoeConfig(**QWEN),
    "gpt-oss": lambda: transformers.GptOssConfig(**SIZES, num_local_experts=4, head_dim=16),
    "deepseek": lambda: transformers.DeepseekV3Config(**SIZES, **DEEPSEEK, kv_lora_rank=16, moe_intermediate_size=24),
    "another activation": lambda: transformers.Qwen3MoeConfig(**QWEN, hidden_act="tanh"),
}


def model_of(name):
    model = transformers.AutoModelForCausalLM.from_config(MODELS[name](), experts_implementation="moonkiln")
    for key, parameter in model.named_parameters():
        if key.endswith("proj_bias"):
            torch.nn.init.normal_(parameter)
    return model.to(DEVICE, BF16)


@pytest.mark.parametrize("name", MODELS)
def test_models_match_eager(name):
    """With one layer, both routers see the same bits, and so choose alike."""
    ours, ids = model_of(name), torch.randint(64, (2, 9), device=DEVICE)
    eager = copy.deepcopy(ours)
    eager.set_experts_implementation("eager")
    assert ours.config._experts_implementation == "moonkiln"
    assert (activation_of(ours.model.layers[0].mlp.experts) is None) == (name == "another activation")
    results = [model(ids, labels=ids) for model in (ours, eager)]
    assert_close(results[0].logits, results[1].logits)
    for result in results:
        result.loss.backward()
    for got, wanted in zip(ours.model.layers[0].mlp.parameters(), eager.model.layers[0].mlp.parameters(), strict=True):
        assert_close(got.grad, wanted.grad, 0.05)


def test_a_model_s_experts_compile_whole():
    module = model_of("qwen3").model.layers[0].mlp.experts
    (x, _, _, weights), experts = layer_inputs(grad=False)
    traced = torch.compile(module, fullgraph=True, backend="eager")
    assert torch.equal(traced(x, experts, weights), module(x, experts, weights))


FOLDERS = ("deepseek_v4", "glm5_next", "hy_v4", "gpt_oss", "openai_privacy_filter", "minimax_m3_vl")


@pytest.mark.parametrize(("owner", "folder"), list(zip(OWN_GATES, FOLDERS, strict=True)))
def test_known_gates_are_what_they_are_taken_for(owner, folder):
    kind = getattr(importlib.import_module(f"transformers.models.{folder}.modeling_{folder}"), owner)
    name, limit, alpha = OWN_GATES[owner]
    module = type("Module", (), {limit: 2.0, alpha or "unused": 1.5, "act_fn": torch.nn.SiLU()})()
    h = 4 * torch.randn(8, 16)
    gate, up = (h[:, ::2], h[:, 1::2]) if folder == "gpt_oss" else h.chunk(2, -1)
    gate, up = gate.clamp(max=2), up.clamp(-2, 2)
    wanted = silu(1.5 * gate) / 1.5 * (up + 1) if name == "oss_swiglu" else silu(gate) * up
    assert_close(kind._apply_gate(module, h), wanted, 1e-5)
