from __future__ import annotations

from collections.abc import Sequence

import torch
from patterns import PATTERN_KEYS, PatternInputs, check_dropped

from operations.attention_backward import AttentionBackward


class PatternBackward(AttentionBackward):
    title = "Masks and biases, backward"
    workloads = "pattern"
    keys = PATTERN_KEYS
    inputs: PatternInputs
    make_inputs = PatternInputs

    def check(self, result: Sequence[torch.Tensor]) -> None:
        if not self.inputs.dropout:
            return super().check(result)
        for expected, gradient in zip(self.expected, result, strict=True):
            check_dropped(expected, gradient)
