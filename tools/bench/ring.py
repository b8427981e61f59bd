"""Ring attention with every rank played in turn on one GPU, where a transfer is only a change of pointer."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from attention import AttentionInputs
from library import Candidate
from problem import Case, Peers, Problem, Run, WrongResultError, normal, poisoned


@dataclass
class Shard:
    """The tokens of one rank, or of the unsplit batch."""

    q: torch.Tensor
    kv: torch.Tensor
    dout: torch.Tensor

    def __post_init__(self) -> None:
        self.out, self.dq, self.dkv = (poisoned(*like.shape, dtype=like.dtype) for like in (self.q, self.q, self.kv))
        self.lse = poisoned(self.q.shape[1], self.q.shape[0], dtype=torch.float32)

    def results(self, backward: bool) -> list[torch.Tensor]:
        """Each with tokens first."""
        return [self.dq, *self.dkv] if backward else [self.out, self.lse.T]


def in_sequence(calls: Sequence[Run], result: Any) -> Run:
    def run() -> Any:
        for call in calls:
            call()
        return result

    return run


class Ring:
    """The calls of all ranks. They share their scratch tensors, as they never run together."""

    def __init__(self, candidate: Candidate, whole: Shard, cu_seqlens: torch.Tensor, ranks: int, causal: bool) -> None:
        self.candidate, self.ranks, self.causal = candidate, ranks, causal
        self.spans = torch.empty(ranks, 3, 2, len(cu_seqlens), dtype=torch.int32, device="cuda")
        self.thd("RING_SPANS", out=self.spans, cu_seqlens=cu_seqlens, ranks=ranks)()
        self.rows = torch.empty(ranks, len(whole.q) // ranks, dtype=torch.int32, device="cuda")
        for rank, rows in enumerate(self.rows):
            self.thd("PARTITION", out=rows, cu_seqlens=cu_seqlens, ranks=ranks, rank=rank)()
        self.shards = [Shard(whole.q[rows], whole.kv[:, rows].contiguous(), whole.dout[rows]) for rows in self.rows]
        self.scratch = Shard(self.shards[0].q, self.shards[0].kv, self.shards[0].dout)
        self.running = torch.empty_like(self.scratch.q, dtype=torch.float32)

    def thd(self, op: str, **fields: Any) -> Run:
        library = self.candidate.library
        fields["op"] = library.api.constants[f"MK_THD_{op}"]
        return self.candidate.unforced().prepare("thd", fields, None)

    def step(self, direction: str, rank: int, index: int) -> tuple[Any, dict[str, Any]]:
        """The step, and the inputs of its attention."""
        library = self.candidate.library
        ring = {"ranks": self.ranks, "rank": rank, "causal": self.causal, "spans": self.spans}
        desc, step = library.fill(library.call("mk_ring_desc_init"), ring), library.call("mk_ring_step_init")
        library.must(f"mk_ring_{direction}_step", ctypes.byref(desc), index, ctypes.byref(step))
        k, v = self.shards[step.kv_rank].kv
        taken = ("causal", "cu_seqlens_q", "cu_seqlens_k", "seqlens_q", "seqlens_k")
        return step, {"q": self.shards[rank].q, "k": k, "v": v} | {name: getattr(step, name) for name in taken}

    def forward(self) -> list[Run]:
        """Each step's result is folded by a launch of its own."""
        part, calls = self.scratch, []
        for rank, own in enumerate(self.shards):
            for index in range(self.ranks):
                step, inputs = self.step("forward", rank, index)
                fields = {"input": part.out, "input_lse": part.lse, "lse": own.lse}
                fields |= {"prior": self.running, "prior_lse": own.lse} if index else {}
                out = own.out if index == self.ranks - 1 else self.running
                attend = self.candidate.prepare("attention_forward", inputs | {"out": part.out, "lse": part.lse}, None)
                calls += [
                    attend,
                    self.thd("FOLD", out=out, cu_seqlens=step.cu_seqlens_q, seqlens=step.seqlens_q, **fields),
                ]
        return calls

    def forward_with_fold(self) -> list[Run]:
        """Attention folds in its epilogue."""
        calls = []
        for rank, own in enumerate(self.shards):
            for index in range(self.ranks):
                results = {"out": self.running, "lse": own.lse, "fold" if index else "zero_rest": True}
                calls.append(
                    self.candidate.prepare("attention_forward", self.step("forward", rank, index)[1] | results, None)
                )
            calls.append(self.thd("ACCUMULATE", out=own.out, input=self.running))
        return calls

    def backward(self) -> list[Run]:
        """A block's sum of dK and dV passes from rank to rank, so all ranks take one step before any takes the next."""
        dq_sums = [torch.empty_like(self.running) for _ in self.shards]
        dkv_sums = [torch.empty_like(self.scratch.kv, dtype=torch.float32) for _ in self.shards]
        calls = []
        for index in range(self.ranks):
            for rank, own in enumerate(self.shards):
                step, inputs = self.step("backward", rank, index)
                dk, dv = self.scratch.dkv
                fields = {"forward": inputs | {"out": own.out, "lse": own.lse}, "dout": own.dout}
                gradients = {"dq": self.scratch.dq, "dk": dk, "dv": dv}
                calls.append(self.candidate.prepare("attention_backward", fields | gradients, None))
                for final, total, term, starts, lengths in (
                    (own.dq, dq_sums[rank], self.scratch.dq, step.cu_seqlens_q, step.seqlens_q),
                    (own.dkv, dkv_sums[step.kv_rank], self.scratch.dkv, step.cu_seqlens_k, step.seqlens_k),
                ):
                    out, prior = final if index == self.ranks - 1 else total, total if index else None
                    calls.append(
                        self.thd("ACCUMULATE", out=out, prior=prior, input=term, cu_seqlens=starts, seqlens=lengths)
                    )
        return calls


class RingProblem(Problem):
    """The peer is Moonkiln's own unsplit attention, whose result is also the reference."""

    workloads = "ring"
    keys = {"ranks", "fold", "lengths", "heads", "kv_heads", "dim", "dtype", "causal"}
    unit = "TFLOP/s"
    backward: bool

    def __init__(self, case: Case) -> None:
        self.inputs, self.ranks = AttentionInputs(case), case["ranks"]
        self.fold: bool = case.get("fold", False)
        q = self.inputs.q
        self.whole = Shard(q, torch.stack((self.inputs.k, self.inputs.v)), normal(*q.shape, dtype=q.dtype))
        self.work = self.inputs.flops(self.backward)
        self.unsplit: Run | None = None

    def prepare_unsplit(self, candidate: Candidate) -> Run:
        whole = self.whole
        forward = self.inputs.descriptor_fields() | {"out": whole.out, "lse": whole.lse}
        run = candidate.prepare("attention_forward", forward, None)
        if self.backward:
            run()
            fields = {"forward": forward, "dout": whole.dout, "dq": whole.dq, "dk": whole.dkv[0], "dv": whole.dkv[1]}
            run = candidate.prepare("attention_backward", fields, None)
        run()
        return run

    def library(self, candidate: Candidate) -> Run:
        assert self.inputs.cu_seqlens is not None, "a ring's case needs lengths"
        self.unsplit = self.unsplit or self.prepare_unsplit(candidate)
        ring = Ring(candidate, self.whole, self.inputs.cu_seqlens, self.ranks, self.inputs.causal)
        forward = in_sequence(ring.forward_with_fold() if self.fold else ring.forward(), ring)
        if not self.backward:
            return forward
        forward()
        return in_sequence(ring.backward(), ring)

    def peers(self) -> Peers:
        unsplit = self.unsplit
        return {"unsplit": lambda: unsplit} if unsplit else {}

    def check(self, result: Ring | None) -> None:
        """Two right answers differ by their roundings, which over a whole tensor stay below one epsilon."""
        if result is None:
            return
        for rows, shard in zip(result.rows, result.shards, strict=True):
            for got, whole in zip(shard.results(self.backward), self.whole.results(self.backward), strict=True):
                wanted = whole[rows].float()
                error = float((got - wanted).norm() / wanted.norm())
                if not error <= torch.finfo(self.inputs.dtype).eps:
                    raise WrongResultError(f"the ring differs from unsplit attention by {error:.2g} of its norm")
