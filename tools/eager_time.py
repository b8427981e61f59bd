"""Prints the host time of an eager call to moonkiln.torch, beside that of SDPA with cuDNN. Needs a GPU."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

import moonkiln.torch as mk
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa

ROUNDS, CALLS = 21, 100  # a round is short enough that the driver's queue never fills
BATCH, TOKENS, HEADS, HEAD_DIM = 2, 256, 4, 128
Call = Callable[[], object]


def microseconds(call: Call) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS * 1e6


def compare(name: str, ours: Call, theirs: Call) -> None:
    rounds = [(microseconds(ours), microseconds(theirs)) for _ in range(ROUNDS)]
    print(f"{name:28}", *(f"{statistics.median(times):10.1f}" for times in zip(*rounds, strict=True)), flush=True)


def compare_attention(name: str, causal: bool, requires_grad: bool = False, backward: bool = False) -> None:
    dout, *ours = (torch.randn(BATCH, TOKENS, HEADS, HEAD_DIM, device="cuda").bfloat16() for _ in range(4))
    their_dout, *theirs = (tensor.transpose(1, 2) for tensor in (dout, *ours))
    ours, theirs = ([tensor.detach().requires_grad_(requires_grad) for tensor in each] for each in (ours, theirs))
    if backward:
        return compare(
            name,
            lambda: torch.autograd.grad(mk.attention(*ours, causal=causal), ours, dout),
            lambda: torch.autograd.grad(sdpa(*theirs, is_causal=causal), theirs, their_dout),
        )
    compare(name, lambda: mk.attention(*ours, causal=causal), lambda: sdpa(*theirs, is_causal=causal))


@torch.no_grad()
def compare_decode() -> None:
    q, k, v = (torch.randn(BATCH, rows, HEADS, HEAD_DIM, device="cuda").bfloat16() for rows in (1, TOKENS, TOKENS))
    lengths = torch.full((BATCH,), TOKENS, dtype=torch.int32, device="cuda")
    theirs = [tensor.transpose(1, 2) for tensor in (q, k, v)]
    compare("decode", lambda: mk.decode(q, k, v, lengths), lambda: sdpa(*theirs))


def main() -> None:
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    print(f"{'microseconds a call':28} {'Moonkiln':>10} {'cuDNN':>10}")
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        with torch.no_grad():
            compare_attention("attention", causal=False)
            compare_attention("causal", causal=True)
        compare_attention("causal, recording", causal=True, requires_grad=True)
        compare_attention("causal, with backward", causal=True, requires_grad=True, backward=True)
        compare_decode()


if __name__ == "__main__":
    main()
