"""Ring attention over torch.distributed. The schedule is that of mk_ring_forward_step and mk_ring_backward_step."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from moonkiln._bundles import planner
from moonkiln._library import sized
from moonkiln._thd import Thd
from moonkiln.torch._ops import PYTORCH

thd = Thd(PYTORCH)


class Transfer:
    """Sends tensors to one rank and receives their like from another, while the caller computes."""

    def __init__(self, group: Any) -> None:
        self.group = group
        self.operations: list[Any] = []

    def swap(self, tensors: list[Tensor], send_to: int, receive_from: int) -> list[Tensor]:
        """What will arrive. A negative rank means no transfer, and the tensors stay."""
        if send_to < 0:
            return tensors
        if dist.get_backend(self.group) == "gloo":  # which sends only from host memory
            tensors = [tensor.cpu() for tensor in tensors]
        arriving = [torch.empty_like(tensor) for tensor in tensors]
        for sent, received in zip(tensors, arriving, strict=True):
            shared = {"group": self.group, "tag": len(self.operations)}
            self.operations.append(dist.P2POp(dist.isend, sent, group_peer=send_to, **shared))
            self.operations.append(dist.P2POp(dist.irecv, received, group_peer=receive_from, **shared))
        return arriving

    def __enter__(self) -> None:
        self.requests = dist.batch_isend_irecv(self.operations) if self.operations else []

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        for request in self.requests if error_type is None else ():
            request.wait()


@dataclass
class Ring:
    group: Any
    spans: Tensor
    causal: bool
    options: dict[str, Any]

    def steps(self, direction: str, sinks: Tensor | None) -> Iterator[tuple[Any, dict[str, Any], dict[str, Any]]]:
        """Each step, with the arrays and options that make attention compute it."""
        rank, ranks = dist.get_rank(self.group), len(self.spans)
        desc = sized("mk_ring_desc", ranks=ranks, rank=rank, causal=self.causal)
        for index in range(ranks):
            step = sized("mk_ring_step")
            planner().call(f"mk_ring_{direction}_step", desc, index, ctypes.byref(step))
            queries, keys = self.spans[rank, step.queries], self.spans[step.kv_rank, step.keys]
            arrays = {
                **{"cu_seqlens_q": queries[0], "seqlens_q": queries[1, :-1]},
                **{"cu_seqlens_k": keys[0], "seqlens_k": keys[1, :-1]},
                "sinks": sinks if step.kv_rank == rank else None,  # a sink counts once
            }
            yield step, arrays, self.options | {"causal": step.causal}


class RingAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ring: Ring, q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None) -> tuple[Tensor, Tensor]:
        out = q.new_zeros(*q.shape[:2], v.shape[2], dtype=torch.float32)
        lse = q.new_full((q.shape[1], q.shape[0]), -math.inf, dtype=torch.float32)
        k, v = k.contiguous(), v.contiguous()
        for step, arrays, options in ring.steps("forward", sinks):
            transfer = Transfer(ring.group)
            next_kv = transfer.swap([k, v], step.send_kv_to, step.receive_kv_from)
            with transfer:
                partial = PYTORCH.run("attention", {"q": q, "k": k, "v": v, **arrays}, options | {"with_lse": True})
                thd.fold(out, lse, partial[0], partial[1], arrays["cu_seqlens_q"], arrays["seqlens_q"])
            k, v = (tensor.to(q.device) for tensor in next_kv)
        out = out.to(partial[0].dtype)
        ctx.ring = ring
        ctx.save_for_backward(q, k, v, sinks, out, lse)  # the backward ring starts with the last block
        return out, lse

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dout: Tensor, dlse: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, sinks, out, lse = ctx.saved_tensors
        dq, *dkv = (torch.zeros(like.shape, dtype=torch.float32, device=q.device) for like in (q, k, v))
        given = {"dout": dout, "dlse": dlse, "out": out, "lse": lse, "q": q}
        for step, arrays, options in ctx.ring.steps("backward", sinks):
            options["deterministic"] |= PYTORCH.is_deterministic()
            transfer = Transfer(ctx.ring.group)
            next_kv = transfer.swap([k, v], step.send_kv_to, step.receive_kv_from)
            dkv = transfer.swap(dkv, step.send_dkv_to, step.receive_dkv_from)
            with transfer:
                terms = PYTORCH.run("attention_backward", {**given, "k": k, "v": v, **arrays}, options)
                thd.accumulate(dq, terms[0], arrays["cu_seqlens_q"], arrays["seqlens_q"])
            k, v, *dkv = (tensor.to(q.device) for tensor in (*next_kv, *dkv))
            for total, term in zip(dkv, terms[1:3], strict=True):
                thd.accumulate(total, term, arrays["cu_seqlens_k"], arrays["seqlens_k"])
        dsinks = None if sinks is None else terms[3].sum_to_size(sinks.shape)  # the last step is the rank's own
        return None, dq.to(q.dtype), dkv[0].to(k.dtype), dkv[1].to(v.dtype), dsinks


def ring_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens: Tensor | None = None,
    *,
    seqlens: Tensor | None = None,
    group: Any = None,
    causal: bool = False,
    scale: float | None = None,
    softcap: float = 0.0,
    sinks: Tensor | None = None,
    deterministic: bool = False,
    return_lse: bool = False,
) -> Any:
    """Attention over sequences that are split across the W ranks of a process group, all of which must call it.

    Each sequence is padded and cut into 2W equal chunks, and q, k and v hold chunks r and 2W - 1 - r of each, as
    thd.partition gives them: packed [T / W, H, D] with the whole batch's padded cu_seqlens, or [B, S / W, H, D].
    seqlens is how many tokens of each whole sequence are not padding."""
    q, k, v = PYTORCH.autocast(q, k, v)
    ranks, dense = dist.get_world_size(group), q.shape[:2] if cu_seqlens is None else None
    if dist.get_rank(group) < 0:
        raise ValueError("this process is not in the group")
    if not q.dim() == k.dim() == v.dim() == (4 if dense else 3) or not q.shape[:-2] == k.shape[:-2] == v.shape[:-2]:
        shapes = ", ".join(str(list(tensor.shape)) for tensor in (q, k, v))
        raise ValueError(f"q, k and v are {shapes}; they must hold the same tokens, in 3 axes with cu_seqlens, else 4")
    if dense:
        if dense[1] % 2:
            raise ValueError(f"q.shape[1] is {dense[1]}; it must be even, as a rank holds two equal chunks")
        cu_seqlens = torch.arange(dense[0] + 1, dtype=torch.int32, device=q.device) * (dense[1] * ranks)
        q, k, v = (tensor.flatten(0, 1) for tensor in (q, k, v))
    (spans,) = PYTORCH.run("thd_ring_spans", {"cu_seqlens": cu_seqlens, "seqlens": seqlens}, {"ranks": ranks})
    ring = Ring(group, spans, causal, {"scale": scale, "softcap": softcap, "deterministic": deterministic})
    out, lse = RingAttention.apply(ring, q, k, v, sinks)
    if dense:
        out, lse = out.unflatten(0, dense), lse.unflatten(1, dense).transpose(0, 1)
    return (out, lse) if return_lse else out
