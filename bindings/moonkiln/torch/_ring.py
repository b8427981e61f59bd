"""Ring attention over torch.distributed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from moonkiln._ring import Ring
from moonkiln.torch._ops import PYTORCH


class GroupRing(Ring[Tensor]):
    def __init__(self, group: Any, causal: bool, options: dict[str, Any]) -> None:
        self.group, self.rank = group, dist.get_rank(group)
        if self.rank < 0:
            raise ValueError("this process is not in the group")
        super().__init__(PYTORCH, dist.get_world_size(group), causal, options)

    def own(self, of_rank: Callable[[int], int]) -> int:
        return of_rank(self.rank)

    @contextmanager
    def passing(self, *parcels: tuple[list[Tensor], int]) -> Iterator[list[Tensor]]:
        operations: list[Any] = []
        arriving = [self.swap(tensor, ahead, operations) for tensors, ahead in parcels for tensor in tensors]
        requests = dist.batch_isend_irecv(operations) if operations else []
        yield arriving
        for request in requests:
            request.wait()
        arriving[:] = [tensor.to(parcels[0][0][0].device) for tensor in arriving]

    def swap(self, tensor: Tensor, ahead: int, operations: list[Any]) -> Tensor:
        """Lists the transfers of one tensor, and gives the one that will take its place."""
        if ahead < 0:
            return tensor
        sent = tensor.cpu() if dist.get_backend(self.group) == "gloo" else tensor  # gloo sends only from host memory
        received, shared = torch.empty_like(sent), {"group": self.group, "tag": len(operations)}
        operations.append(dist.P2POp(dist.isend, sent, group_peer=(self.rank + ahead) % self.ranks, **shared))
        operations.append(dist.P2POp(dist.irecv, received, group_peer=(self.rank - ahead) % self.ranks, **shared))
        return received

    def differentiable(
        self, spans: Tensor, q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        return RingAttention.apply(self, spans, q, k.contiguous(), v.contiguous(), sinks)


class RingAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, ring: GroupRing, spans: Tensor, q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        ctx.ring, results = ring, ring.forward(spans, q, k, v, sinks)
        ctx.save_for_backward(spans, q, sinks, *results)
        return results[:2]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dout: Tensor, dlse: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.ring.backward(ctx.saved_tensors, dout, dlse)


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
    ring = GroupRing(group, causal, {"scale": scale, "softcap": softcap, "deterministic": deterministic})
    out, lse = ring.attend(q, k, v, cu_seqlens, seqlens, sinks)
    return (out, lse) if return_lse else out
