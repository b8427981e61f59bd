"""Appending to a cache, through PyTorch and JAX."""

import jax
import jax.numpy as jnp
import moonkiln.jax
import moonkiln.torch as mk
import numpy as np
import pytest
import torch
from reference import DEVICE
from transformers.models.qwen3.modeling_qwen3 import Qwen3RMSNorm, apply_rotary_pos_emb


def draw(*shape):
    return torch.randn(*shape, device=DEVICE).bfloat16()


@pytest.mark.parametrize("compiled", [False, True])
@torch.no_grad()
def test_a_fused_projection_is_normalised_and_rotated_as_in_qwen3(compiled):
    q, k, v = draw(2, 3, 8, 64).split([4, 2, 2], 2)
    k_cache, v_cache = draw(2, 4, 4, 2, 64)
    table, positions = torch.tensor([[3, 1], [0, 2]], device=DEVICE), torch.tensor([2, 5], device=DEVICE)
    angles, norm = torch.randn(8, 32, device=DEVICE), Qwen3RMSNorm(64).to(DEVICE)
    norm.weight.normal_()

    rows = positions[:, None] + torch.arange(3, device=DEVICE)
    both = angles.repeat(1, 2)[rows]
    wanted_q, new_k = apply_rotary_pos_emb(norm(q.float()), norm(k.float()), both.cos(), both.sin(), unsqueeze_dim=2)
    wanted_k, wanted_v, places = k_cache.clone(), v_cache.clone(), (table.gather(1, rows // 4), rows % 4)
    wanted_k[places], wanted_v[places] = new_k.bfloat16(), v

    append = torch.compile(mk.cache_append, backend="aot_eager", fullgraph=True) if compiled else mk.cache_append
    options = {"cos": angles.cos(), "sin": angles.sin(), "q_norm": norm.weight, "k_norm": norm.weight}
    *_, new_q = append(k, v, k_cache, v_cache, positions, page_table=table, q=q, **options)
    torch.testing.assert_close((new_q, k_cache), (wanted_q.bfloat16(), wanted_k))
    assert torch.equal(v_cache, wanted_v)


def test_jax_gives_a_new_cache_in_the_format_asked_for():
    k = jnp.zeros((1, 1, 1, 32), jnp.bfloat16).at[..., 0].set(4).at[..., 16].set(-1.2)
    cache = jnp.ones((1, 2, 1, 18), jnp.uint8)
    append = jax.jit(lambda *arrays: moonkiln.jax.cache_append(k, None, arrays[0], None, arrays[1], k_format="q4_0"))
    new, no_values, no_queries = append(cache, jnp.array([1]))
    assert np.asarray(new).tobytes() == b"\x01" * 18 + b"\x00\xb8\xa0" + b"\x88" * 15
    assert no_values is None and no_queries is None and (cache == 1).all()


def test_an_unknown_format_is_named():
    with pytest.raises(ValueError, match="k_format is 'q5_0'; it must be one of .*q8_0"):
        mk.cache_append(
            draw(1, 1, 1, 32), None, draw(1, 2, 1, 32), None, torch.zeros(1).int().to(DEVICE), k_format="q5_0"
        )
