from __future__ import annotations

import torch
from patterns import PATTERN_KEYS, PatternInputs, check_dropped

from operations.attention_forward import AttentionForward


class PatternForward(AttentionForward):
    title = "Masks and biases, forward"
    workloads = "pattern"
    keys = PATTERN_KEYS
    inputs: PatternInputs
    make_inputs = PatternInputs

    def check(self, result: torch.Tensor) -> None:
        if not self.inputs.dropout:
            return super().check(result)
        check_dropped(self.expected, result)
