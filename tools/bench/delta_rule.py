"""Inputs of the gated delta rule, and what they should give."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType

import peers
import torch
from problem import Case, Problem, WrongResultError, normal

MOST_DECODED = 16
CHUNK = 256
WITHIN = 2**-6
"""Of the RMS error, over the result's RMS: twice bf16's epsilon."""


def exact_rule(*inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """For one key head of one sequence, in fp64. Each stretch of tokens is one triangular system."""
    q, k, v, g, beta, state = (tensor.double() for tensor in inputs)
    q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    outs = []
    for qs, ks, vs, gs, betas in zip(*(x.transpose(0, 1).split(CHUNK, 1) for x in (q, k, v, g, beta)), strict=True):
        logs, betas = gs.cumsum(1)[..., None], betas[..., None]
        decays = (logs - logs.mT).tril().exp().tril()
        errors = betas * (vs - logs.exp() * (ks @ state))
        writes = torch.linalg.solve_triangular(betas * decays * (ks @ ks.mT), errors, upper=False, unitriangular=True)
        outs.append(logs.exp() * (qs @ state) + decays * (qs @ ks.mT) @ writes)
        state = logs[:, -1:].exp() * state + (ks * (logs[:, -1:] - logs).exp()).mT @ writes
    return torch.cat(outs, 1).transpose(0, 1) * q.shape[-1] ** -0.5, state


class DeltaProblem(Problem):
    workloads = "delta_rule"
    keys = {"batch", "seq", "heads", "v_heads", "dim"}
    unit = "us"
    expected: Sequence[torch.Tensor]

    def __init__(self, case: Case) -> None:
        batch, seq, heads, v_heads, dim = (case[key] for key in ("batch", "seq", "heads", "v_heads", "dim"))
        self.decodes, self.heads = seq <= MOST_DECODED, heads
        shapes = {"q": (heads, dim), "k": (heads, dim), "v": (v_heads, dim)}
        self.inputs = {name: normal(batch, seq, *shape, dtype=torch.bfloat16) for name, shape in shapes.items()}
        self.inputs["g"] = -0.02 * torch.rand(batch, seq, v_heads, device="cuda")
        self.inputs["beta"] = torch.rand(batch, seq, v_heads, device="cuda")
        self.inputs["state"] = normal(batch, v_heads, dim, dim, dtype=torch.float32)
        self.streamed = ("state",) if self.decodes else ()

    def sample(self, tensor: torch.Tensor, is_state: bool) -> torch.Tensor:
        """The last sequence's last key head."""
        return tensor[-1].chunk(self.heads, 0 if is_state else 1)[-1]

    def sampled_inputs(self) -> list[torch.Tensor]:
        return [self.sample(tensor, name == "state") for name, tensor in self.inputs.items()]

    def run_package(self, mk: ModuleType, *inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        return mk.gated_delta(*inputs[:-1], state=inputs[-1], normalize=True, decode=self.decodes)

    def run_fla(self, *inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        q, k, v, g, beta, state = inputs
        fla = peers.module_of("fla")
        rule = fla.fused_recurrent_gated_delta_rule if self.decodes else fla.chunk_gated_delta_rule
        return rule(q, k, v, g=g, beta=beta, initial_state=state, output_final_state=True, use_qk_l2norm_in_kernel=True)

    def check(self, result: Sequence[torch.Tensor]) -> None:
        """The last of the results is a state."""
        for index, (whole, exact) in enumerate(zip(result, self.expected, strict=True)):
            error = float((self.sample(whole, whole is result[-1]) - exact).norm() / exact.norm())
            if not (error <= WITHIN and whole.isfinite().all()):
                raise WrongResultError(f"result {index} is not finite, or has a relative error of {error:.2g}")
