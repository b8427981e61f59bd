"""Quantised weights in PyTorch and JAX, as DeepGEMM's callers and Transformers have them."""

import jax
import jax.numpy as jnp
import moonkiln.jax
import moonkiln.torch as mk
import moonkiln.transformers  # noqa: F401
import pytest
import torch
import transformers
from moonkiln.compat import deep_gemm
from reference import BF16, DEVICE, FP8, ints, normal
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, FP8Experts, replace_with_fp8_linear
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

E8M0 = torch.float8_e8m0fnu


def random_bytes(*shape, low=0, high=256):
    return torch.randint(low, high, shape, dtype=torch.uint8, device=DEVICE)


def positive(*shape):
    return torch.rand(shape, device=DEVICE) * 4 + 0.25


def dequantized(codes, scales, dtype=BF16):
    return Fp8Dequantize(None)._dequantize_one(codes, scales, dtype)


def unpacked(packed, k, format):
    """The weights as a product sees them."""
    x, sizes = torch.eye(k, dtype=BF16, device=DEVICE).repeat(len(packed), 1), ints([k] * len(packed))
    return mk.grouped_gemm(x, packed, sizes=sizes, format=format).view(len(packed), k, -1).mT


def assert_close(got, exact, tolerance=0.005):
    assert got.shape == exact.shape
    assert (got.double() - exact.double()).norm() <= tolerance * exact.double().norm()


def test_gpt_oss_blocks_are_what_transformers_makes_of_them():
    blocks, scales = random_bytes(2, 32, 3, 16), random_bytes(2, 32, 3, low=100, high=150)
    packed = mk.pack_weights(blocks, scales, format="mxfp4")
    assert torch.equal(unpacked(packed, 96, "mxfp4"), convert_moe_packed_tensors(blocks, scales).mT)


def test_deepseek_v4_bytes_are_what_transformers_makes_of_them():
    codes, scales = random_bytes(2, 16, 32).view(torch.int8), random_bytes(2, 16, 2, low=110, high=140).view(E8M0)
    assert torch.equal(
        unpacked(mk.pack_weights(codes, scales, format="mxfp4"), 64, "mxfp4"), dequantized(codes, scales)
    )


def test_fp8_blocks_are_what_transformers_makes_of_them():
    codes, scales = normal(1, 256, 256, dtype=FP8), positive(1, 2, 2)
    wanted = dequantized(codes, scales)
    assert torch.equal(unpacked(mk.pack_weights(codes, scales, format="fp8"), 256, "fp8"), wanted)
    x = torch.eye(256, device=DEVICE).to(FP8)
    y = mk.grouped_gemm(x, codes, x_scale=torch.ones(256, 2, device=DEVICE), w_scale=scales, format="fp8_block")
    assert torch.equal(y, wanted[0].T)


@pytest.mark.parametrize("option", [{"global_scale": 0.25}, {"global_divisor": 4.0}])
def test_nvfp4_example(option):
    codes = torch.full((1, 16, 8), 0x2F, dtype=torch.uint8, device=DEVICE)
    scales = torch.full((1, 16, 1), 0x40, dtype=torch.uint8, device=DEVICE).view(FP8)
    factor = {name: torch.tensor([value], device=DEVICE) for name, value in option.items()}
    w = unpacked(mk.pack_weights(codes, scales, format="nvfp4", **factor), 16, "nvfp4")
    assert w[0, 0, :2].tolist() == [-3, 0.5]


@pytest.mark.parametrize(
    ("layout", "word", "shape", "zero"),
    [
        ("rows", 0x76543210, (16, 1), 3),
        ("gptq", 0x76543210, (1, 16), 4),
        ("gptq_v2", 0x76543210, (1, 16), 3),
        ("awq", 0x75316420, (8, 2), 3),
    ],
)
def test_int4_examples(layout, word, shape, zero):
    """A word holds the codes 0 to 7: along N in AWQ, and elsewhere along K."""
    codes, zeros = (
        torch.full((1, *size), bits, dtype=torch.int32) for size, bits in ((shape, word), ((1, 2), 0x33333333))
    )
    scales = torch.full((1, 1, 16), 0.5, dtype=torch.float16)
    tensors = [each.to(DEVICE) for each in (codes, *((scales.mT, zeros.mT) if layout == "rows" else (scales, zeros)))]
    w = unpacked(mk.pack_weights(*tensors[:2], zeros=tensors[2], format="int4", layout=layout, group_size=8), 8, "int4")
    assert (w[0, :8, 0] if layout == "awq" else w[0, 0]).tolist() == [(code - zero) / 2 for code in range(8)]


@pytest.mark.parametrize("power_of_two", [False, True])
def test_quantize(power_of_two):
    x = normal(9, 384) * positive(9, 1).to(BF16)
    blocks = x.float().view(9, 3, 128)
    scales = blocks.abs().amax(2).clamp(min=1e-4) / torch.tensor(448.0, device=DEVICE)
    scales = scales.log2().ceil().exp2() if power_of_two else scales
    got = mk.quantize(x, power_of_two=power_of_two)
    assert torch.equal(got.scales, scales)
    assert torch.equal(got.codes.view(torch.uint8), (blocks / scales[..., None]).to(FP8).view(torch.uint8).view(9, 384))


def block_product(x, w, w_scale, sizes):
    codes, x_scale = mk.quantize(x)
    return mk.grouped_gemm(codes, w, x_scale=x_scale, w_scale=w_scale, sizes=sizes, format="fp8_block")


def test_compiled_and_jax_give_the_same_bits():
    x, w, w_scale, sizes = normal(12, 256), normal(2, 128, 256, dtype=FP8), positive(2, 1, 2), ints([3, 7])
    y = block_product(x, w, w_scale, sizes)
    assert not y[10:].any()
    assert torch.equal(torch.compile(block_product, fullgraph=True, backend="aot_eager")(x, w, w_scale, sizes), y)

    blocks, scales = random_bytes(2, 16, 128), random_bytes(2, 16, 8, low=120, high=130)
    z = mk.grouped_gemm(x, mk.pack_weights(blocks, scales, format="mxfp4"), sizes=sizes, format="mxfp4")

    @jax.jit
    def both(x, w, w_scale, sizes, blocks, scales):
        codes, x_scale = moonkiln.jax.quantize(x.astype(jnp.bfloat16))
        options = {"x_scale": x_scale, "w_scale": w_scale, "sizes": sizes, "format": "fp8_block"}
        packed = moonkiln.jax.pack_weights(blocks, scales, format="mxfp4")
        y = moonkiln.jax.grouped_gemm(codes, w.astype(jnp.float8_e4m3fn), **options)
        return y, moonkiln.jax.grouped_gemm(x.astype(jnp.bfloat16), packed, sizes=sizes, format="mxfp4")

    arrays = [each.cpu().numpy() for each in (x.float(), w.float(), w_scale, sizes, blocks, scales)]
    for got, wanted in zip(both(*arrays), (y, z), strict=True):
        assert got.astype(jnp.float32).tolist() == wanted.tolist()


def test_refusals_name_their_cause():
    x, codes, scales = normal(4, 64, grad=True), random_bytes(1, 16, 32), random_bytes(1, 16, 2, low=120, high=130)
    with pytest.raises(ValueError, match="format is 'nf4'; it must be one of .*mxfp4"):
        mk.grouped_gemm(x, codes, format="nf4")
    with pytest.raises(ValueError, match=r"scales.shape\[2\] is 1; it must be 2"):
        mk.pack_weights(codes, scales[..., :1], format="mxfp4")
    with pytest.raises(ValueError, match="packed mxfp4 with K = 64"):
        mk.grouped_gemm(x, codes, format="mxfp4")
    with pytest.raises(RuntimeError, match="has no gradient"):
        mk.grouped_gemm(x, mk.pack_weights(codes, scales, format="mxfp4"), format="mxfp4").sum().backward()


def deep_gemm_operands(rows, groups):
    a, b = mk.quantize(normal(rows, 256)), (normal(groups, 128, 256, dtype=FP8), positive(groups, 1, 2))
    return a, b, dequantized(*a, torch.float32), dequantized(*b, torch.float32)


def test_deep_gemm_contiguous():
    owners = [0] * 128 + [-1] * 128 + [2] * 130 + [-1] * 254
    a, b, x, w = deep_gemm_operands(len(owners), 4)
    d, m_indices = torch.full((len(owners), 128), torch.nan, dtype=BF16, device=DEVICE), ints(owners)
    deep_gemm.m_grouped_fp8_gemm_nt_contiguous((a[0], deep_gemm.get_mn_major_tma_aligned_tensor(a[1])), b, d, m_indices)
    for group in (0, 2):
        assert_close(d[m_indices == group], x[m_indices == group] @ w[group].T)
    assert d[512:].isnan().all()
    if DEVICE == "cpu":  # on a GPU it would end the process
        with pytest.raises(RuntimeError, match="rising order"):
            deep_gemm.m_grouped_fp8_gemm_nt_contiguous(a, b, d, m_indices.where(m_indices != 0, 3))


@pytest.mark.parametrize("is_fp8", [True, False])
def test_deep_gemm_masked(is_fp8):
    counts, capacity = [5, 0, 24], 24
    a, b, x, w = deep_gemm_operands(3 * capacity, 3)
    d, x = torch.full((3, capacity, 128), torch.nan, dtype=BF16, device=DEVICE), x.view(3, capacity, 256)
    if is_fp8:
        deep_gemm.m_grouped_fp8_gemm_nt_masked([each.unflatten(0, (3, -1)) for each in a], b, d, ints(counts), 8)
    else:
        deep_gemm.m_grouped_bf16_gemm_nt_masked(x.to(BF16), w.to(BF16), d, ints(counts), 8)
    for group, count in enumerate(counts):
        assert_close(d[group, :count], x[group, :count] @ w[group].T)
        assert d[group, count:].isnan().all()


def test_deep_gemm_dense():
    a, b, x, w = deep_gemm_operands(7, 1)
    d = torch.empty(7, 128, dtype=BF16, device=DEVICE)
    deep_gemm.fp8_gemm_nt(a, (b[0][0], b[1][0]), d)
    assert_close(d, x @ w[0].T)


def quantized_experts(config_options, scheme):
    """Those of a Qwen3-MoE, as loading a quantised checkpoint would leave them."""
    sizes = {"hidden_size": 128, "moe_intermediate_size": 128, "num_experts": 3, "num_experts_per_tok": 2}
    config = transformers.Qwen3MoeConfig(vocab_size=8, num_hidden_layers=1, head_dim=8, **sizes | config_options)
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(config, experts_implementation="moonkiln")
    replace_with_fp8_linear(model, quantization_config=transformers.FineGrainedFP8Config(**scheme))
    experts = model.layers[0].mlp.experts.to_empty(device=DEVICE)
    for name, tensor in experts.named_parameters():
        if tensor.dtype == torch.int8:
            tensor.data = random_bytes(*tensor.shape).view(torch.int8)
        else:
            values = positive(*tensor.shape) / 32 if name.endswith("scale_inv") else normal(*tensor.shape)
            tensor.data = values.to(tensor.dtype)
    return experts


@pytest.mark.parametrize(
    ("config", "scheme", "tolerance"),
    [
        ({}, {}, 0.08),  # quantising x twice costs about 5%
        ({"hidden_act": "tanh"}, {"scale_fmt": "ue8m0"}, 0.15),  # in parts
        ({"expert_dtype": "fp4", "swiglu_limit": 2.0}, {"scale_fmt": "ue8m0"}, 0.01),
        ({"moe_intermediate_size": 48}, {"weight_block_size": None}, 0.01),  # in parts, with a scale for each matrix
    ],
)
def test_fp8_registry_matches_eager_on_dequantized_weights(config, scheme, tolerance, monkeypatch):
    experts = quantized_experts(config, scheme)
    inputs = normal(9, 128), torch.randint(4, (9, 2), device=DEVICE), positive(9, 2).to(BF16)
    with torch.no_grad():
        y = experts(*inputs)
        monkeypatch.setattr(FP8Experts, "linear", lambda _, x, w, s, **__: x @ dequantized(w, s).T)
        experts.config._experts_implementation = "eager"
        assert_close(y, experts(*inputs), tolerance)
