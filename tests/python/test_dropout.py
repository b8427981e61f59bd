"""Dropout from PyTorch's generator and JAX's keys. tests/patterns holds the kernels to the formula of the bits."""

import jax
import jax.numpy as jnp
import moonkiln.jax
import moonkiln.torch
import pytest
import reference
import torch
from reference import BF16, DEVICE, check, qkv
from torch.utils.checkpoint import checkpoint

KEYS, RATE = 64, 0.25


def kept(queries, heads=4, **options):
    """[1, H, Sq, Sk]. With equal logits, and an identity for v, the result is the weights."""
    q = torch.zeros(1, queries, heads, KEYS, dtype=BF16, device=DEVICE)
    v = torch.eye(KEYS, dtype=BF16, device=DEVICE)[None, :, None]
    return moonkiln.torch.attention(q, v, v, dropout=RATE, **options).transpose(1, 2) > 0


def test_the_generator_decides_and_neighbours_are_independent():
    torch.manual_seed(1)
    first, second = kept(256), kept(256)
    torch.manual_seed(1)
    assert torch.equal(kept(256), first)
    assert first.float().mean().item() == pytest.approx(1 - RATE, abs=0.01)
    shifts = [(1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 8, 0), (0, 0, 8), (0, 8, 8), (0, 16, 0), (0, 0, 16)]
    for other in (second, *(first.roll(shift, (1, 2, 3)) for shift in shifts)):
        assert (~first & ~other).float().mean().item() == pytest.approx(RATE**2, abs=0.005)


def test_gradients_see_the_mask_of_forward_even_when_it_is_run_again():
    torch.manual_seed(2)
    factors = kept(70) / (1 - RATE)

    def dropped(q, k, v):
        torch.manual_seed(2)
        return checkpoint(moonkiln.torch.attention, q, k, v, dropout=RATE, use_reentrant=False)

    def expected(q, k, v):
        identity = torch.eye(KEYS, dtype=q.dtype, device=DEVICE)[None, :, None].expand_as(v)
        weights = reference.attention(q, k, identity)[0].transpose(1, 2) * factors.to(q.dtype)
        return torch.einsum("bhqk,bkhd->bqhd", weights, v)

    check(dropped, expected, *qkv((1, 70), (1, KEYS), kv_heads=4, grad=True))


@pytest.mark.gpu
def test_a_replayed_graph_draws_anew():
    kept(16)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        mask = kept(16)
    graph.replay()
    first = mask.clone()
    graph.replay()
    assert not torch.equal(mask, first)


def test_a_key_decides_in_jax():
    q, v = jnp.zeros((1, KEYS, 1, KEYS), jnp.bfloat16), jnp.eye(KEYS, dtype=jnp.bfloat16)[None, :, None]

    @jax.jit
    def weights_and_dv(key):
        out, pull = jax.vjp(lambda v: moonkiln.jax.attention(q, q, v, dropout=RATE, dropout_seed=key), v)
        return out[0, :, 0] > 0, pull(v)[0][0, :, 0] > 0

    first, dv = weights_and_dv(jax.random.key(1))
    assert jnp.array_equal(dv, first.T)
    assert jnp.array_equal(weights_and_dv(jax.random.key(1))[0], first)
    assert not jnp.array_equal(weights_and_dv(jax.random.key(2))[0], first)
    with pytest.raises(ValueError, match="needs a PRNG key"):
        moonkiln.jax.attention(q, q, v, dropout=RATE)
