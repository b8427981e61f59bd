"""What the benchmarks of a SwiGLU layer of experts share: inputs, the check, and the same layer in PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from types import ModuleType

import peers
import torch
from problem import Case, Expected, Peers, Problem, Run, normal
from torch import Tensor
from torch.nn.functional import silu

Layer = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""From x and the router's, the first and the second weights to y."""

WEIGHTS = ("w_router", "w_up", "w_down")
SAMPLED_TOKENS = 8
MANY_TOKENS = 1024
"""From here on the host runs ahead, and a graph would only hold more memory."""


def choose(logits: Tensor, top: int) -> tuple[Tensor, Tensor]:
    values, experts = logits.float().topk(top)
    return experts, values.softmax(-1)


def activate(h: Tensor) -> Tensor:
    gate, up = h.chunk(2, -1)
    return silu(gate) * up


def combine(rows: Tensor, places: Tensor, weights: Tensor) -> Tensor:
    return (rows[places].view(*weights.shape, -1) * weights[..., None]).sum(1).to(rows.dtype)


compiled = cache(torch.compile)


def torch_layer(top: int, x: Tensor, w_router: Tensor, w_up: Tensor, w_down: Tensor) -> Tensor:
    experts, weights = choose(x @ w_router.T, top)
    ids, order = experts.flatten().sort()
    offsets = torch.searchsorted(ids, torch.arange(len(w_up), device=x.device), right=True, out_int32=True)
    h = compiled(activate)(torch._grouped_mm(x[order // top], w_up.mT, offs=offsets))
    places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    return compiled(combine)(torch._grouped_mm(h, w_down.mT, offs=offsets), places, weights)


def moonkiln_layer(mk: ModuleType, top: int, x: Tensor, w_router: Tensor, w_up: Tensor, w_down: Tensor) -> Tensor:
    return mk.moe(x, w_up, w_down, *mk.router(x @ w_router.T, top, normalize=True))


class ExpertsProblem(Problem):
    """The router's product and choice are part of the layer."""

    workloads = "moe"
    keys = {"tokens", "hidden", "expert_width", "experts", "top"}
    unit = "us"

    def __init__(self, case: Case) -> None:
        groups, width, units, bf16 = case["experts"], case["hidden"], case["expert_width"], torch.bfloat16
        self.top, self.in_graph = case["top"], case["tokens"] < MANY_TOKENS
        self.inputs = {
            "x": normal(case["tokens"], width, dtype=bf16),
            "w_router": normal(groups, width, dtype=bf16, deviation=width**-0.5),
            "w_up": normal(groups, 2 * units, width, dtype=bf16, deviation=width**-0.5),
            "w_down": normal(groups, width, units, dtype=bf16, deviation=units**-0.5),
        }
        self.streamed = WEIGHTS if self.in_graph else ()
        self.logits = self.inputs["x"] @ self.inputs["w_router"].T
        last_in, first_out = self.logits.topk(self.top + 1).values[:, -2:].T
        self.sampled = (last_in > first_out).nonzero()[:SAMPLED_TOKENS, 0]  # a tie may go either way

    def package(self, mk: ModuleType) -> Run:
        return self.run_of(partial(moonkiln_layer, mk, self.top))

    def peers(self) -> Peers:
        layers = {"torch": torch_layer} | dict.fromkeys(peers.installed("sonicmoe"), peers.sonicmoe_layer)
        return {name: partial(self.run_of, partial(layer, self.top)) for name, layer in layers.items()}

    def run_of(self, layer: Layer) -> Run:
        return partial(layer, *self.inputs.values())

    def reference(self, x: Tensor) -> Tensor:
        """Of the sampled tokens, with every step in the dtype of x."""
        w_router, w_up, w_down = (self.inputs[name].detach() for name in WEIGHTS)
        logits = x @ w_router.to(x.dtype).T
        experts, weights = choose(logits - logits.detach() + self.logits[self.sampled], self.top)
        h = activate(torch.einsum("td,tcnd->tcn", x, w_up[experts].to(x.dtype)))
        return (torch.einsum("tci,tcdi->tcd", h, w_down[experts].to(x.dtype)) * weights[..., None].to(x.dtype)).sum(1)

    def check_sample(self, name: str, result: Tensor, of: Callable[[Tensor], Tensor]) -> None:
        x = self.inputs["x"].detach()[self.sampled]
        if len(x):
            Expected(name, of(x.float()), of(x), lambda whole: whole[self.sampled]).check(result)
