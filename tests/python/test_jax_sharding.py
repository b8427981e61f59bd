"""However a call is spread over devices, its results and gradients are those of the call on one."""

import jax
import jax.numpy as jnp
import moonkiln.jax as mk
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

pytestmark = pytest.mark.skipif(jax.device_count() < 4, reason="needs four devices")
BATCH, BOTH, WHOLE = P("data"), P("data", None, "model"), P()


def mesh_of(kind):
    return jax.make_mesh((2, 2), ("data", "model"), axis_types=(kind, kind), devices=jax.devices()[:4])


def normal(*shape, dtype="bfloat16"):
    return jnp.asarray(np.random.default_rng(shape).normal(size=shape), dtype)


def ints(*values):
    return jnp.array(values, "int32")


def with_gradients(function, arrays):
    def loss(*given):
        out = function(*given)
        return jnp.square(out.astype("float32")).sum(), out

    floats = [index for index, array in enumerate(arrays) if array.dtype != "int32"]
    return jax.jit(jax.grad(loss, floats, has_aux=True))


def assert_same(got, expected):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        a, b = np.asarray(a, "float32"), np.asarray(b, "float32")
        np.testing.assert_allclose(a, b, atol=2**-6 * abs(b).max())


def attend(q, k, sinks, lengths):
    return mk.attention(q, k, -k, causal=True, sinks=sinks, seqlens_k=lengths)


def attention_inputs(kv_heads=2):
    return normal(2, 8, 4, 64), normal(2, 9, kv_heads, 64), normal(4, dtype="float32"), ints(9, 6)


def experts(x, w, weights, chosen):
    routing = mk.route(chosen, 2, weights)
    y = mk.grouped_gemm(x, w, offsets=routing.offsets, x_rows=routing.tokens, token_weights=routing.token_weights)
    return jax.ops.segment_sum(y, routing.tokens, len(x))


MAPPED = {
    "replicated sinks": (attend, attention_inputs, (BATCH, BATCH, WHOLE, BATCH)),
    "replicated weights after": (
        lambda q, w: mk.attention(q, q, q) @ w,
        lambda: (normal(2, 8, 1, 64), normal(64, 3)),
        (BATCH, WHOLE),
    ),
    "replicated cache": (
        lambda q, k: mk.decode(q, *[jnp.broadcast_to(k, (len(q), 9, 1, 64))] * 2, None),
        lambda: (normal(2, 1, 2, 64), normal(1, 9, 1, 64)),
        (BATCH, WHOLE),
    ),
    "merge": (
        lambda outs, lses: mk.merge(outs, lses)[0],
        lambda: (normal(3, 2, 5, 2, 8), normal(3, 2, 2, 5, dtype="float32")),
        (P(None, "data"), P(None, "data")),
    ),
    "experts": (
        experts,
        lambda: (normal(4, 32), normal(2, 24, 32), normal(4, 1, dtype="float32"), ints([1], [0], [0], [0])),
        (BATCH, WHOLE, BATCH, BATCH),
    ),
    "thd": (
        lambda rows: mk.thd.read_half(rows, jnp.arange(0, len(rows) + 1, 4), 1),
        lambda: (normal(8, 2, 8),),
        (BATCH,),
    ),
}


@pytest.mark.parametrize("function, make, specs", MAPPED.values(), ids=MAPPED)
def test_shard_map(function, make, specs):
    def on_each_device(*parts):
        out = function(*parts)
        assert jax.typeof(out).manual_axis_type.varying == {"data"}
        return out

    mapped = jax.shard_map(on_each_device, mesh=mesh_of(AxisType.Auto), in_specs=specs, out_specs=BATCH)
    arrays = make()
    assert_same(with_gradients(mapped, arrays)(*arrays), with_gradients(function, arrays)(*arrays))


def test_shard_map_over_some_of_the_axes():
    arrays, specs = attention_inputs(), (BATCH, BATCH, WHOLE, BATCH)
    mapped = jax.shard_map(attend, mesh=mesh_of(AxisType.Auto), in_specs=specs, out_specs=BATCH, axis_names={"data"})
    assert_same(with_gradients(mapped, arrays)(*arrays), with_gradients(attend, arrays)(*arrays))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
@pytest.mark.parametrize("kv_heads", [1, 2])
def test_batches_and_heads_stay_sharded(kind, kv_heads):
    mesh, arrays = mesh_of(kind), attention_inputs(kv_heads)
    specs = BOTH, BOTH if kv_heads > 1 else BATCH, P("model"), BATCH
    sharded = jax.device_put(arrays, tuple(NamedSharding(mesh, spec) for spec in specs))
    with jax.set_mesh(mesh):
        program = with_gradients(attend, arrays).lower(*sharded).compile()
        gradients, out = program(*sharded)
    assert "all-gather" not in program.as_text()
    assert out.sharding.is_equivalent_to(NamedSharding(mesh, BOTH), 4)
    assert_same((gradients, out), with_gradients(attend, arrays)(*arrays))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_what_cannot_be_split_is_gathered(kind):
    def pooled(q, k, rows):
        return mk.decode(q, k, k, None, batch_idx=rows)

    cases = [
        (
            lambda q, k: mk.attention(q, k, k),
            (normal(1, 8, 6, 64), normal(1, 8, 3, 64)),
            (P(None, "data", "model"), WHOLE),
        ),
        (pooled, (normal(2, 1, 2, 64), normal(2, 9, 1, 64), ints(1, 0)), (BATCH, BATCH, BATCH)),
        (mk.grouped_gemm, (normal(4, 32), normal(1, 24, 32)), (BATCH, P(None, None, "model"))),
    ]
    for function, arrays, specs in cases:
        sharded = jax.device_put(arrays, tuple(NamedSharding(mesh_of(kind), spec) for spec in specs))
        assert_same(jax.jit(function)(*sharded), function(*arrays))


@pytest.mark.parametrize("packed", [False, True])
def test_a_ring_gives_unsplit_attention(packed):
    mesh = jax.make_mesh((4,), ("ring",), axis_types=(AxisType.Auto,), devices=jax.devices()[:4])
    cu_seqlens, seqlens, tokens = ints(0, 16, 32), ints(16, 11), (32,) if packed else (2, 16)
    order = np.arange(32 if packed else 16).reshape(-1, 8, 2)[:, [0, 7, 1, 6, 2, 5, 3, 4]]
    order = order.reshape(-1, 4, 4).swapaxes(0, 1).ravel()
    rows, starts = (P("ring"), cu_seqlens) if packed else (P(None, "ring"), None)

    def whole(q, k, sinks):
        lengths = {"cu_seqlens_q": starts, "cu_seqlens_k": starts, "seqlens_q": seqlens, "seqlens_k": seqlens}
        return mk.attention(q, k, -k, causal=True, sinks=sinks, **lengths).take(order, -3)

    def shard(q, k, sinks):
        return mk.ring_attention(q, k, -k, starts, axis_name="ring", seqlens=seqlens, causal=True, sinks=sinks)

    def ring(q, k, sinks):
        mapped = jax.shard_map(shard, mesh=mesh, in_specs=(rows, rows, WHOLE), out_specs=rows)
        return mapped(q.take(order, -3), k.take(order, -3), sinks)

    arrays = normal(*tokens, 4, 64), normal(*tokens, 2, 64), normal(4, dtype="float32")
    assert_same(with_gradients(ring, arrays)(*arrays), with_gradients(whole, arrays)(*arrays))
