from __future__ import annotations

from functools import partial
from types import ModuleType

import peers
import torch
from kv_cache import MLA_DIM, MLA_V_DIM
from library import Candidate
from problem import Case, Expected, Peers, Problem, Run, normal, poisoned_again
from reference import ROW_STEP, Sequence, attend, count_to

PAGE, GROUP = 64, 128


def fp8_rows(count: int) -> torch.Tensor:
    """In FlashMLA's format for DeepSeek V3.2, with values of about 1."""
    codes = normal(count, MLA_V_DIM, dtype=torch.float8_e4m3fn, deviation=64)
    scales = (1 + torch.rand(count, MLA_V_DIM // GROUP, device="cuda")) / 96
    rotary = normal(count, MLA_DIM - MLA_V_DIM, dtype=torch.bfloat16)
    return torch.cat([part.view(torch.uint8) for part in (codes, scales, rotary)], 1)


def dequantized(rows: torch.Tensor) -> torch.Tensor:
    codes, scales, rotary = rows.split([MLA_V_DIM, 4 * MLA_V_DIM // GROUP, 2 * (MLA_DIM - MLA_V_DIM)], 1)
    latent = codes.view(torch.float8_e4m3fn).float() * scales.view(torch.float32).repeat_interleave(GROUP, 1)
    return torch.cat([latent.bfloat16(), rotary.view(torch.bfloat16)], 1)


class SparseAttention(Problem):
    """MLA over `topk` random keys of a token's sequence. One sequence is prefill in bf16; more are decode in fp8."""

    title = "Sparse MLA"
    workloads = "mla"
    keys = {"batch", "seq", "heads", "tokens", "topk", "logit_std"}
    unit = "TFLOP/s"

    @classmethod
    def takes(cls, case: Case) -> bool:
        return "topk" in case

    def __init__(self, case: Case) -> None:
        self.batch, seq, tokens = case["batch"], case["seq"], case["batch"] * case["tokens"]
        self.decodes = self.batch > 1
        self.q = normal(tokens, case["heads"], MLA_DIM, dtype=torch.bfloat16, deviation=case.get("logit_std", 1))
        self.rows = fp8_rows(self.batch * seq) if self.decodes else normal(seq, MLA_DIM, dtype=torch.bfloat16)
        self.inputs = {"k": self.rows.unflatten(0, (-1, PAGE, 1) if self.decodes else (-1, 1))}
        self.streamed = ("k",) if self.decodes else ()
        chosen = torch.rand(tokens, seq, device="cuda").topk(case["topk"], sorted=True).indices
        self.indices = (chosen + count_to(tokens)[:, None] // case["tokens"] * seq).int()
        self.work = 2 * self.indices.numel() * case["heads"] * (MLA_DIM + MLA_V_DIM)

        sampled = list(range(tokens - 1, -1, -ROW_STEP))
        exact, twin = (torch.cat(column) for column in zip(*map(self.reference, sampled), strict=True))
        self.expected = Expected("out", exact, twin, lambda out: out.flatten(0, -3)[sampled])

    def reference(self, token: int) -> tuple[torch.Tensor, torch.Tensor]:
        listed = self.rows[self.indices[token]]
        k = (dequantized(listed) if self.decodes else listed)[:, None]
        return attend(Sequence(self.q[token, None], k, k[..., :MLA_V_DIM]), count_to(1), lambda scores, *_: scores)

    def library(self, candidate: Candidate) -> Run:
        out = poisoned_again(*self.q.shape[:-1], MLA_V_DIM, dtype=self.q.dtype)
        fields = {"q": self.q, "indices": self.indices, "out": out} | self.inputs
        k_format = "MK_CACHE_MLA_V32" if self.decodes else None
        return candidate.prepare("sparse_attention", fields | {"k_format": k_format}, out)

    def package(self, mk: ModuleType) -> Run:
        k_format = "mla_v32" if self.decodes else None
        return partial(mk.sparse_attention, self.q, self.inputs["k"], None, self.indices, k_format=k_format)

    def flashmla(self) -> Run:
        module, k = peers.module_of("flashmla"), self.inputs["k"]
        if not self.decodes:
            return lambda: module.flash_mla_sparse_fwd(self.q, k, self.indices[:, None], MLA_DIM**-0.5)[0]
        q, indices = (tensor.unflatten(0, (self.batch, -1)) for tensor in (self.q, self.indices))
        arguments = (q, k, None, None, MLA_V_DIM, *module.get_mla_metadata())
        return lambda: module.flash_mla_with_kvcache(*arguments, is_fp8_kvcache=True, indices=indices)[0]

    def peers(self) -> Peers:
        return dict.fromkeys(peers.installed("flashmla"), self.flashmla)

    def check(self, result: torch.Tensor) -> None:
        self.expected.check(result)
