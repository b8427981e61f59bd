"""Random rows of a quantised KV cache: their bytes, and the values that these stand for."""

from __future__ import annotations

import torch
from problem import normal

GROUP = 32


def random_scales(*shape: int, around: float) -> torch.Tensor:
    return torch.empty(*shape, 1, device="cuda").uniform_(around / 2, 3 * around / 2)


def random_codes(*shape: int, most: int) -> torch.Tensor:
    return normal(*shape, dtype=torch.bfloat16, deviation=most / 3).round().clamp(-most, most)


def ggml_rows(name: str, *shape: int) -> tuple[torch.Tensor, torch.Tensor]:
    groups, most = (*shape[:-1], shape[-1] // GROUP), 127 if name == "q8_0" else 7
    codes, scales = random_codes(*groups, GROUP, most=most), random_scales(*groups, around=3 / most).half()
    stored = codes.to(torch.int8).view(torch.uint8)
    if name == "q4_0":
        low, high = (codes + 8).to(torch.uint8).chunk(2, -1)
        stored = low | high << 4
    return torch.cat((scales.view(torch.uint8), stored), -1).flatten(-2), (codes.float() * scales).flatten(-2)


def token_rows(name: str, *shape: int) -> tuple[torch.Tensor, torch.Tensor]:
    most, dtype = (127, torch.int8) if name == "int8_token" else (448, torch.float8_e4m3fn)
    codes, scales = random_codes(*shape, most=most).to(dtype), random_scales(*shape[:-1], around=3 / most)
    return torch.cat((codes.view(torch.uint8), scales.view(torch.uint8)), -1), codes.float() * scales


MAKERS = {"q8_0": ggml_rows, "q4_0": ggml_rows, "int8_token": token_rows, "fp8_token": token_rows}


def random_rows(name: str, *shape: int) -> tuple[torch.Tensor, torch.Tensor]:
    if name not in MAKERS:
        raise ValueError(f"format is {name!r}; it must be one of {', '.join(MAKERS)}")
    stored, values = MAKERS[name](name, *shape)
    return stored, values.bfloat16()
