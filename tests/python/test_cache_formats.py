"""Attention over a quantised cache, through PyTorch and JAX."""

import jax
import jax.numpy as jnp
import moonkiln.jax
import moonkiln.torch as mk
import numpy as np
import pytest
import torch
from reference import DEVICE

FORMATS = {"k_format": "q4_0", "v_format": "int8_token"}
DIM, KEYS = 32, 70


def quantised(seed):
    """k and v as bytes, and what those stand for."""
    random = np.random.default_rng(seed)
    shape = (2, KEYS, 2)
    k_codes, v_codes = (
        random.integers(0, 16, (*shape, DIM), np.uint8),
        random.integers(-127, 128, (*shape, DIM), np.int8),
    )
    k_scales, v_scales = (2.0 ** random.integers(low, low + 3, (*shape, 1)) for low in (-3, -8))
    k = np.concatenate([k_scales.astype(np.float16).view(np.uint8), k_codes[..., :16] | k_codes[..., 16:] << 4], -1)
    v = np.concatenate([v_codes.view(np.uint8), v_scales.astype(np.float32).view(np.uint8)], -1)
    return k, v, (k_codes - 8.0) * k_scales, v_codes * v_scales


def expected(q, k, v, first_keys=(0, 0)):
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) / DIM**0.5
    hidden = np.arange(KEYS) > np.arange(KEYS - q.shape[1], KEYS)[:, None]
    hidden = hidden | (np.arange(KEYS) < np.reshape(first_keys, (2, 1, 1, 1)))
    weights = np.exp(np.where(hidden, -np.inf, scores))
    return np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v)


def queries(tokens):
    return np.random.default_rng(tokens).integers(-8, 9, (2, tokens, 2, DIM)) / 8


def on_device(*arrays):
    return [torch.tensor(array, device=DEVICE) for array in arrays]


def assert_close(out, wanted):
    np.testing.assert_allclose(np.asarray(out, np.float32), wanted, atol=2**-7 * np.abs(wanted).max())


@pytest.mark.parametrize("compiled", [False, True])
def test_decode_reads_formats_that_differ_after_left_padding(compiled):
    k, v, *values = quantised(0)
    q, pads = queries(2), np.array([0, 9])
    decode = torch.compile(mk.decode, backend="aot_eager", fullgraph=True) if compiled else mk.decode
    q_given, *cache, leftpad = on_device(q, k, v, KEYS - pads, pads)
    out = decode(q_given.bfloat16(), *cache, leftpad_k=leftpad, **FORMATS)
    assert_close(out.float().cpu(), expected(q, *values, pads))


def test_prefill_reads_them_and_has_no_gradient():
    k, v, *values = quantised(1)
    q, *cache = on_device(queries(40), k, v)
    out = mk.attention(q.bfloat16().requires_grad_(), *cache, causal=True, **FORMATS)
    assert_close(out.detach().float().cpu(), expected(queries(40), *values))
    with pytest.raises(ValueError, match="k_format"):
        out.sum().backward()


def test_jax_decodes_from_them():
    k, v, *values = quantised(2)
    decode = jax.jit(lambda *arrays: moonkiln.jax.decode(*arrays, None, **FORMATS))
    assert_close(decode(jnp.array(queries(1), jnp.bfloat16), jnp.array(k), jnp.array(v)), expected(queries(1), *values))


@pytest.mark.parametrize(
    ("formats", "message"),
    [
        ({"k_format": "q4_0"}, "v.dtype is u8"),
        (FORMATS | {"v_format": "q8_0"}, r"v.shape\[3\] is 36; a row of q8_0 has 34 bytes for every 32 columns"),
        (FORMATS | {"v_format": "q5_0"}, "v_format is 'q5_0'; it must be one of"),
    ],
)
def test_a_wrong_format_is_named(formats, message):
    q, k, v = on_device(queries(1), *quantised(3)[:2])
    with pytest.raises(ValueError, match=message):
        mk.decode(q.bfloat16(), k, v, None, **formats)
