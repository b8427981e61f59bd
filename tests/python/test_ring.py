"""Real processes, which meet through a file and talk over loopback. On a GPU, they all share the first."""

import datetime
import math
import os
from functools import partial

import moonkiln.torch as mk
import pytest
import reference as ref
import torch
import torch.distributed as dist
from reference import DEVICE, ints, normal, qkv, starts


def check_packed(causal, group):
    """The first sequence has chunks that are all padding."""
    ranks, rank = dist.get_world_size(group), dist.get_rank(group)
    padded, lengths = [24, 0, 8, 40], [5, 0, 8, 37]
    real = torch.cat([torch.arange(size, device=DEVICE) < used for size, used in zip(padded, lengths, strict=True)])
    whole, dout, dlse = qkv((72,), (72,)), normal(72, 4, 64), normal(4, 72)
    theirs = partial(ref.packed_attention, lengths_q=lengths, lengths_k=lengths, causal=causal)
    expected = ref.expected(theirs, [t[real].requires_grad_() for t in whole], [dout[real], dlse[:, real]])

    rows = mk.thd.partition(starts(padded), 72, ranks, rank).long()
    assert torch.equal(rows, ref.rows_of_rank(padded, ranks, rank))
    mine = [tensor.masked_fill(~real[:, None, None], math.nan)[rows].requires_grad_() for tensor in whole]
    options = {"seqlens": ints(lengths), "causal": causal, "group": group, "return_lse": True}
    results, _ = ref.evaluate(
        lambda *t: mk.ring_attention(*t, starts(padded), **options), mine, [dout[rows], dlse[:, rows]]
    )

    unpadded = (real.cumsum(0) - 1)[rows][real[rows]]
    results[1], expected[1] = results[1].T, [lse.T for lse in expected[1]]
    for index, (got, (exact, low)) in enumerate(zip(results, expected, strict=True)):
        ref.assert_near(got[real[rows]], exact[unpadded], low[unpadded], f"result {index} on rank {rank}")
        assert (got[~real[rows]] == (-math.inf if index == 1 else 0)).all()


def check_dense_with_sinks():
    rows = ref.rows_of_rank([16], dist.get_world_size(), dist.get_rank())
    *whole, sinks = inputs = [*qkv((2, 16), (2, 16), grad=True), normal(4, dtype=torch.float32, grad=True)]
    dout = normal(2, 16, 4, 64)
    out = mk.ring_attention(*(tensor[:, rows] for tensor in whole), causal=True, sinks=sinks)
    results = [
        torch.zeros_like(dout).index_copy(1, rows, out.detach()),
        *torch.autograd.grad(out, inputs, dout[:, rows]),
    ]
    expected = ref.expected(lambda q, k, v, sinks: ref.attention(q, k, v, causal=True, sinks=sinks)[0], inputs, [dout])
    for got, pair in zip(results, expected, strict=True):
        dist.all_reduce(total := got.float())
        ref.assert_near(total, *pair)


def check_dtensors():
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

    mesh = init_device_mesh(DEVICE, (2, 2))
    both, by_batch, by_tokens = (Shard(0), Shard(2)), (Shard(0), Replicate()), (Shard(1), Replicate())
    for kv_heads, of_q, of_kv, kept in [
        (2, both, both, both),
        (1, both, by_batch, both),
        (2, by_tokens, by_tokens, (Replicate(), Replicate())),
    ]:
        whole = [*qkv((2, 6), (2, 8), kv_heads=kv_heads, grad=True), normal(4, dtype=torch.float32, grad=True)]
        placements = [of_q, of_kv, of_kv, (Replicate(), Replicate())]
        spread = [
            distribute_tensor(t.detach(), mesh, p).requires_grad_() for t, p in zip(whole, placements, strict=True)
        ]
        attend = partial(mk.attention, causal=True, seqlens_k=ints([8, 5]))
        expected, out = (attend(q, k, v, sinks=sinks) for q, k, v, sinks in (whole, spread))
        assert out.placements == kept
        results = [out, *torch.autograd.grad(out.full_tensor().square().sum(), spread)]
        expected = [expected, *torch.autograd.grad(expected.square().sum(), whole)]
        torch.testing.assert_close([each.full_tensor() for each in results], expected, atol=0.06, rtol=0.03)
        if of_kv == both and dist.get_rank() == 0:  # this call sends nothing, and the compiler takes seconds to start
            compiled = torch.compile(attend, backend="aot_eager", fullgraph=True)(*spread[:3], sinks=spread[3])
            assert compiled.placements == kept and torch.equal(compiled.to_local(), out.to_local())


def run_rank(rank, ranks, backend, meeting_place):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    timeout = datetime.timedelta(minutes=3)
    dist.init_process_group(backend, f"file://{meeting_place}", timeout, world_size=ranks, rank=rank)
    torch.manual_seed(0)
    check_packed(causal=True, group=None)
    check_packed(causal=False, group=None)
    check_dense_with_sinks()
    if ranks == 4:
        check_packed(causal=True, group=[dist.new_group(members) for members in ([0, 2], [1, 3])][rank % 2])
    if ranks == 4 and DEVICE == "cpu":  # gloo gathers no CUDA tensors
        check_dtensors()
    dist.barrier()
    dist.destroy_process_group()


@pytest.mark.parametrize("backend, ranks", [("gloo", 4), pytest.param("nccl", 1, marks=pytest.mark.gpu)])
def test_rings_and_dtensors_give_unsplit_attention(backend, ranks, tmp_path):
    torch.multiprocessing.spawn(run_rank, (ranks, backend, tmp_path / "store"), nprocs=ranks)
